"""Camera-aware: what differs from a camera's other photos is the animal, and photos close in time show the same one.

The network does not change. A zero-shot model reads the window by the species' names, and learns from all the
cameras together. Any other model gets a classifier for the window from its training photos; where nothing is novel it
gives the plain answer of its own classifier or, if that is blank, of the linear probe.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, cast

import numpy as np
import pandas as pd
import torch
from annotated_types import Ge
from torch import Tensor
from torch.nn import functional as F

from ttt_utils.cache import cached
from ttt_utils.data.dataset import SourceData
from ttt_utils.data.photos import Photos, kind_of
from ttt_utils.errors import Amount, Share, Whole
from ttt_utils.fingerprint import Keyed, fingerprint
from ttt_utils.methods.base import Log, Method, State
from ttt_utils.methods.discriminant import discriminate, fit_discriminant
from ttt_utils.methods.glimpses import Glimpses, glimpse
from ttt_utils.methods.novelty import Description, Look, describe, fitted_boxes, gathered
from ttt_utils.methods.self_training import NO_LABEL, Evidence, evidence_of, learn
from ttt_utils.methods.timing import neighbours, time_average
from ttt_utils.models.inference import SharedPass, frozen
from ttt_utils.models.model import ABSENT, Model
from ttt_utils.models.towers import ZeroShot
from ttt_utils.progress import progress

SURE = 12.0  # logits, by which a person's label leads


@dataclass(frozen=True)
class CameraAware(Method):
    name = "camera-aware"
    citation = "This study, after Beery et al., CVPR 2020"
    needs = "pretrained"
    grid = {"weight": (0.0, 0.25, 0.5, 1.0)}

    weight: Share = 1.0  # of its logits against the plain ones, which may be better on a fine-tuned model
    references: Whole = 8  # the most alike of the photos near in time
    focus: bool = True  # pool the maps where they are novel
    zoom: Share = 0.3  # a fixed window's share of each side; 0 for no window
    seconds: Amount = 120.0  # of the averaging over time; 0 for none
    causal: bool = False  # use earlier photos only
    flips: bool = False
    shrinkage: Annotated[Share, Ge(0.001)] = 0.7  # of the covariance of standardised features, toward the identity
    doubt: Share = 0.02  # a photo with less novelty than all but this share of the training animals falls back
    window: Literal["fitted", "fixed"] = "fitted"  # to the animal and from the original file, or from the thumbnail
    rounds: Whole = 5  # of a zero-shot model's self-training
    quick: bool = True  # a zero-shot model sees only windows, and only one of a burst's like frames

    def prepare(self, model: Model, source: SourceData) -> dict[str, Tensor]:
        look = Look(self.references, self.zoom, self.flips, fitted=self.window == "fitted")
        if isinstance(model, ZeroShot):
            if not len(source.train):
                return {}
            state = State(model, shared=SharedPass(model.checkpoint or model, source.train.photos))
            taught, _ = _evidence(state, source.train.photos, source.train.photos, look, self.quick)
            return taught._replace(labels=source.train.targets().cpu())._asdict()
        encoder = Keyed(frozen(model), fingerprint(model))
        cameras = []
        for _, rows in progress(list(source.train.photos.by_camera()), self.name):
            camera = source.train[rows]
            description = Description(*_described(camera.photos.cache, encoder, camera.photos, look))
            cameras.append((description, camera.targets().cpu()))

        classes = model.spec.classes
        without_scene = ((description.plain, labels) for description, labels in cameras)
        prepared = {"plain": fit_discriminant(without_scene, len(classes), self.shrinkage)}
        is_empty = torch.tensor([kind_of(name) == "empty" for name in classes])
        peaks = torch.cat([seen.peak[(seen.peak > 0) & ~is_empty[labels]] for seen, labels in cameras])
        if len(peaks):
            with_scene = ((self._features(description), labels) for description, labels in cameras if len(labels) > 1)
            prepared["aware"] = fit_discriminant(with_scene, len(classes), self.shrinkage)
            prepared["least_novelty"] = peaks.quantile(self.doubt) * (self.doubt > 0)
        return prepared

    def adapt(self, state: State, photos: Photos) -> Iterator[Log]:
        if not len(photos):
            return
        if isinstance(state.model, ZeroShot):
            self._self_train(state, photos)
        else:
            state.memory["answers"] = self._answers(state, photos, photos)
        state.memory["seen"] = photos
        yield {}

    def predict(self, state: State, photos: Photos) -> Tensor:
        asked, seen = self.details(state, photos), state.memory.get("seen", photos[:0])
        known = state.memory.get("answers", {name: part[:0] for name, part in asked.items()})
        clarity = (asked["clarity"], known["clarity"]) if "clarity" in asked else None
        classes = state.model.spec.classes
        return time_average(photos, asked["logits"], seen, known["logits"], self.seconds, self.causal, classes, clarity)

    def details(self, state: State, photos: Photos) -> dict[str, Tensor]:
        """Each photo's own `logits` and its `box`; from a zero-shot model, also its `clarity`."""
        if "seen" not in state.memory:
            return self._answers(state, photos, photos[:0])
        seen = state.memory["seen"]
        answers = state.memory["answers"]
        place = pd.Index(seen.ids).get_indexer(pd.Index(photos.ids))
        if unseen := photos[place < 0]:
            new = self._answers(state, unseen, seen)
            answers = {name: torch.cat([answers[name], new[name]]) for name in new}
            place[place < 0] = len(seen) + np.arange(len(unseen))
        return {name: answers[name][place] for name in answers}

    @property
    def look(self) -> Look:
        return Look(self.references, self.zoom, self.flips, self.causal, self.window == "fitted")

    def _self_train(self, state: State, photos: Photos) -> None:
        evidence, glimpses = _evidence(state, photos, photos, self.look, self.quick)
        near = neighbours(photos, photos, self.seconds, False)
        lessons = evidence
        if "labels" in state.prepared:
            lessons = Evidence(*(torch.cat([part, state.prepared[name]]) for name, part in evidence._asdict().items()))
            near = near.padded(len(state.prepared["labels"]))
        state.memory["learnt"] = learn(lessons, near, state.model.spec.classes, 0 if self.causal else self.rounds)
        state.memory["answers"] = _read(state, evidence, glimpses)

    def _answers(self, state: State, photos: Photos, seen: Photos) -> dict[str, Tensor]:
        if isinstance(state.model, ZeroShot):
            return _read(state, *_evidence(state, photos, seen, self.look, self.quick))
        model, timelines = frozen(state.model), {camera: seen[rows] for camera, rows in seen.by_camera()}
        logits = torch.empty(len(photos), len(model.spec.classes))
        boxes = torch.empty(len(photos), 4)
        for camera, rows in photos.by_camera():
            for batch, description in describe(model, photos[rows], timelines.get(camera, seen[:0]), self.look):
                logits[rows[batch]] = self._classify(state, description)
                boxes[rows[batch]] = torch.tensor(fitted_boxes(description.novelty, photos[rows[batch]])).float()
        return {"logits": logits, "box": boxes}

    def _classify(self, state: State, description: Description) -> Tensor:
        prepared = state.prepared
        weights, bias = (parameter.detach().cpu() for parameter in state.model.classifier.parameters())
        if weights.any():
            plain = F.linear(description.plain[:, : weights.shape[1]], weights, bias)
        else:
            plain = discriminate(description.plain, prepared["plain"])
        if "aware" not in prepared:
            return plain
        aware = plain.lerp(discriminate(self._features(description), prepared["aware"]), self.weight)
        novel = description.peak > prepared["least_novelty"]
        known = prepared["aware"][-1] > ABSENT  # false for a class seen only at one-photo cameras
        return torch.where(novel[:, None] & known, aware, plain)

    def _features(self, description: Description) -> Tensor:
        return torch.cat([description.focused if self.focus else description.plain, description.zoomed], 1)


