"""SHOT: freeze the classifier, and fit the encoder to it by information maximisation and pseudo-labels.

Deviations: it adapts the study's source model, which has no bottleneck, weight normalisation or label
smoothing; views are a small shift and a flip; when no class has more than `threshold` photos, every
predicted class is kept.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ttt_utils.data.photos import Photos, even_batches
from ttt_utils.data.views import Views
from ttt_utils.device import to_device
from ttt_utils.errors import Amount, Count, Whole
from ttt_utils.methods.base import Log, Method, State, entropy
from ttt_utils.models.inference import infer
from ttt_utils.models.norm import drifting_statistics, train_only
from ttt_utils.models.objectives import descend

VIEWS = Views(shift=1 / 16)


def pseudo_labels(features: Tensor, logits: Tensor, threshold: int) -> Tensor:
    """The nearest class centroid by cosine: first of the soft predictions, then of the resulting hard labels."""
    points = F.normalize(F.pad(features, (0, 1), value=1), dim=1)
    classes = logits.shape[1]
    counts = logits.argmax(1).bincount(minlength=classes)
    kept = counts > (threshold if counts.max() > threshold else 0)
    membership = logits.softmax(1)
    for _ in range(2):
        cosines = points @ F.normalize(membership.T @ points, dim=1).T
        labels = cosines.masked_fill(~kept, -torch.inf).argmax(1)
        membership = F.one_hot(labels, classes).float()
    return labels


def shot_losses(logits: Tensor, labels: Tensor, diversity: float, pseudo_weight: float) -> dict[str, Tensor]:
    average = logits.softmax(1).mean(0)
    terms = {
        "entropy": entropy(logits).mean(),
        "diversity": -(average * (average + 1e-5).log()).sum(),
        "pseudo_label": F.cross_entropy(logits, labels),
    }
    return {"loss": terms["entropy"] - diversity * terms["diversity"] + pseudo_weight * terms["pseudo_label"], **terms}


@dataclass(frozen=True)
class Shot(Method):
    name = "shot"
    citation = "Liang et al., ICML 2020"
    grid = {"lr": (1e-5, 1e-4, 1e-3, 1e-2)}

    lr: Amount = 1e-3
    epochs: Count = 15
    batch_size: Count = 64
    diversity: Amount = 1.0
    pseudo_weight: Amount = 0.3
    threshold: Whole = 0

    def adapt(self, state: State, photos: Photos) -> Iterator[Log]:
        if len(photos) < 2:
            return  # BatchNorm cannot train on one photo
        model = state.model
        parameters = train_only(model, list(model.encoder.parameters()))
        optimiser = torch.optim.SGD(parameters, self.lr, momentum=0.9, weight_decay=1e-3, nesterov=True, fused=True)
        for epoch in range(self.epochs):
            labels = pseudo_labels(*infer(model, photos), self.threshold)
            batches = [batch for batch in even_batches(len(photos), self.batch_size, shuffle=True) if len(batch) > 1]
            for step, batch in enumerate(batches):
                done = (epoch + step / len(batches)) / self.epochs
                optimiser.param_groups[0]["lr"] = self.lr * (1 + 10 * done) ** -0.75
                with drifting_statistics(model):
                    logits = model(VIEWS(photos[batch].load()))
                losses = shot_losses(logits, to_device(labels[batch]), self.diversity, self.pseudo_weight)
                descend(optimiser, losses["loss"])
                yield losses


@dataclass(frozen=True)
class ShotPartial(Shot):
    """For a target that has only some of the classes, as one camera does: no push towards a uniform histogram."""

    name = "shot-partial"

    diversity: Amount = 0.0
    threshold: Whole = 10
