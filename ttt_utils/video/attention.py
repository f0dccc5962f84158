"""Attention between feature maps within a window, tile by tile, so that nothing outside it is computed.

Maps are (height, width, channels), in float32.
"""

from collections.abc import Iterator
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

# A tile of queries, the rows and columns of its keys, and what to add to their scores.
Window = tuple[tuple[slice, slice], slice, slice, Tensor]


def tiles(height: int, width: int, side: int) -> Iterator[tuple[slice, slice]]:
    for top in range(0, height, side):
        for left in range(0, width, side):
            yield slice(top, min(top + side, height)), slice(left, min(left + side, width))


def cell_positions(maps: Tensor) -> Tensor:
    """(height, width, 2): each cell's own row and column."""
    sides = (torch.arange(side, device=maps.device) for side in maps.shape[-3:-1])
    return torch.stack(torch.meshgrid(*sides, indexing="ij"), 2)


def _box(centres: Tensor, reach: int, maps: Tensor) -> tuple[slice, slice, Tensor, Tensor]:
    """The part of `maps` within `reach` of (cells, 2) `centres`, and each row's and column's offset from them."""
    (top, left), (bottom, right) = (corner.tolist() for corner in centres.aminmax(dim=0))
    rows = slice(max(0, top - reach), min(maps.shape[0], bottom + reach + 1))
    columns = slice(max(0, left - reach), min(maps.shape[1], right + reach + 1))
    down = torch.arange(rows.start, rows.stop, device=maps.device) - centres[:, :1]
    across = torch.arange(columns.start, columns.stop, device=maps.device) - centres[:, 1:]
    return rows, columns, down, across


def _squares(centres: Tensor, radius: int) -> Iterator[Window]:
    for tile in tiles(len(centres), centres.shape[1], 10):
        rows, columns, down, across = _box(centres[tile].flatten(0, 1), radius, centres)
        outside_down, outside_across = (torch.where(offset.abs() > radius, -1e9, 0.0) for offset in (down, across))
        yield tile, rows, columns, (outside_down[:, :, None] + outside_across[:, None, :]).flatten(1)


@lru_cache(maxsize=16)
def _fixed_squares(height: int, width: int, radius: int, where: torch.device) -> list[Window]:
    return list(_squares(cell_positions(torch.empty(height, width, 0, device=where)), radius))


def window_attention(
    query: Tensor, keys: Tensor, values: Tensor, radius: int, centres: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The softmax-weighted mean of `values` in a square around each cell (or its entry of `centres`).

    Maps have a leading batch dimension. Also returns the log of each softmax's denominator, by which the results
    for several reference frames can be merged into one softmax over them all.
    """
    count, height, width, _ = query.shape
    windows = _fixed_squares(height, width, radius, query.device) if centres is None else _squares(centres, radius)
    means, totals = query.new_empty(count, height, width, values.shape[3]), query.new_empty(count, height, width)
    for tile, rows, columns, outside in windows:
        near_keys, near_values = (maps[:, rows, columns].flatten(1, 2) for maps in (keys, values))
        scores = torch.baddbmm(outside, query[:, *tile].flatten(1, 2), near_keys.mT)
        weights, shape = scores.softmax(2), means[0][tile].shape[:2]
        means[:, *tile] = (weights @ near_values).unflatten(1, shape)
        totals[:, *tile] = (scores.detach().amax(2) - weights.detach().amax(2).log()).unflatten(1, shape)
    return means, totals


def nearest_in_disc(query: Tensor, keys: Tensor, radius: int, count: int) -> tuple[Tensor, Tensor]:
    """The `count` best matches less than `radius` cells away in any frame of (height, width, frames, channels) `keys`.

    Returns their similarities and their places in the first three dimensions of `keys`, flattened.
    """
    height, width, frames, _ = keys.shape
    positions, each_frame = cell_positions(query), torch.arange(frames, device=keys.device)
    best, places = query.new_full((height, width, count), -torch.inf), positions.new_zeros(height, width, count)
    for tile in tiles(height, width, 8):
        rows, columns, down, across = _box(positions[tile].flatten(0, 1), radius - 1, keys)
        queries, window = query[tile].flatten(0, 1), keys[rows, columns].flatten(1, 2)
        scores = torch.bmm(queries.expand(len(window), -1, -1), window.mT).unflatten(2, (-1, frames)).transpose(0, 1)
        outside = (down[:, :, None] ** 2 + across[:, None, :] ** 2 >= radius**2).flatten(1)
        # The best matches lie at the positions whose best frame is best, so only those are sorted.
        peaks = scores.amax(3).flatten(1).masked_fill(outside, -torch.inf)
        peaks, spots = peaks.topk(min(count, peaks.shape[1]), sorted=False)
        each_query = torch.arange(len(queries), device=keys.device)[:, None]
        candidates = scores[each_query, spots // scores.shape[2], spots % scores.shape[2]]
        candidates = candidates.masked_fill(peaks.isinf()[:, :, None], -torch.inf).flatten(1)
        top, which = candidates.topk(min(count, candidates.shape[1]), sorted=False)
        cells = positions[rows, columns].flatten(0, 1)[spots]
        flat = (((cells[..., 0] * width + cells[..., 1]) * frames)[:, :, None] + each_frame).flatten(1).gather(1, which)
        shape, found = positions[tile].shape[:2], slice(top.shape[1])
        best[*tile, found], places[*tile, found] = top.unflatten(0, shape), flat.unflatten(0, shape)
    return best, places


def nearest_anywhere(query: Tensor, keys: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The same for one frame of `keys`, with no radius."""
    height, width, _ = keys.shape
    best, places, every_key = [], [], keys.flatten(0, 1).T.contiguous()
    for queries in query.flatten(0, 1).split(256):
        scores = (queries @ every_key).view(-1, height, width)
        columns = scores.amax(1).topk(min(count, width), sorted=False).indices
        candidates = scores.gather(2, columns[:, None, :].expand(-1, height, -1)).flatten(1)
        top, which = candidates.topk(min(count, candidates.shape[1]), sorted=False)
        best.append(top)
        places.append(which // columns.shape[1] * width + columns.gather(1, which % columns.shape[1]))
    return torch.cat(best).unflatten(0, query.shape[:2]), torch.cat(places).unflatten(0, query.shape[:2])


def to_pixels(cells: Tensor, stride: int, size: tuple[int, int]) -> Tensor:
    """(batch, channels, height, width) maps at full size. A padded convolution centres cell i on pixel i x stride."""
    spanned = [(side - 1) * stride + 1 for side in cells.shape[2:]]
    pixels = F.interpolate(cells, spanned, mode="bilinear", align_corners=True)
    return F.pad(pixels, (0, size[1] - spanned[1], 0, size[0] - spanned[0]), mode="replicate")
