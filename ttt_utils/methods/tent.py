"""TENT: lower the entropy of each batch's predictions by moving only the norm layers' scales and shifts.

Deviations: dropout stays off; GroupNorm and LayerNorm are adapted as well as BatchNorm.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from ttt_utils.data.photos import Photos
from ttt_utils.errors import Amount
from ttt_utils.methods.base import Log, OnlineMethod, State, entropy
from ttt_utils.models.model import Model
from ttt_utils.models.norm import batch_statistics, scales_and_shifts, train_only
from ttt_utils.models.objectives import descend


def batch_logits(model: Model, images: Tensor) -> Tensor:
    with batch_statistics(model, len(images)):
        return model(images)


def without_top_quarter(parameters: list[nn.Parameter]) -> list[nn.Parameter]:
    layers = len(parameters) // 2  # each has a scale and a shift
    return parameters[: 2 * max(1, 3 * layers // 4)]


@dataclass(frozen=True)
class Tent(OnlineMethod):
    name = "tent"
    citation = "Wang et al., ICLR 2021"
    grid = {"lr": (1e-5, 1e-4, 1e-3, 1e-2)}

    lr: Amount = 1e-3

    def parameters(self, model: Model) -> list[nn.Parameter]:
        return scales_and_shifts(model.encoder)

    def optimiser(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.Adam(parameters, self.lr)

    def start(self, state: State) -> None:
        state.memory["optimiser"] = self.optimiser(train_only(state.model, self.parameters(state.model)))

    def step(self, state: State, batch: Photos) -> tuple[Tensor, Log]:
        logits = batch_logits(state.model, batch.load())
        loss = entropy(logits).mean()
        descend(state.memory["optimiser"], loss)
        return logits.softmax(1), {"loss": loss}  # from before the update

    def answer(self, state: State, batch: Photos) -> Tensor:
        return batch_logits(state.model, batch.load()).softmax(1)


@dataclass(frozen=True)
class SgdTent(Tent):
    """What TENT's successors build on: SGD with momentum, and the source's weights to return to."""

    def optimiser(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.SGD(parameters, self.lr, momentum=0.9)

    def start(self, state: State) -> None:
        # Not through `super`, which would put TENT's own `step` into every successor's cache key.
        parameters = train_only(state.model, self.parameters(state.model))
        state.memory["optimiser"] = self.optimiser(parameters)
        state.memory["source"] = parameters_to_vector(parameters).detach()
