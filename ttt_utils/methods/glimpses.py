"""A zero-shot model's closer look: where the animal is, and what a window on it shows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from ttt_utils.cache import cached
from ttt_utils.data.photos import Photos, even_batches
from ttt_utils.data.windows import cut_windows, in_windows
from ttt_utils.device import on_cores, wants_int8
from ttt_utils.fingerprint import Keyed
from ttt_utils.methods.frames import stand_ins
from ttt_utils.methods.novelty import BLOCK, Look, describe, encode, fitted_boxes, focus, gathered, places
from ttt_utils.models.inference import frozen, frozen_batch_size
from ttt_utils.models.model import Model
from ttt_utils.models.towers import ZeroShot, int8_layers
from ttt_utils.progress import progress_bar

SPAN = 16 * BLOCK  # photos whose novelty is stored together
PART = 128  # photos whose glimpses are stored together, and so the most that an interruption loses
CLIPPED = 0.005  # of a window's pixels, at each end, when its contrast is stretched


class Glimpses(NamedTuple):
    """A row per photo."""

    boxes: Tensor  # left, top, width and height as shares; NaN where nothing stands out
    novelty: Tensor  # of the peak, above the photo's usual; NaN where there was nothing to compare with
    embeddings: Tensor  # of the window, by the model itself
    looks: Tensor  # of the window, by the describer


@dataclass
class _Networks:
    """Made ready only if some photo's glimpse is not stored."""

    model: ZeroShot
    in_int8: bool

    @cached_property
    def ready(self) -> tuple[Model, ...]:
        networks = self.model, *self.model.scouts()
        return tuple(frozen(one, in_int8=int8_layers(one) if self.in_int8 else ()) for one in networks)


def glimpse(model: ZeroShot, towers: object, photos: Photos, seen: Photos, look: Look, quick: bool) -> Glimpses:
    """Of `photos`, against the `seen` ones of their cameras. `towers` identifies the networks in the cache."""
    timelines = {camera: _in_order(seen[rows]) for camera, rows in seen.by_camera()}
    in_int8 = quick and wants_int8()
    networks = Keyed(_Networks(model, in_int8), (towers, in_int8))
    parts = []
    with progress_bar("Looking closer", len(photos)) as bar:
        for camera, rows in photos.by_camera():
            for some, maps, gists in _scouted(networks, photos[rows], timelines.get(camera, seen[:0]), look):
                part = _of_part(networks, photos[rows[some]], maps, gists, look, quick and not look.causal, bar.update)
                parts.append((rows[some], part))
    return Glimpses(*gathered(parts))


def _in_order(photos: Photos) -> Photos:
    """References come from nearby in this order. Photos with no time come last, with those in a like light together."""
    undated = np.flatnonzero(np.isnat(photos.time))
    if len(undated) <= BLOCK:
        return photos
    undated = undated[photos.ids[undated].argsort()]
    thumbnails = torch.cat([F.adaptive_avg_pool2d(batch.load().cpu(), 12) for batch in photos[undated].batches(BLOCK)])
    return photos[np.r_[: len(photos) - len(undated), undated[_like_together((thumbnails.flatten(1) + 0.03).log())]]]


def _like_together(rows: Tensor) -> Tensor:
    """An order that halves them again and again, each time along the direction in which they differ most."""
    if len(rows) <= BLOCK // 2:
        return torch.arange(len(rows))
    centred = rows - rows.mean(0)
    halves = (centred @ torch.linalg.svd(centred, full_matrices=False).Vh[0]).argsort().chunk(2)
    return torch.cat([half[_like_together(rows[half])] for half in halves])


