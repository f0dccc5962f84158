"""How much memory training needs, found on the meta device without allocating any."""

import os

import pandas as pd
import torch
from torch import Tensor, nn

from ttt_utils.models.backbone import Architecture, build_encoder

GIB = 2**30


def activation_bytes(architecture: Architecture, size: int, batch: int) -> pd.Series:
    """The float32 tensors that each layer keeps for the backward pass; one that is shared counts once."""
    with torch.device("meta"):
        encoder, images = build_encoder(architecture, (size, size)).train(), torch.empty(batch, 3, size, size)
    known = {id(tensor.untyped_storage()): tensor for tensor in encoder.state_dict(keep_vars=True).values()}
    kept: dict[str, int] = {}
    for name, layer in encoder.named_modules():
        if not list(layer.children()):
            layer.register_forward_pre_hook(lambda *_, name=name: kept.update({name: 0}))

    def count(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if id(storage) not in known:
            known[id(storage)] = tensor
            kept[next(reversed(kept))] += storage.nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        encoder(images)
    return pd.Series(kept)


def measured_bytes(architecture: Architecture, size: int, batch: int) -> int:
    """What the CPU allocator still holds after a real forward pass: an independent check of the count."""
    encoder: nn.Module = build_encoder(architecture, (size, size)).train()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler logs its every start and stop
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        features = encoder(torch.rand(batch, 3, size, size))
    return sum(event.self_cpu_memory_usage for event in profile.function_events) - features.nbytes


def largest_batch(architecture: Architecture, size: int, gib: float) -> int:
    """An upper bound: activations plus weights, gradients and momentum, with no room for workspace."""
    with torch.device("meta"):
        weights = sum(parameter.nbytes for parameter in build_encoder(architecture, (size, size)).parameters())
    two, three = (int(activation_bytes(architecture, size, batch).sum()) for batch in (2, 3))
    return max(0, int((gib * GIB - 3 * weights) // (three - two)))
