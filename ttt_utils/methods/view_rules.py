"""Rules that turn the logits of many views into one answer. No weight of the model changes.

Deviations: greedy search keeps a true running mean, where the authors' code weighs its three rounds by thirds.
Labels come from `val`, and on cameras whole ones fit and choose.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ttt_utils.data.dataset import SourceData
from ttt_utils.data.fixed_views import View, expanded_views, standard_views
from ttt_utils.data.photos import Photos
from ttt_utils.methods.base import Method, State
from ttt_utils.methods.view_weights import fit_weights, greedy_order, to_fit, weighted
from ttt_utils.models.checkpoint import Checkpoint
from ttt_utils.models.network import Network
from ttt_utils.models.shared_pass import SharedPass
from ttt_utils.models.view_pass import view_pass


@dataclass(frozen=True)
class ViewRule(Method):
    citation = "Shanmugam et al., ICCV 2021"
    episodic = True

    policy: Literal["standard", "expanded"] = "standard"
    magnitudes: int = 10  # of each operation in the expanded policy

    def view_set(self) -> dict[str, View]:
        return standard_views() if self.policy == "standard" else expanded_views(self.magnitudes)

    def source_pass(self, checkpoint: Checkpoint, photos: Photos, cache: Path) -> SharedPass:
        return view_pass(checkpoint.load(), photos, self.view_set())

    def combine(self, logits: Tensor, prepared: dict[str, Tensor]) -> Tensor:
        """(photos, views, classes) to (photos, classes)."""
        raise NotImplementedError(f"{type(self).__name__} must define `combine`")

    def predict(self, state: State, photos: Photos) -> Tensor:
        batches = list(photos.batches(1000)) or [photos]
        return torch.cat([self.combine(state.shared.of(batch).logits, state.prepared) for batch in batches]).softmax(1)

    def cost(self) -> float:
        return len(self.view_set()) / 4


@dataclass(frozen=True)
class OriginalView(ViewRule):
    name = "views-original"

    def combine(self, logits: Tensor, prepared: dict[str, Tensor]) -> Tensor:
        return logits[:, 0]


@dataclass(frozen=True)
class MeanOfViews(ViewRule):
    name = "views-mean"

    def combine(self, logits: Tensor, prepared: dict[str, Tensor]) -> Tensor:
        return logits.mean(1)


@dataclass(frozen=True)
class MaxOfViews(ViewRule):
    name = "views-max"

    def combine(self, logits: Tensor, prepared: dict[str, Tensor]) -> Tensor:
        return logits[torch.arange(len(logits)), logits.amax(2).argmax(1)]


@dataclass(frozen=True)
class FittedRule(ViewRule):
    label_share: float = 1.0  # of the photos set aside for fitting

    def fit(self, logits: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define `fit`")

    def prepare(self, model: Network, source: SourceData) -> dict[str, Tensor]:
        fitting, _ = self.labelled_logits(model, source)
        return {"weights": self.fit(*fitting), "labels_used": torch.tensor(len(fitting[1]))}

    def labelled_logits(self, model: Network, source: SourceData) -> tuple[tuple[Tensor, Tensor], ...]:
        """Logits and labels to fit on, and those to choose on."""
        passed, fitted = view_pass(model, source.val.photos, self.view_set()), to_fit(source.val)
        rows = np.flatnonzero(fitted)
        rows = rows[torch.randperm(len(rows))[: max(1, round(self.label_share * len(rows)))].numpy()]
        return tuple(
            (passed.of(part.photos).logits, part.targets().cpu()) for part in (source.val[rows], source.val[~fitted])
        )

    def combine(self, logits: Tensor, prepared: dict[str, Tensor]) -> Tensor:
        return weighted(logits, prepared["weights"])


@dataclass(frozen=True)
class GreedyViews(FittedRule):
    name = "views-gps"
    citation = "Molchanov et al., UAI 2020"

    views: int = 3

    def fit(self, logits: Tensor, labels: Tensor) -> Tensor:
        chosen = torch.tensor(greedy_order(logits, labels, self.views))
        return torch.zeros(logits.shape[1], 1).index_fill(0, chosen, 1 / len(chosen))


@dataclass(frozen=True)
class AugTTA(FittedRule):
    name = "views-aug"

    def fit(self, logits: Tensor, labels: Tensor) -> Tensor:
        return fit_weights(logits, labels, per_class=False, epochs=20)


@dataclass(frozen=True)
class ClassTTA(FittedRule):
    name = "views-class"

    def fit(self, logits: Tensor, labels: Tensor) -> Tensor:
        return fit_weights(logits, labels, per_class=True, epochs=30)


@dataclass(frozen=True)
class LearnedViews(FittedRule):
    """ClassTTA if it is strictly more accurate on held-out labels, and otherwise AugTTA."""

    name = "views-learned"

    def prepare(self, model: Network, source: SourceData) -> dict[str, Tensor]:
        fitting, (logits, labels) = self.labelled_logits(model, source)
        candidates = [rule.fit(*fitting) for rule in (AugTTA(), ClassTTA())]
        best = max(candidates, key=lambda weights: int((weighted(logits, weights).argmax(1) == labels).sum()))
        return {"weights": best, "labels_used": torch.tensor(len(fitting[1]) + len(labels))}


RULES = (OriginalView, MaxOfViews, MeanOfViews, GreedyViews, AugTTA, ClassTTA, LearnedViews)
