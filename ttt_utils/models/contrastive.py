"""The contrastive loss shared by joint training and TTT++."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ttt_utils.data.views import Views

TEMPERATURE = 0.5
BASE_TEMPERATURE = 0.07


def two_views(images: Tensor, views: Views) -> Tensor:
    """All the first views, then all the second."""
    return views(torch.cat([images, images]))


def contrastive_loss(projections: Tensor, labels: Tensor | None = None, bursts: Tensor | None = None) -> Tensor:
    """SimCLR on projections of `two_views`; with labels, SupCon: every view of the same class is a positive.

    With `bursts`, another photo of the same burst is no negative.
    Scaled by t / 0.07, as in the TTT++ authors' code: their learning rates and loss weights assume it.
    """
    count = len(projections)
    groups = (torch.arange(count // 2, device=projections.device) if labels is None else labels).repeat(2)
    itself = torch.eye(count, dtype=torch.bool, device=projections.device)
    unit = F.normalize(projections, dim=1)
    positive, ignored = (groups[:, None] == groups) & ~itself, itself
    if bursts is not None:
        ignored = (bursts[:, None] == bursts).repeat(2, 2) & ~positive
    log_shares = (unit @ unit.T / TEMPERATURE).masked_fill(ignored, -torch.inf).log_softmax(1)
    per_anchor = -log_shares.masked_fill(~positive, 0).sum(1) / positive.sum(1)
    return TEMPERATURE / BASE_TEMPERATURE * per_anchor.mean()
