"""A linear classifier with a closed form: discriminant analysis with shrinkage, for equally likely classes."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ttt_utils.models.network import ABSENT

SHRINKAGE = 0.7  # of the covariance of standardised features, toward the identity


def fit_discriminant(batches: Iterable[tuple[Tensor, Tensor]], classes: int, shrinkage: float) -> Tensor:
    """From batches of (features, labels), in memory that does not grow with them. The last row is the bias."""
    counts, sums, scatter = torch.zeros(classes, dtype=torch.float64), torch.empty(0), torch.empty(0)
    for features, labels in batches:
        if not len(sums):
            # Sums are taken about a typical row, so that float32 keeps the variances.
            origin = _softened(features).mean(0)
            sums, scatter = torch.zeros(classes, len(origin)), torch.zeros(len(origin), len(origin))
        rows = _softened(features) - origin
        counts += torch.bincount(labels, minlength=classes)
        sums.index_add_(0, labels, rows)
        scatter.addmm_(rows.T, rows)
    total, centre = float(counts.sum()), sums.sum(0) / counts.sum().float()
    means = sums / counts.clamp(min=1)[:, None].float()
    spread = (scatter.diagonal() / total - centre.square()).clamp(min=0).sqrt() + 1e-3
    within = scatter.addmm_(means.T, sums, alpha=-1).div_(total).div_(spread).div_(spread[:, None])
    within.mul_(1 - shrinkage).diagonal().add_(shrinkage)
    means = ((means - centre) / spread).T * (counts > 0)
    weights = torch.linalg.solve(within, means)
    # With so many features the raw logits are far too sure. In units of their own spread they are not.
    separation = (means * weights).sum(0)
    weights, bias = weights / spread[:, None], -separation / 2
    head = (
        torch.vstack([weights, bias - (origin + centre) @ weights]) / separation[counts > 0].mean().clamp(min=1).sqrt()
    )
    head[-1, counts == 0] = ABSENT
    return head


def discriminate(features: Tensor, head: Tensor) -> Tensor:
    return _softened(features) @ head[:-1] + head[-1]


def _softened(features: Tensor) -> Tensor:
    """Activations have long tails; their roots are nearer the Gaussian that the classifier assumes."""
    return features.sign() * features.abs().sqrt()
