"""Random views of a whole batch at once, with separate draws for each photo.

`torchvision.transforms.v2` draws once per batch, which makes a contrastive task too easy. Here cropping, colour and
blur each make a line of pixels a weighted sum of a few others, which `embedding_bag` does at the speed of a copy.
Draws come from the CPU's generator on every device.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2.functional import crop

from ttt_utils.device import to_device
from ttt_utils.errors import StudyError

CPU_PIXELS = 8 * 224**2  # at a time, so that they stay in its cache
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
        if images.ndim != 4:
            raise StudyError("This method crops and flips, so it needs images of (channels, height, width).")
        count, _, height, width = images.shape
        mirrored = torch.rand(count) < self.flip
        if self == Views(flip=self.flip):
            images = torch.where(_beside(images, mirrored).view(-1, 1, 1, 1), images.flip(3), images)
            return images.contiguous(memory_format=torch.channels_last)
        extent, centre = self._windows(mirrored, torch.tensor([width, height]))
        down = _resampling(extent[:, 1], centre[:, 1], height)
        across = _resampling(extent[:, 0], centre[:, 0], width)
        colours = self._colours(count) if self.jitter or self.grey else []
        blur = [self._blur_taps(count, max(height, width))] if self.blur else []
        views = torch.empty_like(images, memory_format=torch.channels_last)
        at_once = max(1, CPU_PIXELS // (height * width)) if images.is_cpu else count
        for start in range(0, count, at_once):
            some = slice(start, start + at_once)
            draws = ([_beside(images, part[some]) for part in kind] for kind in (down, across, colours, blur))
            _render(images[some], views[some], *draws)
        return views

    def geometry(self) -> "Views":
        return replace(self, jitter=0.0, grey=0.0, blur=0.0)

    def _windows(self, mirrored: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
        """Half the extent and the centre of each crop, across and down, where the photo spans -1 to 1."""
        count = len(mirrored)
        extent = torch.ones(count, 2)
        centre = torch.zeros(count, 2)
        if self.min_area < 1 or self.shift:
            area = _uniform(self.min_area, 1, count)
            # A crop can be only as oblong as still fits in the photo.
            stretch = (_uniform(-1, 1, count) * (-area.log()).clamp(max=math.log(4 / 3))).exp()
            extent = torch.stack([area * stretch, area / stretch], 1).sqrt()
            # Whole pixels, so that a translation does not blur.
            offset = (_uniform(-self.shift, self.shift, count, 2) * sides).round() * 2 / sides
            centre = _uniform(-1, 1, count, 2) * (1 - extent) + offset
        extent[:, 0] *= 1 - 2 * mirrored
        return extent, centre

    def _colours(self, count: int) -> list[Tensor]:
        """For each photo a 3 x 3 matrix, and what to add for each unit of a channel's mean."""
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
        return [matrix, (brightness * (1 - contrast))[:, None] * _LUMA]  # contrast pivots on the mean luma

    def _blur_taps(self, count: int, side: int) -> Tensor:
        sigma = _uniform(0.1, 2, count) * side / 224
        sigma = torch.where(torch.rand(count) < self.blur, sigma, 1e-3)
        radius = math.ceil(5 * side / 224)
        taps = (-0.5 * (torch.arange(-radius, radius + 1) / sigma[:, None]) ** 2).softmax(1)
        return F.hardshrink(taps, 1e-12)  # a CPU is slow on numbers that are nearly too small for a float


def _render(images: Tensor, views: Tensor, down: list, across: list, colours: list, blur: list) -> None:
    count, _, height, width = images.shape
    rows = _mixed(images.permute(0, 2, 3, 1).flatten(2), *down)
    columns = _mixed(rows.mT.reshape(count, width, -1), *across)
    if colours:
        matrix, pivot = colours
        means = columns.mean(1).view(count, 3, height).mean(2)
        channels = torch.arange(3, device=images.device)
        columns = _mixed(columns.view(-1, 3, height), channels, matrix.repeat_interleave(width, 0)).view_as(columns)
        columns.add_((means * pivot).sum(1).view(-1, 1, 1)).clamp_(0, 1)
    rows = _blurred(_blurred(columns, *blur).view(count, -1, height).mT, *blur)
    views.permute(0, 2, 3, 1).flatten(2).copy_(rows)


def _mixed(lines: Tensor, sources: Tensor, weights: Tensor) -> Tensor:
    """Each of (groups, lines, values) as a sum of its group's lines; the others broadcast to (groups, lines, terms)."""
    groups, count, _ = lines.shape
    starts = torch.arange(0, groups * count, count, dtype=torch.int32, device=lines.device).view(-1, 1, 1)
    sources, weights = (part.flatten(0, 1) for part in torch.broadcast_tensors(starts + sources.int(), weights))
    table = lines.contiguous().flatten(0, 1)
    return F.embedding_bag(sources, table, per_sample_weights=weights, mode="sum").view(lines.shape)


def _resampling(extent: Tensor, centre: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Linear interpolation along one axis, with the photo mirrored at its edges."""
    places = torch.linspace(1 / side - 1, 1 - 1 / side, side) * extent[:, None] + centre[:, None]
    places = ((2 - (places.abs() - 1).abs() * 2) * places.sign() * side / 4 + (side - 1) / 2).clamp(0, side - 1)
    before = places.floor()
    beyond = places - before
    return torch.stack([before, (before + 1).clamp(max=side - 1)], 2), torch.stack([1 - beyond, beyond], 2)


def _blurred(lines: Tensor, taps: Tensor | None = None) -> Tensor:
    if taps is None:
        return lines
    count = lines.shape[1]
    radius = taps.shape[1] // 2
    near = torch.arange(-radius, count + radius, device=lines.device).unfold(0, 2 * radius + 1, 1)
    return _mixed(lines, near.clamp(0, count - 1), taps[:, None])


def _beside(images: Tensor, draws: Tensor) -> Tensor:
    return draws if draws.device == images.device else to_device(draws)


POLICIES = {
    "none": Views(flip=0),
    "flip": Views(),
    "shift": Views(shift=1 / 8),
    "gentle": Views(min_area=0.6, jitter=0.8, grey=0.2),
    "crop": Views(min_area=0.2),
    "no-crop": Views(jitter=0.8, grey=0.2),
    "simclr": Views(min_area=0.2, jitter=0.8, grey=0.2),
    "simclr-blur": Views(min_area=0.2, jitter=0.8, grey=0.2, blur=0.5),
}


type Policy = Literal[tuple(POLICIES)]  # type: ignore[valid-type]


def quarter_turns(images: Tensor) -> tuple[Tensor, Tensor]:
    """The central square of each photo turned at random, and by how many quarters."""
    count, _, height, width = images.shape
    side = min(height, width)
    squares = crop(images, (height - side) // 2, (width - side) // 2, side, side)
    turns = _beside(images, torch.randint(4, (count,)))
    every_turn = torch.stack([squares.rot90(quarters, (2, 3)) for quarters in range(4)])
    turned = every_turn[turns, torch.arange(count, device=images.device)]
    return turned.contiguous(memory_format=torch.channels_last), turns


def _uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high)
