"""SAR: TENT on reliable photos with a sharpness-aware step, and a reset when the model collapses.

Deviations: it runs on BatchNorm models too, where its authors prefer GroupNorm or LayerNorm. In any network but a
ResNet the top quarter of the norm layers stays frozen, which is the authors' choice in a ViT-B.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from ttt_utils.data.photos import Photos
from ttt_utils.errors import Amount
from ttt_utils.methods.base import Log, State, entropy, reliable_below
from ttt_utils.methods.tent import SgdTent, batch_logits, without_top_quarter
from ttt_utils.models.model import Model


@dataclass(frozen=True)
class Sar(SgdTent):
    name = "sar"
    citation = "Niu et al., ICLR 2023"
    grid = {"lr": (2.5e-5, 2.5e-4, 2.5e-3, 2.5e-2)}

    lr: Amount = 2.5e-4
    radius: Amount = 0.05
    reset_below: Amount = 0.2

    def parameters(self, model: Model) -> list[nn.Parameter]:
        parameters = super().parameters(model)
        last_stage = {weight for name, weight in model.encoder.named_parameters() if "layer4" in name.split(".")}
        if not last_stage:
            return without_top_quarter(parameters)
        return [parameter for parameter in parameters if parameter not in last_stage]

    def step(self, state: State, batch: Photos) -> tuple[Tensor, Log]:
        memory = state.memory
        parameters = self.parameters(state.model)
        images = batch.load()
        logits = batch_logits(state.model, images)
        entropies = entropy(logits)
        limit = reliable_below(logits)
        kept = entropies < limit
        if not kept.any():
            return logits.softmax(1), {"kept": 0.0}

        # The gradient is taken a little way uphill, and applied here.
        here = parameters_to_vector(parameters).detach()
        uphill = parameters_to_vector(torch.autograd.grad(entropies[kept].mean(), parameters, materialize_grads=True))
        vector_to_parameters(here + self.radius * uphill / (uphill.norm() + 1e-12), parameters)
        entropies = entropy(batch_logits(state.model, images))
        kept &= entropies < limit
        loss = entropies[kept].mean()
        memory["optimiser"].zero_grad()
        loss.backward()
        vector_to_parameters(here, parameters)
        if not kept.any():
            return logits.softmax(1), {"kept": 0.0}
        memory["optimiser"].step()

        memory["recent_loss"] = 0.9 * memory.get("recent_loss", loss.item()) + 0.1 * loss.item()
        if collapsed := memory["recent_loss"] < self.reset_below:
            vector_to_parameters(memory["source"].clone(), parameters)
            memory["optimiser"] = self.optimiser(parameters)
            del memory["recent_loss"]
        return logits.softmax(1), {"loss": loss, "kept": kept.float().mean(), "reset": float(collapsed)}
