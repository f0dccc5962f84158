"""A frozen network as an x86 CPU runs it fastest: weights are laid out once, and activations applied on the way out.

These are the oneDNN operators that `torch.compile` emits, without its need for a compiler and its warm-up.
"""

from collections.abc import Container
from functools import cached_property
from typing import Any

import torch
from timm.layers import Attention, Mlp
from timm.models import resnet as timm_resnet
from torch import Tensor, nn
from torchvision.models import resnet

from ttt_utils.device import has_onednn

# The layers of each kind of block as they are declared, with BatchNorm folded and but for its shortcut's convolution.
_BLOCKS: dict[type, list[type]] = {
    resnet.BasicBlock: [nn.Conv2d, nn.ReLU, nn.Conv2d],
    resnet.Bottleneck: [nn.Conv2d] * 3 + [nn.ReLU],
    timm_resnet.BasicBlock: [nn.Conv2d, nn.ReLU] * 2,
    timm_resnet.Bottleneck: [nn.Conv2d, nn.ReLU] * 3,
}
_WEIGHT_LEVELS = 64  # on each side of zero: without VNNI, a sum of two products with more would overflow


class _Convolution:
    def __init__(self, conv: Any) -> None:
        self.conv = conv
        self.geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        self.packed: Tensor | None = None  # for the first maps; oneDNN lays it out again if others need that

    def __call__(self, maps: Tensor, activation: str = "relu", shortcut: Tensor | None = None) -> Tensor:
        if self.packed is None:
            self.packed = torch.ops.mkldnn._reorder_convolution_weight(self.conv.weight, *self.geometry, maps.shape)
        operands = maps, self.packed, self.conv.bias, *self.geometry
        if shortcut is None:
            return torch.ops.mkldnn._convolution_pointwise(*operands, activation, [], "")
        return torch.ops.mkldnn._convolution_pointwise_.binary(shortcut, *operands, "add", None, activation, [], "")


class _Block(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.inner = [_Convolution(layer) for layer in block.modules() if type(layer) is nn.Conv2d]
        self.downsample = block.downsample and self.inner.pop()
        self.last = self.inner.pop()

    def forward(self, maps: Tensor) -> Tensor:
        maps = maps.to(self.last.conv.weight.dtype, memory_format=torch.channels_last)
        shortcut = self.downsample(maps, "none") if self.downsample else maps
        for convolution in self.inner:
            maps = convolution(maps)
        return self.last(maps, shortcut=shortcut)


def fuse_blocks(encoder: nn.Module) -> None:
    for path, block in list(encoder.named_modules()):
        if type(block) in _BLOCKS and has_onednn() and _is_plain(block):
            encoder.set_submodule(path, _Block(block))


def _is_plain(block: Any) -> bool:
    _, *layers = (layer for layer in block.modules() if type(layer) not in (nn.Identity, nn.Sequential))
    return list(map(type, layers)) == _BLOCKS[type(block)] + [nn.Conv2d] * bool(block.downsample) and not any(
        layer._forward_hooks or layer._forward_pre_hooks or getattr(layer, "padding_mode", "zeros") != "zeros"
        for layer in block.modules()
    )


class _Linear(nn.Module):
    def __init__(self, layer: nn.Linear, gelu: str | None) -> None:
        super().__init__()
        self.layer = layer
        self.gelu = gelu  # which approximation of it follows, if any

    @cached_property
    def packed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.layer.weight, 1024)

    def forward(self, tokens: Tensor) -> Tensor:
        activation: Any = ("gelu", [], self.gelu) if self.gelu else ("none", [], "")
        tokens = tokens.to(self.layer.weight.dtype)
        return torch.ops.mkldnn._linear_pointwise(tokens, self.packed, self.layer.bias, *activation)


class _Int8Linear(nn.Module):
    """Each token has its own scale, so nothing is calibrated and no photo affects another."""

    def __init__(self, layer: nn.Linear, gelu: str | None, zero: int) -> None:
        super().__init__()
        scales = layer.weight.abs().amax(1).clamp(min=1e-12) / _WEIGHT_LEVELS
        packed = torch.ops.onednn.qlinear_prepack((layer.weight / scales[:, None]).round().to(torch.int8), None)
        self.weights = packed, scales, torch.zeros(len(scales), dtype=torch.long)
        self.bias, self.gelu, self.zero = layer.bias, gelu, zero

    def forward(self, tokens: Tensor) -> Tensor:
        highest, lowest = tokens.amax(-1, keepdim=True), tokens.amin(-1, keepdim=True)
        steps = (highest / (255 - self.zero)).maximum(-lowest / self.zero).clamp_(min=1e-12)
        levels = torch.addcmul(torch.tensor(self.zero + 0.5), tokens, 1 / steps).to(torch.uint8)
        sums = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, self.zero, *self.weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        torch.addcmul(self.bias, sums, steps, out=sums)
        return torch.ops.aten.gelu_(sums, approximate=self.gelu) if self.gelu else sums


def fuse_transformer(encoder: nn.Module, dtype: torch.dtype, in_int8: Container[str] = ()) -> None:
    """Its linear layers are cast once, not for every batch. `in_int8` holds the paths of some."""
    for path, layer in list(encoder.named_modules()):
        if type(layer) is nn.Linear:
            layer.to(dtype)
            parent_path, _, name = path.rpartition(".")
            parent: Any = encoder.get_submodule(parent_path)
            if has_onednn() and type(parent) in (Attention, Mlp):
                gelu = None
                if name == "fc1" and type(parent.act) is nn.GELU:
                    gelu, parent.act = parent.act.approximate, nn.Identity()
                zero = 16 if name == "fc2" else 128  # a GELU's output is hardly ever negative
                setattr(parent, name, _Int8Linear(layer, gelu, zero) if path in in_int8 else _Linear(layer, gelu))
                parent.fused_attn = dtype == torch.float32  # PyTorch's bfloat16 kernel is slower than plain products
