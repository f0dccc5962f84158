"""A frozen encoder's feature maps at three depths."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ttt_utils.device import autocast
from ttt_utils.errors import StudyError
from ttt_utils.models.inference import frozen_batch_size
from ttt_utils.models.network import Network

DEPTHS = (0.5, 0.75, 1.0)  # of a ResNet: its last three stages


class Stages(NamedTuple):
    output: Tensor  # the encoder's own
    maps: list[Tensor]

    def of(self, rows: np.ndarray) -> "Stages":
        return Stages(self.output[rows], [level[rows] for level in self.maps])

    def pooled(self, weights: Tensor | None = None) -> Tensor:
        """The output, joined with each map's mean under `weights` of (photos, rows, columns), at any resolution."""
        parts = [self.output.float()]
        for level in self.maps:
            cells = level.flatten(2).float()
            if weights is None:
                parts.append(cells.mean(2))
            else:
                share = F.interpolate(weights.cpu()[:, None], level.shape[2:], mode="area").flatten(1).to(cells.device)
                parts.append((cells @ (share / share.sum(1, keepdim=True))[..., None])[..., 0])
        return torch.cat(parts, 1)


@torch.no_grad()
def encode(model: Network, images: Tensor, flips: bool = False) -> Stages:
    """With `flips`, the mean over each photo and its mirror image."""
    if flips:
        one, other = encode(model, images), encode(model, images.flip(3))
        maps = [(level + mirrored.flip(3)) / 2 for level, mirrored in zip(one.maps, other.maps, strict=True)]
        return Stages((one.output + other.output) / 2, maps)
    encoder, parts = model.encoder, []
    if not hasattr(encoder, "forward_intermediates"):
        raise StudyError(f"timm gives no feature maps for {model.spec.architecture.backbone}. Choose another backbone.")
    levels = sorted({int(depth * (len(encoder.feature_info) - 1)) for depth in DEPTHS})
    for batch in images.split(frozen_batch_size(images.shape[2:])):
        with autocast(images.device):
            inputs = model.standardised(batch).contiguous(memory_format=torch.channels_last)
            last, maps = encoder.forward_intermediates(inputs, levels, norm=True)
            parts.append([encoder.forward_head(last, pre_logits=True), *maps])
    output, *maps = (torch.cat(level) for level in zip(*parts, strict=True))
    return Stages(output, maps)