# The plain answer alone: what a backbone with a blank classifier is compared with.
LINEAR_PROBE = CameraAware(weight=0.0, references=0, zoom=0.0, seconds=0.0)


@cached("features", heavy=True)
def _described(encoder: Keyed, photos: Photos, look: Look) -> list[Tensor]:
    """Of one camera's photos, which are in time order, against each other."""
    return gathered(describe(encoder.value, photos, photos, look))


def _evidence(state: State, photos: Photos, seen: Photos, look: Look, quick: bool) -> tuple[Evidence, Glimpses]:
    """Of a zero-shot model. `prepared["verified"]` holds pairs of a photo's id and a person's label."""
    model, whole = cast(ZeroShot, state.model), None if quick else state.shared.of(photos).features
    glimpses = glimpse(model, state.shared.encoder.identity, photos, seen, look, quick)
    verified = dict(state.prepared.get("verified", torch.empty(0, 2)).tolist())
    labels = torch.tensor([verified.get(photo, NO_LABEL) for photo in photos.ids.tolist()], dtype=torch.long)
    bursts = pd.MultiIndex.from_arrays([photos.camera, photos.sequence]).factorize()[0]
    return evidence_of(model, whole, glimpses, photos.ids if look.causal else bursts, labels), glimpses


def _read(state: State, evidence: Evidence, glimpses: Glimpses) -> dict[str, Tensor]:
    learnt = state.memory.get("learnt")
    logits = learnt.logits(evidence) if learnt else evidence.logits
    known = evidence.labels != NO_LABEL
    logits[known] = SURE * F.one_hot(evidence.labels[known], logits.shape[1])
    return {"logits": logits, "box": glimpses.boxes, "clarity": evidence.clarity.masked_fill(known, 1)}
