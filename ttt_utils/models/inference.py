"""The fast path for a model that is not learning."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from timm.models import ResNet
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ttt_utils.data.photos import Photos, even_batches
from ttt_utils.device import device, precision
from ttt_utils.models.backbone import Float32Stem
from ttt_utils.models.network import Network
from ttt_utils.progress import progress

NEAR_TIE = 0.05  # between the two best logits; bfloat16 moves that gap by about 0.03


class Outputs(NamedTuple):
    features: Tensor
    logits: Tensor


def frozen(model: Network, dtype: torch.dtype | None = None) -> Network:
    """For prediction while `model` stays as it is, with each BatchNorm folded into the convolution before it."""
    shared = {id(parameter): nn.Parameter(parameter.detach(), False) for parameter in model.parameters()}
    model = copy.deepcopy(model, shared).eval()
    if isinstance(model.encoder, ResNet):  # where layers run in the order that they are declared
        for block in list(model.encoder.modules()):
            for (_, conv), (name, norm) in itertools.pairwise(list(block.named_children())):
                if type(conv) in (nn.Conv2d, Float32Stem) and type(norm) is nn.BatchNorm2d:
                    learnt: Any = (
                        conv.weight,
                        conv.bias,
                        norm.running_mean,
                        norm.running_var,
                        norm.eps,
                        norm.weight,
                        norm.bias,
                    )
                    conv.weight, conv.bias = fuse_conv_bn_weights(*learnt)
                    conv.to((dtype or precision()) if type(conv) is nn.Conv2d else torch.float32)
                    setattr(block, name, nn.Identity())
    return model


def frozen_batch_size(size: Sequence[int]) -> int:
    """A CPU is fastest while a layer's activations stay in its cache; a GPU wants to be full."""
    height, width = size
    return max(1, (8 if device().type == "cpu" else 256) * 224**2 // (height * width))


@torch.no_grad()
def infer(model: Network, photos: Photos) -> Outputs:
    """Features and logits under the model's stored statistics, on the CPU. The model is left as it was."""
    fast, size = frozen(model), frozen_batch_size(photos.size)
    features = torch.empty(len(photos), model.classifier.in_features, device=device())
    for rows in progress(even_batches(len(photos), size), "Predicting"):
        features[rows[0] : rows[-1] + 1] = fast.features(photos[rows].load())
    if precision() != torch.float32 and len(ties := _near_ties(model.classifier(features).cpu())):
        exact = frozen(model, torch.float32)
        for rows in (ties[batch] for batch in even_batches(len(ties), size)):
            features[rows] = exact.encoder(exact.standardised(photos[rows].load()))
    return Outputs(features.cpu(), model.classifier(features).cpu())


def _near_ties(logits: Tensor) -> np.ndarray:
    gaps = -logits.topk(min(2, logits.shape[1])).values.diff().sum(1)
    return np.flatnonzero((gaps > 0) & (gaps < NEAR_TIE))  # a blank classifier ties in any precision
