"""Random views of a whole batch at once, with separate draws for each photo.

`torchvision.transforms.v2` draws once per batch, which makes a contrastive task too easy. Here geometry is one
resampling and colour is one 3 x 3 matrix per photo. Draws come from the CPU's generator on every device.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from ttt_utils.errors import unknown

_LUMA = torch.tensor([0.299, 0.587, 0.114])
_TO_YIQ = torch.stack([_LUMA, torch.tensor([0.596, -0.274, -0.322]), torch.tensor([0.211, -0.523, 0.312])])
_FROM_YIQ = _TO_YIQ.inverse()


@dataclass(frozen=True)
class Views:
    min_area: float = 1.0  # of a random resized crop
    shift: float = 0.0  # the largest translation, as a share of each side
    flip: float = 0.5  # this and the rest are probabilities
    jitter: float = 0.0
    grey: float = 0.0
    blur: float = 0.0

    def __call__(self, images: Tensor) -> Tensor:
        images = self._move(images)
        if self.jitter or self.grey:
            images = self._recolour(images)
        if self.blur:
            images = self._blur(images)
        return images.contiguous(memory_format=torch.channels_last)

    def geometry(self) -> "Views":
        return replace(self, jitter=0.0, grey=0.0, blur=0.0)

    def _move(self, images: Tensor) -> Tensor:
        count, _, height, width = images.shape
        mirrored = torch.rand(count) < self.flip
        if self.min_area == 1 and not self.shift:
            return torch.where(mirrored.to(images.device).view(-1, 1, 1, 1), images.flip(3), images)
        area = _uniform(self.min_area, 1, count)
        # A crop can be only as oblong as still fits in the photo.
        stretch = (_uniform(-1, 1, count) * (-area.log()).clamp(max=math.log(4 / 3))).exp()
        extent = torch.stack([area * stretch, area / stretch], 1).sqrt()
        sides = torch.tensor([width, height])
        # Whole pixels, so that a translation does not blur.
        offset = (_uniform(-self.shift, self.shift, count, 2) * sides).round() * 2 / sides
        centre = _uniform(-1, 1, count, 2) * (1 - extent) + offset
        extent[:, 0] *= 1 - 2 * mirrored
        placement = torch.stack([extent, centre]).to(images.device)
        across, down = (
            torch.linspace(1 / side - 1, 1 - 1 / side, side, device=images.device) * placement[0, :, axis, None]
            + placement[1, :, axis, None]
            for axis, side in enumerate((width, height))
        )
        grid = torch.stack(torch.broadcast_tensors(across[:, None, :], down[:, :, None]), 3)
        return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)

    def _recolour(self, images: Tensor) -> Tensor:
        count = len(images)
        jittered = torch.rand(count) < self.jitter
        brightness, contrast, saturation = 1 + _uniform(-0.4, 0.4, 3, count) * jittered
        hue = 2 * math.pi * _uniform(-0.1, 0.1, count) * jittered
        saturation = saturation * (torch.rand(count) >= self.grey)
        in_yiq = torch.zeros(count, 3, 3)
        in_yiq[:, 0, 0] = 1
        in_yiq[:, 1, 1] = in_yiq[:, 2, 2] = saturation * hue.cos()
        in_yiq[:, 2, 1] = saturation * hue.sin()
        in_yiq[:, 1, 2] = -in_yiq[:, 2, 1]
        matrix = (brightness * contrast).view(-1, 1, 1) * (_FROM_YIQ @ in_yiq @ _TO_YIQ)
        # Contrast pivots on the photo's mean luma.
        pivot = ((brightness * (1 - contrast))[:, None] * _LUMA).to(images.device)
        flat = images.flatten(2)
        offset = (flat.mean(2) * pivot).sum(1).view(-1, 1, 1)
        return torch.baddbmm(offset, matrix.to(images.device), flat).clamp_(0, 1).view(images.shape)

    def _blur(self, images: Tensor) -> Tensor:
        count, channels, height, width = images.shape
        sigma = _uniform(0.1, 2, count) * max(height, width) / 224
        sigma = torch.where(torch.rand(count) < self.blur, sigma, 1e-3)
        radius = math.ceil(5 * max(height, width) / 224)
        taps = (-0.5 * (torch.arange(-radius, radius + 1) / sigma[:, None]) ** 2).softmax(1)
        taps = taps.repeat_interleave(channels, 0).to(images.device)
        planes = F.pad(images.reshape(1, -1, height, width), (radius,) * 4, mode="replicate")
        planes = F.conv2d(planes, taps[:, None, None, :], groups=len(taps))
        return F.conv2d(planes, taps[:, None, :, None], groups=len(taps)).reshape(images.shape)


POLICIES = {
    "none": Views(flip=0),
    "flip": Views(),
    "shift": Views(shift=1 / 8),
    "gentle": Views(min_area=0.6, jitter=0.8, grey=0.2),
    "no-crop": Views(jitter=0.8, grey=0.2),
    "simclr": Views(min_area=0.2, jitter=0.8, grey=0.2),
    "simclr-blur": Views(min_area=0.2, jitter=0.8, grey=0.2, blur=0.5),
}


def policy(name: str) -> Views:
    if name not in POLICIES:
        raise unknown("view policy", name, POLICIES)
    return POLICIES[name]


def quarter_turns(images: Tensor) -> tuple[Tensor, Tensor]:
    """The central square of each photo turned at random, and by how many quarters."""
    count, _, height, width = images.shape
    side = min(height, width)
    top, left = (height - side) // 2, (width - side) // 2
    squares = images[:, :, top : top + side, left : left + side]
    turns = torch.randint(4, (count,)).to(images.device)
    every_turn = torch.stack([squares.rot90(quarters, (2, 3)) for quarters in range(4)])
    turned = every_turn[turns, torch.arange(count, device=images.device)]
    return turned.contiguous(memory_format=torch.channels_last), turns


def _uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high)
