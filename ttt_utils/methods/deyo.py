"""DeYO: TENT on confident photos whose answer rests on shape, as shown by its fall when their patches are shuffled.

Deviations: the whole batch is shuffled, not only its confident photos, since a few give poor statistics. Patches
have the photo's aspect ratio. The last quarter of the norm layers stays frozen in any network: that is the authors'
choice in a ResNet-18 or a ViT-B, and four layers more in a ResNet-50. The learning rate is not scaled by batch size.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ttt_utils.data.photos import Photos
from ttt_utils.device import to_device
from ttt_utils.errors import Amount, Count, Share, StudyError
from ttt_utils.methods.base import Log, State, entropy, reliable_below
from ttt_utils.methods.tent import SgdTent, batch_logits, without_top_quarter
from ttt_utils.models.model import Model
from ttt_utils.models.objectives import descend


@dataclass(frozen=True)
class Deyo(SgdTent):
    name = "deyo"
    citation = "Lee et al., ICLR 2024"
    grid = {"lr": (2.5e-5, 2.5e-4, 2.5e-3, 2.5e-2)}

    lr: Amount = 2.5e-4
    entropy_below: Share = 0.5  # of ln C
    fall_above: Share = 0.2  # of the predicted class's probability: the paper's PLPD
    patches: Count = 4  # along each side

    def parameters(self, model: Model) -> list[nn.Parameter]:
        return without_top_quarter(super().parameters(model))

    def step(self, state: State, batch: Photos) -> tuple[Tensor, Log]:
        images = batch.load()
        logits = batch_logits(state.model, images)
        entropies = entropy(logits)
        with torch.no_grad():
            probabilities = logits.softmax(1)
            shapeless = batch_logits(state.model, shuffle_patches(images, self.patches)).softmax(1)
            falls = (probabilities - shapeless).gather(1, logits.argmax(1, keepdim=True))[:, 0]
            weights = (reliable_below(logits) - entropies).exp() + falls.exp()
        kept = (entropies < self.entropy_below * math.log(logits.shape[1])) & (falls > self.fall_above)
        if not kept.any():
            return probabilities, {"kept": 0.0}
        loss = (kept * weights * entropies).sum() / kept.sum()
        descend(state.memory["optimiser"], loss)
        return probabilities, {"loss": loss, "kept": kept.float().mean()}


def shuffle_patches(images: Tensor, per_side: int) -> Tensor:
    """Each photo in an order of its own. One that does not divide evenly is stretched, and shrunk back."""
    if images.ndim != 4:
        raise StudyError("deyo shuffles patches, so it needs images. Choose another method.")
    size = images.shape[2:]
    patch = tuple(math.ceil(side / per_side) for side in size)
    stretched = tuple(per_side * side for side in patch)
    patches = F.unfold(F.interpolate(images, stretched, mode="bilinear"), patch, stride=patch)
    order = to_device(torch.rand(len(images), 1, per_side**2).argsort())
    shuffled = F.fold(patches.gather(2, order.expand_as(patches)), stretched, patch, stride=patch)
    return F.interpolate(shuffled, size, mode="bilinear").contiguous(memory_format=torch.channels_last)
