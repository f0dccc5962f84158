"""TTT++'s feature alignment: moments, their distances, the calibrated source summary and the queue."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Moments(NamedTuple):
    mean: Tensor
    covariance: Tensor


def moments(rows: Tensor) -> Moments:
    """Of (..., rows, features)."""
    mean = rows.mean(-2)
    centred = rows - mean.unsqueeze(-2)
    return Moments(mean, centred.mT @ centred / (rows.shape[-2] - 1))


def distances(one: Moments, other: Moments) -> Tensor:
    """D_mean = |m - m'|^2 / d and D_cov = |S - S'|^2 / (4 d^2)."""
    of_means = (one.mean - other.mean).square().mean(-1)
    return torch.stack([of_means, (one.covariance - other.covariance).square().mean((-2, -1)) / 4])


class Summary(NamedTuple):
    mean: Tensor
    covariance: Tensor
    noise: Tensor  # the `distances` between two source chunks, with no shift at all


def summarise(chunks: Iterable[Tensor]) -> Summary:
    """From chunks of equal size. The first is only the reference for the noise; the others are pooled."""
    stream = iter(chunks)
    first = next(stream)
    reference = moments(first)
    means, noise, within = [], [], torch.zeros_like(reference.covariance)
    for chunk in stream:
        of_chunk = moments(chunk)
        means.append(of_chunk.mean)
        noise.append(distances(reference, of_chunk))
        within += of_chunk.covariance
    size, count = len(first), len(means)
    between = moments(torch.stack(means))
    scatter = (size - 1) * within + size * (count - 1) * between.covariance
    return Summary(between.mean, scatter / (size * count - 1), torch.stack(noise).mean(0))


def alignment_loss(rows: Tensor, source: Summary, scale: float) -> Tensor:
    """s D_cov / c0 + (s / 2) D_mean / m0, so that `scale` is in units of sampling noise."""
    of_mean, of_covariance = distances(Moments(source.mean, source.covariance), moments(rows)) / source.noise
    return scale * (of_covariance + of_mean / 2)


@dataclass
class Queue:
    """Recent features, detached, so that moments can come from more photos than one batch holds."""

    capacity: int
    rows: Tensor | None = None

    def extended(self, batch: Tensor) -> Tensor:
        """The batch on top of the earlier rows once there are enough of those, and until then the batch alone."""
        if self.capacity <= 0:
            return batch
        stacked = batch if self.rows is None else torch.cat([batch, self.rows])
        was_full = self.rows is not None and len(self.rows) == self.capacity
        self.rows = stacked[: self.capacity].detach()
        return stacked if was_full else batch
