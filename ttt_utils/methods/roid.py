"""ROID: learn from certain photos that differ from the recent answers, stay near the source, and use the batch's prior.

Deviations: the view is CoTTA's, whose faint blur and noise and repeated edges the authors leave out. It is taken of
the whole batch, since the few photos kept from a small one give poor statistics. The loss is averaged over the photos
that the batch has, and a batch of one has weight 1. The prior multiplies the logits, as in the authors' code, but
they are centred first, since a zero-shot model's share a large offset, and its largest factor is 1, which keeps
the confidences.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from ttt_utils.data.photos import Photos
from ttt_utils.errors import Amount, Share
from ttt_utils.methods.base import Log, State, entropy
from ttt_utils.methods.cotta import teacher_view
from ttt_utils.methods.tent import SgdTent, batch_logits
from ttt_utils.models.model import ABSENT
from ttt_utils.models.objectives import descend


@dataclass(frozen=True)
class Roid(SgdTent):
    name = "roid"
    citation = "Marsden et al., WACV 2024"
    grid = {"lr": (2.5e-5, 2.5e-4, 2.5e-3, 2.5e-2)}

    lr: Amount = 2.5e-4
    pull: Share = 0.01  # of the way back to the source, after each step
    correct_prior: bool = True

    def optimiser(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.SGD(parameters, self.lr, momentum=0.9, nesterov=True)

    def start(self, state: State) -> None:
        state.model.require_colours(self.name)
        super().start(state)

    def step(self, state: State, batch: Photos) -> tuple[Tensor, Log]:
        memory = state.memory
        images = batch.load()
        logits = batch_logits(state.model, images)
        average = logits.detach().softmax(1).mean(0)
        typical = memory.get("typical", torch.full_like(average, 1 / len(average)))
        memory["typical"] = typical.lerp(average, 0.1)
        consistency = symmetric_cross_entropy(logits, batch_logits(state.model, teacher_view(images)))
        loss = (photo_weights(logits.detach(), typical) * (soft_likelihood_ratio(logits) + consistency)).mean()
        descend(memory["optimiser"], loss)
        parameters = self.parameters(state.model)
        vector_to_parameters(parameters_to_vector(parameters).detach().lerp(memory["source"], self.pull), parameters)
        return self.corrected(logits.detach()).softmax(1), {"loss": loss}

    def answer(self, state: State, batch: Photos) -> Tensor:
        return self.corrected(batch_logits(state.model, batch.load())).softmax(1)

    def corrected(self, logits: Tensor) -> Tensor:
        """By the batch's mean answer, smoothed more where the batch is small or its classes are even."""
        if not self.correct_prior:
            return logits
        prior = logits.softmax(1).mean(0)
        smoothed = prior + 1 / (min(logits.shape) * prior.max())
        centre = logits.where(logits > ABSENT / 2, torch.nan).nanmean(1, keepdim=True)
        return (logits - centre) * smoothed / smoothed.max()


def photo_weights(logits: Tensor, typical: Tensor) -> Tensor:
    """exp(diversity x certainty / temperature), at a temperature of 1/3; 0 under the batch's mean diversity."""
    diversity = unit_range(-F.cosine_similarity(logits.softmax(1), typical[None]))
    certainty = unit_range(-entropy(logits))
    return (3 * diversity * certainty).exp() * (diversity >= diversity.mean())


def unit_range(values: Tensor) -> Tensor:
    above = values - values.min()
    return above / above.max().clamp(min=1e-12)


def soft_likelihood_ratio(logits: Tensor) -> Tensor:
    """Per photo. Unlike the entropy's, its gradient does not fade as confidence grows, until the cut at 0.99."""
    probabilities = logits.softmax(1).clamp(max=0.99)
    return -(probabilities * (probabilities / (1 - probabilities) + 1e-5).log()).sum(1)


def symmetric_cross_entropy(one: Tensor, other: Tensor) -> Tensor:
    """Per photo, from logits. Both sides learn."""
    return -(one.softmax(1) * other.log_softmax(1) + other.softmax(1) * one.log_softmax(1)).sum(1) / 2
