"""What a model is, and the timm networks that the study builds as one."""

import copy
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import timm
import torch
from timm.models import ResNet
from timm.models.resnet import BasicBlock
from torch import Tensor, nn

from ttt_utils.device import autocast, device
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


def is_zero_shot(backbone: str) -> bool:
    """Whether it is a name of `open_clip`, not of timm."""
    return ":" in backbone


def check_backbone(name: str, ours: Collection[str] = SLIM_DEPTHS) -> None:
    if is_zero_shot(name):
        return  # only its download can tell
    family, _, tag = name.partition(".")
    in_timm = name in timm.list_pretrained(f"{family}.*") if tag else timm.is_model(family)
    if not in_timm and name not in ours:
        raise StudyError(f"Unknown backbone '{name}'. Give a timm name, such as resnet18.tv_in1k.")


def size_option(name: str, size: tuple[int, int]) -> dict[str, Any]:
    """What timm must be told about a backbone that takes one size only."""
    config = timm.get_pretrained_cfg(name)
    return {"img_size": size} if config and config.fixed_input_size else {}


def build_encoder(architecture: Architecture, size: tuple[int, int], download: bool = False, **options: Any) -> Any:
    """`options` are for `timm.create_model`."""
    name = architecture.backbone
    check_backbone(name)
    if name in SLIM_DEPTHS and download:
        raise StudyError(f"{name} has no pretrained weights. Set `pretrained` to false.")
    try:
        encoder: Any = (
            _slim_resnet(SLIM_DEPTHS[name])
            if name in SLIM_DEPTHS
            else timm.create_model(name, pretrained=download, num_classes=0, **size_option(name, size), **options)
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
    return encoder


def require_resnet(encoder: nn.Module, what: str) -> None:
    if not isinstance(encoder, ResNet):
        raise StudyError(f"{what} is defined for ResNets only. Choose a ResNet as `backbone`.")


ABSENT = -1e4  # the logit of a class with no training photo


@dataclass(frozen=True)
class Spec:
    """All that is needed to rebuild a network and feed it."""

    architecture: Architecture
    classes: tuple[str, ...]
    size: tuple[int, int]
    head: str = "none"  # or "projection" or "rotation"
    views: str = "flip"  # the view policy that it was last trained with


class Model(nn.Module):
    """Takes pixels in [0, 1]. The encoder may run in bfloat16; every output is float32."""

    mean: Tensor  # None, with `std`, where a user's inputs come normalised in a way that we were not told
    std: Tensor
    seed = 0
    layout = torch.channels_last

    def __init__(self, spec: Spec, encoder: Any, classifier: nn.Linear, scale: tuple[Tensor, Tensor] | None) -> None:
        super().__init__()
        self.spec = spec
        self.name = spec.architecture.backbone
        self.encoder = encoder
        self.classifier = classifier
        self.head: nn.Module = nn.Identity()  # for a self-supervised task
        self.trained_on: dict[str, list[int]] = {}  # by camera, the digests of some of its photos
        self.offers: dict[str, Any] = {}  # by name, the methods that a run tuned for it
        for name, part in zip(("mean", "std"), scale or (None, None), strict=True):
            self.register_buffer(name, part)
        for layer in encoder.modules():
            if type(layer) is nn.Conv2d and layer.in_channels == 3:
                layer.__class__ = Float32Stem

    @property
    def identity(self) -> tuple[object, ...]:
        return self.spec, self.encoder, self.classifier, self.head, self.mean, self.std

    @property
    def one_size(self) -> bool:
        """Whether it may refuse images of another size, as we must assume of a network that timm did not make."""
        return getattr(self.encoder, "pretrained_cfg", {}).get(
            "fixed_input_size", not hasattr(self.encoder, "feature_info")
        )

    def load(self) -> "Model":
        """A copy to adapt, as `Checkpoint.load` gives."""
        return copy_of(self).placed()

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.features(images))

    def features(self, images: Tensor, exact: bool = False) -> Tensor:
        with nullcontext() if exact else autocast(images.device):
            features = self.encoder(self.standardised(images))
        return getattr(features, "logits", features).float()  # Hugging Face's classifiers wrap their output

    def rotation_logits(self, images: Tensor) -> Tensor:
        with autocast(images.device):
            return self.head(self.trunk()(self.standardised(images))).float()

    def trunk(self) -> nn.Sequential:
        """The stem of the Y: all but the last stage, shared by the classifier and the rotation branch."""
        names = ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3")
        return nn.Sequential(*(self.encoder.get_submodule(name) for name in names))

    def placed(self) -> "Model":
        return self.to(device(), memory_format=self.layout).eval()  # type: ignore[call-overload]

    @property
    def knows_colours(self) -> bool:
        return self.mean is not None and self.mean.shape[1] == 3

    def require_colours(self, method: str) -> None:
        if not self.knows_colours:
            raise StudyError(f"{method} augments colours, so it needs RGB images and their `mean` and `std`.")

    def standardised(self, images: Tensor) -> Tensor:
        if self.spec.architecture.standardise == "photo":
            centred = images - images.mean((1, 2, 3), keepdim=True)
            return centred / (centred.square().mean((1, 2, 3), keepdim=True).sqrt() + 0.01)
        if self.mean is not None:
            # As whole rows: a CPU cannot vectorise over three channels.
            mean, std = (
                part.repeat(1, 1, 1, images.shape[3]).to(memory_format=self.layout) for part in (self.mean, self.std)
            )
            images = (images - mean).div_(std)
        return images if self.layout == torch.channels_last else images.contiguous()


def copy_of(module: Any, memo: dict[int, Any] | None = None) -> Any:
    """`deepcopy` alone refuses the computed tensors that weight_norm, pruning or a kept activation leave in a layer."""
    computed = (
        part
        for layer in module.modules()
        for part in vars(layer).values()
        if isinstance(part, Tensor) and not part.is_leaf
    )
    return copy.deepcopy(module, {id(part): part.detach().clone() for part in computed} | (memo or {}))


def channel_scale(mean: Any, std: Any, channels: int = 3, where: torch.device | None = None) -> tuple[Tensor, Tensor]:
    """From a number, or one for each channel."""
    both = (torch.as_tensor(part, dtype=torch.float32).reshape(1, -1, 1, 1) for part in (mean, std))
    mean, std, _ = torch.broadcast_tensors(*both, torch.empty(1, channels, 1, 1))
    return mean.to(where, copy=True), std.to(where, copy=True)


def projection_head(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 128))


def build_model(spec: Spec, download: bool = False, **options: Any) -> Model:
    encoder = build_encoder(spec.architecture, spec.size, download, **options)
    width = getattr(encoder, "head_hidden_size", encoder.num_features)
    config = getattr(encoder, "pretrained_cfg", {})
    scale = channel_scale(config.get("mean", (0.5,) * 3), config.get("std", (0.25,) * 3))
    model = Model(spec, encoder, nn.Linear(width, len(spec.classes)), scale)
    if spec.head == "projection":
        model.head = projection_head(width)
    elif spec.head == "rotation":
        require_resnet(encoder, "Rotation prediction")
        model.head = nn.Sequential(
            copy.deepcopy(encoder.layer4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 4)
        )
    return model
