"""Where a photo differs from its camera's other photos, and the features there."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2.functional import crop

from ttt_utils.data.photos import Photos, even_batches
from ttt_utils.data.windows import cut_windows, in_windows
from ttt_utils.device import autocast, on_cores
from ttt_utils.errors import StudyError
from ttt_utils.models.inference import frozen_batch_size
from ttt_utils.models.model import Model

BLOCK = 64  # references come from a photo's own block in time and the two beside it
RADIUS = 2  # in cells: how far the scene may have moved
BEST = 3  # a cell is familiar only if this many references have it
SHARPNESS = 1.5
CENTRE_SPREAD = 0.3  # of the weights over a zoom, as a share of its sides
EDGE = 0.45  # of the peak's novelty: where the animal ends
FINER = 2  # than the cells, so that a box can end within one
DEPTHS = (0.5, 0.75, 1.0)  # of a ResNet: its last three stages


@dataclass(frozen=True)
class Look:
    references: int
    zoom: float
    flips: bool
    causal: bool = False
    fitted: bool = True  # the window fits the animal, and comes from the original file


class Stages(NamedTuple):
    output: Tensor  # the encoder's own
    maps: list[Tensor]

    def of(self, rows: np.ndarray) -> "Stages":
        return Stages(self.output[rows], [level[rows] for level in self.maps])

    def pooled(self, weights: Tensor | None = None) -> Tensor:
        """The output, joined with each map's mean under `weights` of (photos, rows, columns), at any resolution."""
        parts = [self.output.float()]
        for level in self.maps:
            cells = level.flatten(2).float()
            if weights is None:
                parts.append(cells.mean(2))
            else:
                share = F.interpolate(weights.cpu()[:, None], level.shape[2:], mode="area").flatten(1).to(cells.device)
                parts.append((cells @ (share / share.sum(1, keepdim=True))[..., None])[..., 0])
        return torch.cat(parts, 1)

    def cells(self) -> Tensor:
        """(photos, rows, columns, channels), of unit length, from the deepest of the finest maps."""
        finest = [level for level in self.maps if level.shape[2:] == self.maps[0].shape[2:]][-1]
        return F.normalize(finest.permute(0, 2, 3, 1).float(), dim=3)


class Description(NamedTuple):
    """A row per photo, on the CPU."""

    plain: Tensor  # the features of the whole photo
    focused: Tensor  # pooled where it is novel
    zoomed: Tensor  # of a window on its most novel spot
    novelty: Tensor  # the smoothed map; zero without references

    @property
    def peak(self) -> Tensor:
        return self.novelty.flatten(1).amax(1)


