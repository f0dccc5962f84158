"""timm encoders, with the changes that the papers make to them (the CIFAR stem, GroupNorm) and that bfloat16 needs."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import timm
import torch
from timm.models import ResNet
from timm.models.resnet import BasicBlock
from torch import Tensor, nn

from ttt_utils.device import device
from ttt_utils.errors import StudyError

# Quarter-width ResNets, which train from scratch on two cores, and their blocks per stage.
SLIM_DEPTHS = {"resnet10_slim": 1, "resnet18_slim": 2}


@dataclass(frozen=True)
class Architecture:
    backbone: str  # a timm name, or one of SLIM_DEPTHS
    pretrained: bool = False
    stem: str = "imagenet"  # or "cifar"
    norm: str = "batch"  # or "group"
    standardise: str = "dataset"  # "photo" gives each photo zero mean and unit variance


class Float32GroupNorm(nn.GroupNorm):
    """PyTorch's bfloat16 CPU kernel is six times slower than its float32 one when groups have few channels."""

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.float()).to(maps.dtype)


class Float32Stem(nn.Conv2d):
    """The first convolution. In bfloat16, a standardised dark pixel is off by up to half a grey level."""

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(device().type, enabled=False):
            return super().forward(images.float())


def _slim_resnet(depth: int) -> ResNet:
    # "deep" is the only stem whose width timm lets us set; its three convolutions then give way to one.
    block: Any = BasicBlock  # timm annotates this argument as an instance
    model: Any = ResNet(
        block, (depth,) * 4, 0, channels=(16, 32, 64, 128), stem_type="deep", stem_width=8, zero_init_last=False
    )
    model.conv1 = nn.Conv2d(3, 16, 3, stride=2, padding=1, bias=False)
    return model


def check_backbone(name: str, ours: Collection[str] = SLIM_DEPTHS) -> None:
    family, _, tag = name.partition(".")
    in_timm = name in timm.list_pretrained(f"{family}.*") if tag else timm.is_model(family)
    if not in_timm and name not in ours:
        raise StudyError(f"Unknown backbone '{name}'. Give a timm name, such as resnet18.tv_in1k.")


def size_option(name: str, size: tuple[int, int]) -> dict[str, Any]:
    """What timm must be told about a backbone that takes one size only."""
    config = timm.get_pretrained_cfg(name)
    return {"img_size": size} if config and config.fixed_input_size else {}


def build_encoder(architecture: Architecture, size: tuple[int, int], download: bool = False) -> Any:
    name = architecture.backbone
    check_backbone(name)
    if name in SLIM_DEPTHS and download:
        raise StudyError(f"{name} has no pretrained weights. Set `pretrained` to false.")
    try:
        encoder: Any = (
            _slim_resnet(SLIM_DEPTHS[name])
            if name in SLIM_DEPTHS
            else timm.create_model(name, pretrained=download, num_classes=0, **size_option(name, size))
        )
    except (OSError, RuntimeError) as error:
        raise StudyError(
            f"Could not build {name} ({str(error).splitlines()[0]}). Check the connection to huggingface.co, or "
            "set the parameter `weights` to a file."
        ) from None
    if architecture.stem == "cifar":
        require_resnet(encoder, "The CIFAR stem")
        encoder.conv1 = nn.Conv2d(3, encoder.bn1.num_features, 3, padding=1, bias=False)
        encoder.maxpool = nn.Identity()
    if architecture.norm == "group":
        require_resnet(encoder, "GroupNorm")
        for path, layer in list(encoder.named_modules()):
            if isinstance(layer, nn.BatchNorm2d):
                encoder.set_submodule(path, Float32GroupNorm(8, layer.num_features))
    for layer in encoder.modules():
        if type(layer) is nn.Conv2d and layer.in_channels == 3:
            layer.__class__ = Float32Stem
    return encoder


def require_resnet(encoder: nn.Module, what: str) -> None:
    if not isinstance(encoder, ResNet):
        raise StudyError(f"{what} is defined for ResNets only. Choose a ResNet as `backbone`.")
