"""What a method is: a frozen dataclass of settings with `prepare`, `adapt` and `predict`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ttt_utils.data.dataset import SourceData
from ttt_utils.data.photos import Photos
from ttt_utils.errors import STRICT, Count, StudyError
from ttt_utils.models.inference import infer
from ttt_utils.models.model import Model

Log = Mapping[str, Tensor | float]


@dataclass
class State:
    """All that changes while a method adapts to one stream. `torch.save` can store it between steps."""

    model: Model  # the method's own copy, in eval mode
    prepared: dict[str, Tensor] = field(default_factory=dict)
    shared: Any = None  # a `SharedPass`: `shared.of(photos)` gives the unadapted model's features and logits
    memory: dict[str, Any] = field(default_factory=dict)
    answers: dict[int, Tensor] = field(default_factory=dict)  # an online method's, by photo id


@dataclass(frozen=True)
class Method:
    """Draw random numbers from torch's own generator: the evaluator seeds it."""

    name: ClassVar[str]
    citation: ClassVar[str] = ""
    needs: ClassVar[str] = "simclr"  # the training task of its source model
    grid: ClassVar[Mapping[str, tuple[Any, ...]]] = {}  # gentlest first: ties go to the earlier candidate
    episodic: ClassVar[bool] = False  # no photo affects another, so every protocol gives the same answer
    # What the stream loop uses.
    entry_points: ClassVar = ("adapt", "predict", "start", "step", "answer", "batch_size", "details")
    __pydantic_config__ = STRICT

    def prepare(self, model: Model, source: SourceData) -> dict[str, Tensor]:
        """The only part that sees labels. Put the number of held-out ones it read under `labels_used`."""
        return {}

    def adapt(self, state: State, photos: Photos) -> Iterator[Log]:
        """Yield each step's losses after taking it. A `loss` counts as one update, unless `updates` says how many."""
        return iter(())

    def predict(self, state: State, photos: Photos) -> Tensor:
        """One row of probabilities per photo. Changes nothing."""
        return infer(state.model, photos).logits.softmax(1)

    def details(self, state: State, photos: Photos) -> dict[str, Tensor]:
        """What else it knows of each photo, such as the animal's `box`."""
        return {}


@dataclass(frozen=True)
class OnlineMethod(Method):
    """One pass over the stream. Each batch is answered when it arrives, and the answer stands."""

    batch_size: Count = 64

    def start(self, state: State) -> None:
        """Set up `state.memory` before the first batch."""

    def step(self, state: State, batch: Photos) -> tuple[Tensor, Log]:
        """Learn from a batch; return its probabilities and the losses."""
        return self.answer(state, batch), {}

    def answer(self, state: State, batch: Photos) -> Tensor:
        """Probabilities for a batch that the method is not to learn from."""
        raise NotImplementedError(f"{type(self).__name__} must define `answer`")

    def adapt(self, state: State, photos: Photos) -> Iterator[Log]:
        self.start(state)
        for batch in photos.batches(self.batch_size):
            yield take_step(self, state, batch)

    @torch.no_grad()
    def predict(self, state: State, photos: Photos) -> Tensor:
        answers = dict(state.answers)
        for batch in photos[~np.isin(photos.ids, list(answers))].batches(self.batch_size):
            answers.update(zip(batch.ids.tolist(), self.answer(state, batch), strict=True))
        rows = [answers[photo].cpu() for photo in photos.ids.tolist()]
        return torch.stack(rows) if rows else torch.empty(0, len(state.model.spec.classes))


def take_step(method: OnlineMethod, state: State, batch: Photos) -> Log:
    if not isinstance(stepped := method.step(state, batch), tuple):
        raise StudyError(f"{method.name}'s `step` must return (probabilities, {{name: loss}}). Add the losses.")
    probabilities, log = stepped
    state.answers.update(zip(batch.ids.tolist(), probabilities.detach(), strict=True))
    return log


@dataclass(frozen=True)
class Source(Method):
    """No adaptation: the baseline that every other method is paired with."""

    name = "source"
    episodic = True

    def predict(self, state: State, photos: Photos) -> Tensor:
        return state.shared.of(photos).logits.softmax(1)


def entropy(logits: Tensor) -> Tensor:
    """Per photo, in nats."""
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


def reliable_below(logits: Tensor) -> float:
    """E0 = 0.4 ln C, the entropy under which EATA and SAR trust a prediction."""
    return 0.4 * math.log(logits.shape[1])
