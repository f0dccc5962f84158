"""Camera-aware: what differs from a camera's other photos is the animal, and photos close in time show the same one.

The network does not change. A photo in which nothing is novel gets the plain answer: that of the model's own
classifier or, where that is blank, of the linear probe.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from ttt_utils.data.dataset import SourceData
from ttt_utils.data.photos import Photos
from ttt_utils.methods.base import Log, Method, State
from ttt_utils.methods.discriminant import SHRINKAGE, discriminate, fit_discriminant
from ttt_utils.methods.novelty import Description, Look, describe
from ttt_utils.methods.timeline import SECONDS, by_camera, empty_class, places, time_average
from ttt_utils.methods.training_features import training_features
from ttt_utils.models.inference import frozen
from ttt_utils.models.network import ABSENT, Network


@dataclass(frozen=True)
class CameraAware(Method):
    name = "camera-aware"
    citation = "This study, after Beery et al., CVPR 2020"
    needs = "pretrained"
    grid = {"weight": (0.0, 0.25, 0.5, 1.0)}
    prepared_with = ("references", "focus", "zoom", "flips", "shrinkage", "doubt")

    weight: float = 1.0  # of its logits against the plain ones, which may be better on a fine-tuned model
    references: int = 8  # the most alike of the photos near in time
    focus: bool = True  # pool the maps where they are novel
    zoom: float = 0.3  # the window's share of each side; 0 for no second look
    seconds: float = SECONDS  # of the averaging over time; 0 for none
    causal: bool = False  # use earlier photos only
    flips: bool = False
    shrinkage: float = SHRINKAGE
    doubt: float = 0.02  # a photo with less novelty than all but this share of the training animals falls back

    def prepare(self, model: Network, source: SourceData) -> dict[str, Tensor]:
        stored = training_features(model, source.train, _described, replace(self.look, causal=False))

        def cameras() -> Iterator[tuple[Description, Tensor]]:
            return ((Description(**load_file(file)), labels) for file, labels in stored)

        classes, empty = model.spec.classes, empty_class(model.spec.classes)
        peaks = torch.cat([of.peak[(of.peak > 0) & (labels != empty)] for of, labels in cameras()])
        plain = fit_discriminant(((of.plain, labels) for of, labels in cameras()), len(classes), self.shrinkage)
        if not len(peaks):
            return {"plain": plain}
        with_scene = ((self._features(of), labels) for of, labels in cameras() if len(labels) > 1)
        aware = fit_discriminant(with_scene, len(classes), self.shrinkage)
        return {"plain": plain, "aware": aware, "least_novelty": peaks.quantile(self.doubt) * (self.doubt > 0)}

    def adapt(self, state: State, photos: Photos) -> Iterator[Log]:
        model = frozen(state.model)
        for camera, rows in by_camera(photos):
            logits, fell_back = self._logits(state, model, photos[rows], photos[rows])
            state.memory[camera] = photos[rows], logits
            yield {"fell_back": fell_back}

    def predict(self, state: State, photos: Photos) -> Tensor:
        classes = state.model.spec.classes
        probabilities, model = torch.empty(len(photos), len(classes)), cache(partial(frozen, state.model))
        for camera, rows in by_camera(photos):
            seen, seen_logits = state.memory.get(camera, (photos[:0], probabilities[:0]))
            place, own = places(photos[rows], seen)
            logits = torch.empty(len(rows), len(classes))
            logits[own] = seen_logits[place[own]]
            if not own.all():
                logits[~own] = self._logits(state, model(), photos[rows[~own]], seen)[0]
            probabilities[rows] = time_average(
                photos[rows], logits, seen, seen_logits, self.seconds, self.causal, empty_class(classes)
            )
        return probabilities

    def cost(self) -> float:
        return (1 + bool(self.zoom)) * (1 + self.flips) / 3

    @property
    def look(self) -> Look:
        return Look(self.references, self.zoom, self.flips, self.causal)

    def _features(self, description: Description) -> Tensor:
        return torch.cat([description.focused if self.focus else description.plain, description.zoomed], 1)

    def _logits(self, state: State, model: Network, photos: Photos, seen: Photos) -> tuple[Tensor, float]:
        """And the share of the photos that fell back."""
        heads, logits = state.prepared, torch.empty(len(photos), len(model.spec.classes))
        own_weights, own_bias = (parameter.cpu() for parameter in model.classifier.parameters())
        novel = torch.zeros(len(photos), dtype=torch.bool)
        for rows, description in describe(model, photos, seen, self.look):
            own = F.linear(description.plain[:, : own_weights.shape[1]], own_weights, own_bias)
            logits[rows] = own if own_weights.any() else discriminate(description.plain, heads["plain"])
            if "aware" in heads:
                novel[rows] = description.peak > heads["least_novelty"]
                aware = logits[rows].lerp(discriminate(self._features(description), heads["aware"]), self.weight)
                # A class seen only at one-photo cameras is known to the plain classifier alone.
                logits[rows] = torch.where(novel[rows, None] & (heads["aware"][-1] > ABSENT), aware, logits[rows])
        return logits, 1 - novel.float().mean().item()


def _described(model: Network, photos: Photos, look: Look) -> dict[str, Tensor]:
    """Of one camera's photos, which are in time order, against each other."""
    batches = [description for _, description in describe(model, photos, photos, look)]
    return dict(zip(Description._fields, map(torch.cat, zip(*batches, strict=True)), strict=True))