def describe(model: Model, photos: Photos, seen: Photos, look: Look) -> Iterator[tuple[np.ndarray, Description]]:
    """Batches of one camera's `photos`, by position, against its `seen` ones, which are in time order.

    No photo's result depends on which others are described with it.
    """

    @lru_cache(3)
    def block(number: int) -> tuple[Stages, Tensor]:
        stages = encode(model, seen[number * BLOCK : (number + 1) * BLOCK].load(), look.flips)
        return stages, stages.cells()

    place, is_seen = places(photos, seen)
    blocks = place // BLOCK
    for number, encoded in sorted(set(zip(blocks, is_seen, strict=True))):
        group = np.flatnonzero((blocks == number) & (is_seen == encoded))
        last = number if look.causal else number + 1
        near = np.arange(len(seen))[max(0, number - 1) * BLOCK : (last + 1) * BLOCK]
        near_cells = [block(other)[1] for other in np.unique(near // BLOCK)]
        candidates = seen[near]
        for positions in even_batches(len(group), BLOCK):
            rows = group[positions]
            batch = photos[rows]
            stages = block(number)[0].of(place[rows] % BLOCK) if encoded else encode(model, batch.load(), look.flips)
            allowed = candidates.time < batch.time[:, None] if look.causal else candidates.ids != batch.ids[:, None]
            same_burst = candidates.sequence == batch.sequence[:, None]
            novelty = _novelty(stages.cells(), near_cells, allowed, same_burst, look.references)
            yield rows, _description(model, batch, stages, novelty, look)


def gathered(batches: Iterable[tuple[np.ndarray, Sequence[Tensor]]]) -> list[Tensor]:
    """Whole columns, in the order of the positions that come with each batch."""
    positions, parts = zip(*batches, strict=True)
    order = np.concatenate(positions).argsort()
    return [torch.cat(column)[order] for column in zip(*parts, strict=True)]


def places(photos: Photos, seen: Photos) -> tuple[np.ndarray, np.ndarray]:
    """How many of `seen`, which is in time order, come before each photo, and whether it is one of them."""
    place = pd.Index(seen.ids).get_indexer(pd.Index(photos.ids))
    is_seen = place >= 0
    return np.where(is_seen, place, seen.time.searchsorted(photos.time, "right")), is_seen


@torch.no_grad()
def encode(model: Model, images: Tensor, flips: bool = False) -> Stages:
    """With `flips`, the mean over each photo and its mirror image."""
    encoder = model.encoder
    if not hasattr(encoder, "forward_intermediates"):
        raise StudyError(f"camera-aware needs timm's feature maps, and {model.name} has none. Choose a timm backbone.")
    levels = sorted({int(depth * (len(encoder.feature_info) - 1)) for depth in DEPTHS})

    def stages(batch: Tensor) -> list[Tensor]:
        with autocast(images.device):
            inputs = model.standardised(batch).contiguous(memory_format=torch.channels_last)
            last, maps = encoder.forward_intermediates(inputs, levels, norm=True)
            return [encoder.forward_head(last, pre_logits=True), *maps]

    parts = on_cores(stages, images.split(frozen_batch_size(images.shape[2:])))
    output, *maps = map(torch.cat, zip(*parts, strict=True))
    if flips:
        mirror = encode(model, images.flip(3))
        output = (output + mirror.output) / 2
        maps = [(level + mirrored.flip(3)) / 2 for level, mirrored in zip(maps, mirror.maps, strict=True)]
    return Stages(output, maps)


def _novelty(cells: Tensor, blocks: list[Tensor], allowed: np.ndarray, same_burst: np.ndarray, count: int) -> Tensor:
    """How badly each cell is matched in the `count` most alike of the photos in `blocks` that its own is `allowed`."""
    novelty = cells.new_zeros(cells.shape[:3])
    if not (blocks and count):
        return novelty
    likeness = torch.cat([cells.flatten(1) @ block.flatten(1).T for block in blocks], 1).cpu().numpy()

    def compare(row: int) -> None:
        order = np.argsort(-likeness[row], kind="stable")
        order = order[allowed[row, order]]
        # Its own burst shows the same animal, so that alone must not make a cell familiar.
        mates = same_burst[row, order]
        chosen = order[~mates | (mates.cumsum() < BEST)][:count]
        if len(chosen):
            references = torch.stack([blocks[index // BLOCK][index % BLOCK] for index in chosen], 1)
            novelty[row] = 1 - _best_matches(cells[row], references).topk(min(BEST, len(chosen)), 1).values.mean(1)

    on_cores(compare, range(len(cells)))
    return novelty


def _best_matches(cells: Tensor, references: Tensor) -> Tensor:
    """The best cosine within RADIUS of each cell. `references` is (rows, references, columns, channels)."""
    rows, count, columns, _ = references.shape
    references = references.flatten(1, 2)
    best = references @ cells.mT
    for step in range(1, min(RADIUS + 1, rows)):
        for here, there in ((slice(step, None), slice(-step)), (slice(-step), slice(step, None))):
            torch.maximum(best[here], references[there] @ cells[here].mT, out=best[here])
    across = torch.arange(columns, device=cells.device)
    too_far = 2.0 * ((across[:, None] - across).abs() > RADIUS)
    return (best.view(rows, count, columns, columns) - too_far).amax(2)


def focus(novelty: Tensor) -> Tensor:
    """Weights that sum to one over each map."""
    flat = novelty.flatten(1)
    standardised = (flat - flat.mean(1, keepdim=True)) / (flat.std(1, correction=0, keepdim=True) + 1e-6)
    return (SHARPNESS * standardised).softmax(1).view_as(novelty)


def _description(model: Model, photos: Photos, stages: Stages, novelty: Tensor, look: Look) -> Description:
    focused = stages.pooled(focus(novelty)).cpu()
    down, across = (_gaussian(side, 0.5 if look.fitted else 1, novelty.device) for side in novelty.shape[1:])
    smooth = (down @ novelty @ across.T).cpu()
    zoomed = _zoomed(model, photos, smooth, look).cpu() if look.zoom else focused[:, :0]
    return Description(stages.pooled().cpu(), focused, zoomed, smooth)


def _gaussian(side: int, spread: float, where: torch.device) -> Tensor:
    """Smooths along one axis, by `spread` cells."""
    cells = torch.arange(side, device=where) / spread
    return (-0.5 * (cells[:, None] - cells) ** 2).softmax(1)


def _zoomed(model: Model, photos: Photos, novelty: Tensor, look: Look) -> Tensor:
    """The features of each photo's window, enlarged to the photo's size and pooled towards the animal."""
    if look.fitted:
        enlarged, corners = cut_windows(photos, fitted_boxes(novelty, photos))
        weights = focus(in_windows(novelty[:, None], corners, novelty.shape[1:])[:, 0])
    else:
        spots = fixed_windows(novelty, photos.size, look.zoom).tolist()
        crops = [crop(image, *spot) for image, spot in zip(photos.load(), spots, strict=True)]
        enlarged = F.interpolate(torch.stack(crops), photos.size, mode="bicubic")
        y, x = (torch.linspace(-0.5, 0.5, side) for side in novelty.shape[1:])
        weights = torch.exp(-(y[:, None] ** 2 + x**2) / (2 * CENTRE_SPREAD**2))[None]
    return encode(model, enlarged, look.flips).pooled(weights)


def fitted_boxes(novelty: Tensor, photos: Photos) -> np.ndarray:
    """As shares: the detector's box or else that of the most novel region, or NaN where a map is flat."""
    boxes = np.full((len(novelty), 4), np.nan)
    for box, cells in zip(
        boxes, F.interpolate(novelty[:, None], scale_factor=FINER, mode="bilinear")[:, 0].numpy(), strict=True
    ):
        cells = cells - np.median(cells)
        regions, count = ndimage.label(cells > max(1e-6, EDGE * cells.max()))
        if count:
            strongest = ndimage.sum_labels(cells**2, regions, range(1, count + 1)).argmax()
            down, across = ndimage.find_objects(regions)[strongest]
            box[:] = across.start, down.start, across.stop - across.start, down.stop - down.start
            box /= np.tile(cells.shape[::-1], 2)
    return boxes if photos.boxes is None else np.where(np.isnan(photos.boxes), boxes, photos.boxes)


def fixed_windows(novelty: Tensor, size: Sequence[int], zoom: float) -> Tensor:
    """Top, left, height and width in pixels, around each map's peak and inside the photo."""
    grid = novelty.shape[1:]
    photo = torch.tensor(size)
    peak = torch.stack(torch.unravel_index(novelty.flatten(1).argmax(1), grid), 1)
    sides = (zoom * photo).round().clamp(min=1)
    corner = ((peak + 0.5) / torch.tensor(grid) * photo - sides / 2).round().clamp(min=0).minimum(photo - sides)
    return torch.cat([corner, sides.expand_as(corner)], 1).long()
