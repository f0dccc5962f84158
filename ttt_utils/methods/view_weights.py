"""Fitting weights for views, from logits of shape (photos, views, classes) and their labels."""

import itertools
import math

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from ttt_utils.data.photos import Labelled
from ttt_utils.errors import StudyError
from ttt_utils.methods.losses import fit_temperature
from ttt_utils.models.objectives import descend

FITTED_SHARE = 0.8


def weighted(logits: Tensor, weights: Tensor) -> Tensor:
    """`weights` are (views, classes), or (views, 1) for one per view; those are divided by their sum."""
    if weights.shape[1] == 1:
        return logits.mT @ weights[:, 0] / weights.sum().clamp(min=1e-12)
    return (logits * weights).sum(1)


@torch.enable_grad()
def fit_weights(logits: Tensor, labels: Tensor, per_class: bool, epochs: int, lr: float = 0.01) -> Tensor:
    """Projected gradient descent from the plain mean, over batches of 1,000 in a fixed order.

    An epoch has three steps or more, as the paper's did on Flowers-102, so that fewer labels do not mean fewer steps.
    """
    _, views, classes = logits.shape
    weights = torch.full((views, classes if per_class else 1), 1 / views, requires_grad=True)
    optimiser = torch.optim.SGD([weights], lr, momentum=0.9, weight_decay=1e-4)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    batches = [(logits[rows], labels[rows]) for rows in order.tensor_split(math.ceil(len(labels) / 1000))]
    for some, their_labels in itertools.islice(itertools.cycle(batches), epochs * max(3, len(batches))):
        descend(optimiser, F.cross_entropy(weighted(some, weights), their_labels))
        weights.data.clamp_(min=0)
    return weights.detach()


def greedy_order(logits: Tensor, labels: Tensor, count: int) -> list[int]:
    """Views in the order in which each most lowers the calibrated loss of the running mean of probabilities."""
    temperature = fit_temperature(logits[:, 0], labels)
    of_label = torch.stack(
        [(view / temperature).softmax(1)[torch.arange(len(labels)), labels] for view in logits.unbind(1)], 1
    )
    chosen: list[int] = []
    for _ in range(min(count, logits.shape[1])):
        losses = -(of_label[:, chosen].sum(1, keepdim=True) + of_label).clamp(min=1e-30).log().mean(0)
        losses[chosen] = torch.inf
        chosen.append(int(losses.argmin()))
    return chosen


def to_fit(held_out: Labelled) -> np.ndarray:
    """True for the photos that fit weights; the others choose between rules.

    Whole cameras go to each side, the fifth that chooses being the last in order of name. Where there is only one,
    each class's last fifth chooses.
    """
    photos = pd.DataFrame({"camera": held_out.photos.camera, "label": held_out.labels})
    sizes = photos.groupby("camera").size()
    if len(sizes) > 1:
        cameras = 1 + (sizes.cumsum().iloc[:-1] / len(photos) - FITTED_SHARE).abs().argmin()
        return photos["camera"].isin(sizes.index[:cameras]).to_numpy()
    of_class = photos.groupby("label")["label"]
    fitted = (of_class.cumcount() < (FITTED_SHARE * of_class.transform("size")).round()).to_numpy()
    if fitted.all():
        raise StudyError("Too few validation photos to fit view weights and choose between them. Add a second camera.")
    return fitted
