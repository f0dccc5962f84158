"""What the two trackers share: a ResNet of low stride, clips to learn from, and the walk through a video."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar

import numpy as np
import torch
from timm.models.resnet import BasicBlock, downsample_conv
from torch import Tensor, nn

from ttt_utils.data.photos import Photos
from ttt_utils.device import autocast, device
from ttt_utils.errors import StudyError
from ttt_utils.models.model import Float32Stem
from ttt_utils.video.attention import to_pixels

RADIUS_AT_480P = 12  # cells; it scales with the video's height


@dataclass(frozen=True)
class TrackerSpec:
    kind: str  # "videowalk" or "mast"
    channels: Sequence[int]  # of each stage
    padding: str = "zeros"
    crop: int = 144  # the side of a training clip at 240p; it scales with the video's height
    released: bool = False  # with the authors' weights, which expect their own input


class Tracker(nn.Module):
    stride: ClassVar[int]
    clip_frames: ClassVar[int]  # in a training clip
    least_frames: ClassVar[int]  # for its loss to exist

    def __init__(self, spec: TrackerSpec) -> None:
        super().__init__()
        self.spec = spec
        width = spec.channels[0]
        self.encoder = nn.Sequential(
            OrderedDict(
                conv1=Float32Stem(3, width, 7, 2, 3, bias=False),
                bn1=nn.BatchNorm2d(width),
                act1=nn.ReLU(inplace=True),
                maxpool=nn.MaxPool2d(3, 2, 1) if self.stride == 8 else nn.Identity(),
            )
        )
        for number, channels in enumerate(spec.channels, 1):
            step = 2 if number == 2 else 1
            skip = downsample_conv(width, channels, 1, step)
            first = BasicBlock(width, channels, step, skip if step > 1 or width != channels else None)
            self.encoder.add_module(f"layer{number}", nn.Sequential(first, BasicBlock(channels, channels)))
            width = channels
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and any(layer.padding):
                layer.padding_mode = spec.padding  # type: ignore[assignment]

    def maps(self, images: Tensor) -> Tensor:
        """(frames, height, width, channels) features for propagation, from pixels in [0, 1]."""
        raise NotImplementedError

    def loss(self, clips: Tensor) -> Tensor:
        """The self-supervised loss of (clips, frames, 3, side, side) pixels."""
        raise NotImplementedError

    def propagate(self, maps: Iterator[Tensor], first: Tensor, radius: int) -> Iterator[Tensor]:
        """From each frame's maps and the first's (objects, height, width) pixels: later frames' scores per cell."""
        raise NotImplementedError

    def check_learnable(self, frames: Photos) -> None:
        if len(frames) < self.least_frames:
            raise StudyError(
                f"The loss of {self.spec.kind} needs {self.least_frames} frames or more, and {frames.camera[0]} gives "
                f"it {len(frames)}. Leave that video out, or adapt to it with `bn` alone."
            )

    def encoded(self, inputs: Tensor, network: nn.Module) -> Tensor:
        with autocast(inputs.device):
            return network(inputs.contiguous(memory_format=torch.channels_last)).float()

    def placed(self) -> "Tracker":
        return self.to(device(), memory_format=torch.channels_last).eval()  # type: ignore[call-overload]

    def draw_clips(self, videos: Sequence[Photos], count: int) -> Tensor:
        """Random squares of random videos, with one or two frames skipped between frames where there is room."""
        length = min(self.clip_frames, *map(len, videos))
        smallest = min(min(video.size) for video in videos)
        side = min(smallest, max(64, self.spec.crop * smallest // 240))
        clips = []
        for _ in range(count):
            video = videos[_below(len(videos))]
            gap = min(1 + _below(3), (len(video) - 1) // (length - 1))
            start = _below(len(video) - gap * (length - 1))
            clip = video[start::gap][:length].load()
            for axis in (2, 3):
                clip = clip.narrow(axis, _below(clip.shape[axis] - side + 1), side)
            clips.append(clip.flip(3) if _below(2) else clip)
        return torch.stack(clips)

    @torch.no_grad()
    def follow(self, frames: Photos, first: np.ndarray) -> Iterator[np.ndarray]:
        """Each frame's mask, starting with `first` itself. Memory does not grow with the video's length."""
        yield first
        objects = np.union1d(first, [0]).astype(np.uint8)
        one_hot = torch.from_numpy(first == objects[:, None, None]).float().to(device())
        at_once = 1 if one_hot.is_cpu else 8  # frames, so that a GPU is seldom waited for
        maps = (one for some in frames.batches(at_once) for one in self.maps(some.load()))
        radius = max(3, round(RADIUS_AT_480P * min(frames.size) / 480))
        propagated = self.propagate(maps, one_hot, radius)
        while scores := list(islice(propagated, at_once)):
            pixels = to_pixels(torch.stack(scores).movedim(3, 1), self.stride, frames.size)
            yield from objects[pixels.max(1).indices.cpu().numpy()]


def _below(limit: int) -> int:
    return int(torch.randint(limit, ()))