def _scouted(networks: Keyed, photos: Photos, seen: Photos, look: Look) -> Iterator[tuple[np.ndarray, Tensor, Tensor]]:
    """A camera's photos in spans of its timeline: positions, maps and gists. A later card changes only the last."""
    spans = places(photos, seen)[0] // SPAN
    for span in np.unique(spans):
        some = np.flatnonzero(spans == span)
        pair = photos[some], seen[max(0, span * SPAN - BLOCK) : (span + 1) * SPAN + BLOCK]
        # A new card anywhere would change the key: it renumbers the bursts, and may widen the cameras' names.
        bursts = np.split(pd.factorize(np.concatenate([part.sequence for part in pair]))[0], [len(some)])
        alone = (
            replace(part, camera=np.zeros_like(numbers), sequence=numbers, boxes=None)
            for part, numbers in zip(pair, bursts, strict=True)
        )
        maps, gists = _novelty(photos.cache, networks, *alone, replace(look, zoom=0.0, flips=False, fitted=True))
        yield some, maps, gists


@cached("novelty", heavy=True)
def _novelty(networks: Keyed, photos: Photos, seen: Photos, look: Look) -> list[Tensor]:
    _, finder, _ = networks.value.ready
    return gathered((rows, (found.novelty, found.focused)) for rows, found in describe(finder, photos, seen, look))


def _of_part(
    networks: Keyed, photos: Photos, maps: Tensor, gists: Tensor, look: Look, skip: bool, done: Callable[[int], object]
) -> Glimpses:
    boxes = fitted_boxes(maps, photos) if look.zoom else np.full((len(photos), 4), np.nan)
    cells = maps.flatten(1)
    novelty = (cells.amax(1) - cells.median(1).values).where(cells.any(1), torch.nan)
    bursts = photos.sequence
    if photos.boxes is not None:  # frames that a detector boxed differently may show different subjects
        marks = np.c_[bursts, np.nan_to_num(photos.boxes, nan=-1).round(1)]
        _, bursts = np.unique(marks, axis=0, return_inverse=True)
    standing = stand_ins(gists, novelty, bursts.ravel()) if skip else np.arange(len(photos))
    chosen, inherited = np.unique(standing, return_inverse=True)
    parts = []
    for some in np.split(chosen, range(PART, len(chosen), PART)):
        parts.append(_glimpsed(photos.cache, networks, photos[some].as_pixels(), maps[some], boxes[some], look.flips))
        done(int(np.isin(standing, some).sum()))
    embeddings, looks = (torch.cat(column)[inherited] for column in zip(*parts, strict=True))
    return Glimpses(torch.tensor(boxes).float(), novelty, embeddings, looks)


@cached("glimpses", heavy=True)
def _glimpsed(networks: Keyed, pixels: Keyed, maps: Tensor, boxes: np.ndarray, flips: bool) -> list[Tensor]:
    model, _, describer = networks.value.ready
    photos = pixels.value

    def read(rows: np.ndarray) -> tuple[Tensor, Tensor]:
        windows, corners = cut_windows(photos[rows], boxes[rows])
        windows = _stretched(windows)
        stages = encode(describer, F.interpolate(windows, describer.spec.size, mode="bilinear"), flips)
        deepest = stages.maps[-1].float().cpu()
        weights = focus(in_windows(maps[rows, None], corners, deepest.shape[2:])[:, 0])
        parts = stages.output.float().cpu(), (deepest * weights[:, None]).sum((2, 3))
        return model.features(windows).cpu(), torch.cat([F.normalize(part, dim=1) for part in parts], 1)

    batches = on_cores(read, even_batches(len(photos), frozen_batch_size(photos.size)))
    return [torch.cat(column) for column in zip(*batches, strict=True)]


def _stretched(windows: Tensor) -> Tensor:
    """A window on a dark corner needs its own contrast."""
    grey = windows[..., ::2, ::2].mean(1).flatten(1).cpu()
    dark, light = grey.quantile(torch.tensor([CLIPPED, 1 - CLIPPED]), 1).to(windows.device)[..., None, None, None]
    return ((windows - dark) / (light - dark).clamp(min=0.02)).clamp_(0, 1)
