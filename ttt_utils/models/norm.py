"""The ways a method can treat normalisation layers."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ttt_utils.errors import StudyError


def batch_norms(model: nn.Module) -> list[nn.BatchNorm2d]:
    return [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]


def train_only(model: nn.Module, parameters: list[nn.Parameter]) -> list[nn.Parameter]:
    """Freeze the rest, so that no time goes on gradients that nobody uses."""
    model.requires_grad_(False)
    for parameter in parameters:
        parameter.requires_grad_(True)
    return parameters


def scales_and_shifts(model: nn.Module) -> list[nn.Parameter]:
    layers = [m for m in model.modules() if isinstance(m, nn.BatchNorm2d | nn.GroupNorm | nn.LayerNorm)]
    if not layers:
        raise StudyError("This backbone has no normalisation layers to adapt. Choose another method or backbone.")
    return [parameter for layer in layers for parameter in layer.parameters(recurse=False)]


@contextmanager
def drifting_statistics(model: nn.Module) -> Iterator[None]:
    """Normalise with each batch and let the running statistics follow it. Dropout stays off."""
    layers = batch_norms(model)
    try:
        for layer in layers:
            layer.train()
        yield
    finally:
        for layer in layers:
            layer.eval()


@contextmanager
def batch_statistics(model: nn.Module, photos: int, weight: float = 1.0) -> Iterator[None]:
    """Normalise with `weight` x the batch's statistics + the rest x the stored ones, and keep nothing.

    One photo is no sample of a domain, so a batch of one keeps the stored statistics.
    """
    stored = {layer: (layer.running_mean, layer.running_var) for layer in batch_norms(model) if photos > 1}

    def mix(layer: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        of_batch = torch.batch_norm_update_stats(inputs[0].detach().float(), None, None, 0.0)
        layer.running_mean, layer.running_var = torch._foreach_lerp(stored[layer], of_batch, weight)  # type: ignore[arg-type]

    hooks = [layer.register_forward_pre_hook(mix) for layer in stored if weight < 1]
    try:
        for layer in stored if weight == 1 else ():
            layer.running_mean = layer.running_var = None  # PyTorch then uses the batch, with its gradient
        yield
    finally:
        for hook in hooks:
            hook.remove()
        for layer, statistics in stored.items():
            layer.running_mean, layer.running_var = statistics
