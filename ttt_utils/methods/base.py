"""What a method is: a frozen dataclass of settings with `prepare`, `adapt` and `predict`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ttt_utils.data.dataset import SourceData
from ttt_utils.data.photos import Photos
from ttt_utils.device import to_device
from ttt_utils.errors import StudyError
from ttt_utils.models.checkpoint import Checkpoint
from ttt_utils.models.inference import infer
from ttt_utils.models.network import Network
from ttt_utils.models.shared_pass import NO_PASS, SharedPass, shared_pass

Log = Mapping[str, Tensor | float]


@dataclass
class State:
    """All that changes while a method adapts to one stream. `torch.save` can store it between steps."""

    model: Network  # the method's own copy, in eval mode
    prepared: dict[str, Tensor] = field(default_factory=dict)
    shared: SharedPass = NO_PASS  # filled if the method `shares_pass`
    memory: dict[str, Any] = field(default_factory=dict)
    answers: dict[int, Tensor] = field(default_factory=dict)  # an online method's, by photo id


@dataclass(frozen=True)
class Method:
    """Draw random numbers from torch's own generator: the evaluator seeds it."""

    name: ClassVar[str]
    citation: ClassVar[str] = ""
    needs: ClassVar[str] = "simclr"  # the training task of its source model
    grid: ClassVar[Mapping[str, tuple[Any, ...]]] = {}  # gentlest first: ties go to the earlier candidate
    prepared_with: ClassVar[tuple[str, ...] | None] = None  # the settings `prepare` reads; None for all
    shares_pass: ClassVar[bool] = False  # reads only the source model's features and logits
    episodic: ClassVar[bool] = False  # no photo affects another, so every protocol gives the same answer

    def prepare(self, model: Network, source: SourceData) -> dict[str, Tensor]:
        """The only part that sees labels. Put the number of held-out ones it read under `labels_used`."""
        return {}

    def source_pass(self, checkpoint: Checkpoint, photos: Photos, cache: Path) -> SharedPass:
        return shared_pass(checkpoint, photos, cache) if self.shares_pass else NO_PASS

    def adapt(self, state: State, photos: Photos) -> Iterator[Log]:
        """Yield each step's losses after taking it."""
        return iter(())

    def predict(self, state: State, photos: Photos) -> Tensor:
        """One row of probabilities per photo. Changes nothing."""
        return infer(state.model, photos).logits.softmax(1)

    def cost(self) -> float:
        """Work per photo, in training passes, for the estimate that precedes a long run."""
        return 1 / 3


@dataclass(frozen=True)
class OnlineMethod(Method):
    """One pass over the stream. Each batch is answered when it arrives, and the answer stands."""

    batch_size: int = 64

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
            if not isinstance(stepped := self.step(state, batch), tuple):
                raise StudyError(f"{self.name}'s `step` must return (probabilities, {{name: loss}}). Add the losses.")
            probabilities, log = stepped
            state.answers.update(zip(batch.ids.tolist(), probabilities.detach(), strict=True))
            yield log

    @torch.no_grad()
    def predict(self, state: State, photos: Photos) -> Tensor:
        answers = dict(state.answers)
        for batch in photos[~np.isin(photos.ids, list(answers))].batches(self.batch_size):
            answers.update(zip(batch.ids.tolist(), self.answer(state, batch), strict=True))
        rows = [answers[photo].cpu() for photo in photos.ids.tolist()]
        return torch.stack(rows) if rows else torch.empty(0, len(state.model.spec.classes))


def on_device(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: to_device(tensor) for name, tensor in tensors.items()}
