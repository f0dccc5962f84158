"""The fast path for a model that is not learning."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from timm.models import ResNet
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ttt_utils.data.photos import Photos
from ttt_utils.device import device, precision
from ttt_utils.models.network import Network
from ttt_utils.progress import progress


class Outputs(NamedTuple):
    features: Tensor
    logits: Tensor


def frozen(model: Network) -> Network:
    """For prediction while `model` stays as it is, with each BatchNorm folded into the convolution before it."""
    shared = {id(parameter): nn.Parameter(parameter.detach(), False) for parameter in model.parameters()}
    model = copy.deepcopy(model, shared).eval()
    if isinstance(model.encoder, ResNet):  # where layers run in the order that they are declared
        for block in list(model.encoder.modules()):
            for (_, conv), (name, norm) in itertools.pairwise(list(block.named_children())):
                if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                    learnt: Any = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
                    conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *learnt)
                    conv.to(precision())
                    setattr(block, name, nn.Identity())
    return model


def frozen_batch_size(size: Sequence[int]) -> int:
    """A CPU is fastest while a layer's activations stay in its cache; a GPU wants to be full."""
    height, width = size
    return max(1, (8 if device().type == "cpu" else 256) * 224**2 // (height * width))


@torch.no_grad()
def infer(model: Network, photos: Photos) -> Outputs:
    """Features and logits under the model's stored statistics, on the CPU. The model is left as it was."""
    model = frozen(model)
    features = torch.empty(len(photos), model.classifier.in_features, device=device())
    done = 0
    for batch in progress(list(photos.batches(frozen_batch_size(photos.size))), "Predicting"):
        features[done : done + len(batch)] = model.features(batch.load())
        done += len(batch)
    return Outputs(features.cpu(), model.classifier(features).cpu())
