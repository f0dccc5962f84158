"""A linear classifier on a frozen encoder's mean-pooled maps: `camera-aware` without the camera."""

from dataclasses import dataclass

import torch
from safetensors.torch import load_file
from torch import Tensor

from ttt_utils.data.dataset import SourceData
from ttt_utils.data.photos import Photos
from ttt_utils.methods.base import Method, State
from ttt_utils.methods.discriminant import SHRINKAGE, discriminate, fit_discriminant
from ttt_utils.methods.training_features import training_features
from ttt_utils.models.inference import frozen
from ttt_utils.models.network import Network
from ttt_utils.models.stages import encode


@dataclass(frozen=True)
class LinearProbe(Method):
    name = "linear-probe"
    needs = "pretrained"
    episodic = True

    flips: bool = False
    shrinkage: float = SHRINKAGE

    def prepare(self, model: Network, source: SourceData) -> dict[str, Tensor]:
        cameras = training_features(model, source.train, _features, self.flips)
        batches = ((load_file(file)["plain"], labels) for file, labels in cameras)
        return {"plain": fit_discriminant(batches, len(model.spec.classes), self.shrinkage)}

    def predict(self, state: State, photos: Photos) -> Tensor:
        model, head = frozen(state.model), state.prepared["plain"]
        logits = [discriminate(_features(model, batch, self.flips)["plain"], head) for batch in photos.batches(64)]
        return torch.cat([head[:0], *logits]).softmax(1)


def _features(model: Network, photos: Photos, flips: bool) -> dict[str, Tensor]:
    return {"plain": torch.cat([encode(model, batch.load(), flips).pooled().cpu() for batch in photos.batches(64)])}
