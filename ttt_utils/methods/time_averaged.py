"""Any method, with `camera-aware`'s averaging over time on top: the control for how much of its gain that is."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from ttt_utils.data.dataset import SourceData
from ttt_utils.data.photos import Photos
from ttt_utils.methods.base import Log, Method, State
from ttt_utils.methods.source import Source
from ttt_utils.methods.timeline import SECONDS, by_camera, empty_class, time_average
from ttt_utils.models.checkpoint import Checkpoint
from ttt_utils.models.network import Network
from ttt_utils.models.shared_pass import SharedPass


@dataclass(frozen=True)
class TimeAveraged(Method):
    name = "time-averaged"
    prepared_with = ("inner",)

    inner: Method = field(default_factory=Source)
    seconds: float = SECONDS

    @property
    def needs(self) -> str:  # type: ignore[override]
        return self.inner.needs

    def source_pass(self, checkpoint: Checkpoint, photos: Photos, cache: Path) -> SharedPass:
        return self.inner.source_pass(checkpoint, photos, cache)

    def prepare(self, model: Network, source: SourceData) -> dict[str, Tensor]:
        return self.inner.prepare(model, source)

    def adapt(self, state: State, photos: Photos) -> Iterator[Log]:
        yield from self.inner.adapt(state, photos)
        state.memory["timelines"] = {camera: photos[positions] for camera, positions in by_camera(photos)}

    def predict(self, state: State, photos: Photos) -> Tensor:
        def logits(some: Photos) -> Tensor:
            return self.inner.predict(state, some).cpu().clamp(min=1e-30).log()

        own, empty = logits(photos), empty_class(state.model.spec.classes)
        probabilities = torch.empty_like(own)
        for camera, rows in by_camera(photos):
            seen = state.memory.get("timelines", {}).get(camera, photos[:0])
            probabilities[rows] = time_average(photos[rows], own[rows], seen, logits(seen), self.seconds, False, empty)
        return probabilities
