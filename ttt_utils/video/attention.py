"""Attention between feature maps within a window, tile by tile, so that nothing outside it is computed.

Maps are (height, width, channels), in float32.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

GPU_TILE = 32  # cells a side: there, starting a small tile takes longer than computing it


class Frame(NamedTuple):
    keys: Tensor
    labels: Tensor


def cell_positions(maps: Tensor) -> Tensor:
    """(height, width, 2): each cell's own row and column."""
    sides = (torch.arange(side, device=maps.device) for side in maps.shape[-3:-1])
    return torch.stack(torch.meshgrid(*sides, indexing="ij"), 2)


def _tiles(centres: Tensor, reach: int, side: int) -> Iterator:
    """Each tile of queries and the window of its keys, with distances that broadcast to (queries, rows, columns)."""
    side = side if centres.is_cpu else GPU_TILE
    cells = cell_positions(centres)
    on_host = centres.cpu().numpy()  # so that a GPU is waited for once
    for top, left in itertools.product(range(0, len(cells), side), range(0, cells.shape[1], side)):
        tile = np.s_[top : top + side, left : left + side]
        window = tuple(slice(max(0, axis.min() - reach), axis.max() + reach + 1) for axis in on_host[tile].T)
        y, x = centres[tile].reshape(-1, 1, 1, 2).unbind(3)
        yield tile, window, (cells[window][:, :1, 0] - y).abs(), (cells[window][0, :, 1] - x).abs()


def _squares(centres: Tensor, radius: int) -> Iterator:
    """Each tile and its window, and what to add to their scores."""
    for tile, window, down, across in _tiles(centres, radius, 10):
        yield tile, window, (-1e9 * (down > radius) - 1e9 * (across > radius)).flatten(1)


def _discs(centres: Tensor, radius: int) -> Iterator:
    for tile, window, down, across in _tiles(centres, radius - 1, 8):
        yield tile, window, torch.where(down**2 + across**2 < radius**2, 0, -torch.inf).flatten(1)


@lru_cache(maxsize=16)
def _fixed(shapes: Callable, size: torch.Size, radius: int, where: torch.device) -> list:
    """Squares or discs around the cells themselves, which are the same in every frame."""
    return list(shapes(cell_positions(torch.empty(*size, 0, device=where)), radius))


def window_attention(
    query: Tensor, keys: Tensor, values: Tensor, radius: int, centres: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The softmax-weighted mean of `values` in a square around each cell (or its entry of `centres`).

    Maps have a leading batch dimension. Also returns the log of each softmax's denominator, by which the results
    for several reference frames can be merged into one softmax over them all.
    """
    squares = _fixed(_squares, query.shape[1:3], radius, query.device) if centres is None else _squares(centres, radius)
    means = values.new_empty(values.shape)
    totals = values.new_empty(values.shape[:3])
    for tile, window, outside in squares:
        queries = query[:, *tile]
        shape = queries.shape[1:3]
        scores = torch.baddbmm(outside, queries.flatten(1, 2), keys[:, *window].flatten(1, 2).mT)
        weights = scores.softmax(2)
        means[:, *tile] = (weights @ values[:, *window].flatten(1, 2)).unflatten(1, shape)
        totals[:, *tile] = (scores.amax(2) - weights.amax(2).log()).detach().unflatten(1, shape)
    return means, totals


def nearest_attention(
    query: Tensor, first: Frame, recent: Sequence[Frame], radius: int, count: int, temperature: float
) -> Tensor:
    """The softmax-weighted mean label of each cell's `count` best matches.

    They lie anywhere in the `first` frame, or less than `radius` cells away in a `recent` one.
    """
    means = torch.empty_like(first.labels)
    stacked = [torch.stack(maps, 2) for maps in zip(*recent, strict=True)]
    for tile, window, outside in _fixed(_discs, query.shape[:2], radius, query.device):
        queries = query[tile].flatten(0, 1)
        found = [_candidates(queries, first, count)]
        if recent:
            found.append(_candidates(queries, Frame(*(maps[window] for maps in stacked)), count, outside))
        scores, votes = (torch.cat(part, 1) for part in zip(*found, strict=True))
        best, which = scores.topk(min(count, scores.shape[1]))
        weights = (best / temperature).softmax(1)
        means[tile] = (weights[:, None] @ votes.take_along_dim(which[..., None], 1)).view_as(means[tile])
    return means


def _candidates(queries: Tensor, frame: Frame, count: int, outside: Tensor | float = 0) -> tuple[Tensor, Tensor]:
    """Scores and labels that include each query's `count` best, so that few need sorting.

    The last dimension before the channels forms groups, and the best matches lie in the groups whose best is best.
    """
    keys, labels = frame
    scores = (keys.flatten(1, -2) @ queries.T).view(-1, keys.shape[-2], len(queries))
    peaks, groups = (scores.amax(1).T + outside).topk(min(count, len(scores)), sorted=False)
    members = scores.permute(2, 0, 1).take_along_dim(groups[..., None], 1)
    members = members.masked_fill(peaks.isinf()[..., None], -torch.inf)
    return members.flatten(1), labels.flatten(0, -3)[groups].flatten(1, 2)


def to_pixels(cells: Tensor, stride: int, size: Sequence[int]) -> Tensor:
    """(batch, channels, height, width) maps at full size. A padded convolution centres cell i on pixel i x stride."""
    spanned = [(side - 1) * stride + 1 for side in cells.shape[2:]]
    pixels = F.interpolate(cells, spanned, mode="bilinear", align_corners=True)
    return F.pad(pixels, (0, size[1] - spanned[1], 0, size[0] - spanned[0]), mode="replicate")
