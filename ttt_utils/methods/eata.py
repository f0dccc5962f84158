"""EATA: TENT on reliable, non-redundant photos only, held near the source by Fisher weights.

Deviation: `redundancy` defaults to the CIFAR-10 value; with many classes use ImageNet's 0.05.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector

from ttt_utils.data.dataset import SourceData
from ttt_utils.data.photos import Photos
from ttt_utils.device import to_device
from ttt_utils.errors import Amount, Count
from ttt_utils.methods.base import Log, State, entropy, reliable_below
from ttt_utils.methods.tent import SgdTent, batch_logits
from ttt_utils.models.model import Model
from ttt_utils.models.norm import train_only
from ttt_utils.models.objectives import descend


@dataclass(frozen=True)
class Eata(SgdTent):
    name = "eata"
    citation = "Niu et al., ICML 2022"
    grid = {"lr": (2.5e-5, 2.5e-4, 2.5e-3, 2.5e-2)}

    lr: Amount = 2.5e-4
    redundancy: Amount = 0.4
    fisher_weight: Amount = 2000.0
    fisher_photos: Count = 2000

    def prepare(self, model: Model, source: SourceData) -> dict[str, Tensor]:
        photos = source.train.photos[torch.randperm(len(source.train))[: self.fisher_photos].numpy()]
        parameters = train_only(model, self.parameters(model))
        squares = []
        for batch in photos.batches(self.batch_size):
            logits = batch_logits(model, batch.load())
            gradients = torch.autograd.grad(
                F.cross_entropy(logits, logits.argmax(1)), parameters, materialize_grads=True
            )
            squares.append(parameters_to_vector(gradients).square())
        return {"fisher": torch.stack(squares).mean(0)}

    def start(self, state: State) -> None:
        super().start(state)
        state.memory["fisher"] = to_device(state.prepared["fisher"])

    def step(self, state: State, batch: Photos) -> tuple[Tensor, Log]:
        memory = state.memory
        logits = batch_logits(state.model, batch.load())
        probabilities = logits.detach().softmax(1)
        entropies = entropy(logits)
        limit = reliable_below(logits)
        kept = entropies < limit
        if "typical" in memory:
            kept &= F.cosine_similarity(probabilities, memory["typical"][None]).abs() < self.redundancy
        if not kept.any():
            return probabilities, {"kept": 0.0}
        average = probabilities[kept].mean(0)
        memory["typical"] = 0.9 * memory.get("typical", average) + 0.1 * average
        weighted = (math.exp(limit) * (-entropies[kept].detach()).exp() * entropies[kept]).mean()
        drift = parameters_to_vector(self.parameters(state.model)) - memory["source"]
        loss = weighted + self.fisher_weight * (memory["fisher"] * drift.square()).sum()
        descend(memory["optimiser"], loss)
        return probabilities, {"loss": loss, "kept": kept.float().mean()}
