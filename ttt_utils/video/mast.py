"""MAST (Lai et al. 2020): rebuild a frame's hidden colour by attending to an earlier frame.

Deviations: a far reference's window is centred on a whole cell, where the authors interpolate; cells outside the
frame get no attention, where they pad with zeros; our own has two stages instead of four, and learns from
pairs of frames alone, without the authors' second stage of training with the memory.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ttt_utils.data.photos import Photos
from ttt_utils.errors import StudyError
from ttt_utils.video.attention import cell_positions, to_pixels, window_attention
from ttt_utils.video.tracker import Tracker, TrackerSpec

TRAINING_RADIUS = 6
KEPT_FRAMES = (0, 5)
RECENT_GAPS = (5, 3, 1)
FAR = 15  # frames, beyond which a reference is searched first
_TO_XYZ = torch.tensor([[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]])


def lab(images: Tensor) -> Tensor:
    """sRGB in [0, 1] to CIE Lab, scaled to about [-1, 1]. Channels are third from last."""
    linear = torch.where(images > 0.04045, ((images + 0.055) / 1.055) ** 2.4, images / 12.92)
    xyz = linear.movedim(-3, -1) @ F.normalize(_TO_XYZ, p=1).T.to(images.device)
    x, y, z = torch.where(xyz > 0.008856, xyz ** (1 / 3), 7.787 * xyz + 16 / 116).unbind(-1)
    return torch.stack([(116 * y - 66) / 50, 500 * (x - y) / 127, 200 * (y - z) / 127], -3)


def search(query: Tensor, keys: Tensor, radius: int, dilation: int) -> Tensor:
    """Where each cell expects itself in `keys`: a soft argmax over a dilated window."""
    centres = cell_positions(query).float()
    # A dilated window is a plain one on every d-th cell.
    for down, across in itertools.product(*(range(min(dilation, side)) for side in query.shape[:2])):
        lattice = np.s_[None, down::dilation, across::dilation]
        centres[lattice] = window_attention(query[lattice], keys[lattice], centres[lattice], radius)[0]
    return centres.round().long()


class Mast(Tracker):
    stride = 4
    clip_frames = least_frames = 2

    def __init__(self, spec: TrackerSpec) -> None:
        super().__init__(spec)
        self.head = nn.Conv2d(spec.channels[-1], 64, 3, padding=1)

    def _from_lab(self, inputs: Tensor) -> Tensor:
        return self.encoded(inputs, nn.Sequential(self.encoder, self.head)).permute(0, 2, 3, 1)

    def maps(self, images: Tensor) -> Tensor:
        return self._from_lab(lab(images))

    def check_learnable(self, frames: Photos) -> None:
        super().check_learnable(frames)
        sample = frames[np.linspace(0, len(frames) - 1, 5).astype(int)].load()
        if lab(sample)[:, 1:].std((2, 3)).max() < 0.005:
            raise StudyError(
                f"{frames.camera[0]} is grey, so MAST has no colour to learn from. Leave that video out, use "
                "`videowalk`, or adapt to it with `bn` alone."
            )

    def loss(self, clips: Tensor) -> Tensor:
        colours = lab(clips)
        hidden = 1 + int(torch.randint(2, ()))
        shown = 1.5 * colours
        shown[:, :, hidden] = 0
        reference, target = self._from_lab(shown.flatten(0, 1)).unflatten(0, (-1, 2)).unbind(1)
        known = colours[:, 0, hidden, :: self.stride, :: self.stride, None]
        rebuilt = window_attention(target, reference, known, TRAINING_RADIUS)[0].permute(0, 3, 1, 2)
        rebuilt = to_pixels(rebuilt, self.stride, clips.shape[3:])[:, 0]
        return F.huber_loss(20 * rebuilt, 20 * colours[:, 1, hidden])

    def propagate(self, maps: Iterator[Tensor], first: Tensor, radius: int) -> Iterator[Tensor]:
        memory = {0: (next(maps), first[:, :: self.stride, :: self.stride].permute(1, 2, 0))}
        for now, query in enumerate(maps, 1):
            references = sorted(memory.keys() & {*KEPT_FRAMES, *(now - gap for gap in RECENT_GAPS)})
            near = [memory[frame] for frame in references if now - frame <= FAR]
            keys, labels = (torch.stack(part) for part in zip(*near, strict=True))
            parts = [window_attention(query.expand_as(keys), keys, labels, radius)]
            for frame in references[: -len(near)]:
                keys, labels = memory[frame]
                centres = search(query, keys, radius, min(4, (now - frame) // FAR + 1))
                parts.append(window_attention(query[None], keys[None], labels[None], radius, centres))
            means, totals = (torch.cat(part) for part in zip(*parts, strict=True))
            scores = (totals.softmax(0)[..., None] * means).sum(0)
            memory[now] = query, F.one_hot(scores.argmax(2), len(first)).float()
            if (stale := now - max(RECENT_GAPS)) not in KEPT_FRAMES:
                memory.pop(stale, None)
            yield scores
