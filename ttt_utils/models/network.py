"""An encoder with a linear classifier and, optionally, a self-supervised head."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ttt_utils.device import autocast, device
from ttt_utils.models.backbone import Architecture, build_encoder, require_resnet

ABSENT = -1e4  # the logit of a class with no training photo


@dataclass(frozen=True)
class Spec:
    """All that is needed to rebuild a network and feed it."""

    architecture: Architecture
    classes: tuple[str, ...]
    size: tuple[int, int]
    head: str = "none"  # or "projection" or "rotation"
    views: str = "flip"  # the view policy that it was last trained with


class Network(nn.Module):
    """Takes pixels in [0, 1]. The encoder may run in bfloat16; every output is float32."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: Spec, download: bool = False) -> None:
        super().__init__()
        self.spec = spec
        self.encoder = build_encoder(spec.architecture, spec.size, download)
        width = getattr(self.encoder, "head_hidden_size", self.encoder.num_features)
        self.classifier = nn.Linear(width, len(spec.classes))
        self.head: nn.Module = nn.Identity()
        if spec.head == "projection":
            self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 128))
        elif spec.head == "rotation":
            require_resnet(self.encoder, "Rotation prediction")
            branch = copy.deepcopy(self.encoder.layer4)
            self.head = nn.Sequential(branch, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 4))
        config = getattr(self.encoder, "pretrained_cfg", {})
        for name, default in (("mean", (0.5,) * 3), ("std", (0.25,) * 3)):
            self.register_buffer(name, torch.tensor(config.get(name, default)).view(1, 3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.features(images))

    def features(self, images: Tensor) -> Tensor:
        with autocast(images.device):
            return self.encoder(self.standardised(images)).float()

    def rotation_logits(self, images: Tensor) -> Tensor:
        with autocast(images.device):
            return self.head(self.trunk()(self.standardised(images))).float()

    def trunk(self) -> nn.Sequential:
        """The stem of the Y: all but the last stage, shared by the classifier and the rotation branch."""
        names = ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3")
        return nn.Sequential(*(self.encoder.get_submodule(name) for name in names))

    def placed(self) -> "Network":
        return self.to(device(), memory_format=torch.channels_last).eval()  # type: ignore[call-overload]

    def standardised(self, images: Tensor) -> Tensor:
        if self.spec.architecture.standardise == "photo":
            centred = images - images.mean((1, 2, 3), keepdim=True)
            return centred / (centred.square().mean((1, 2, 3), keepdim=True).sqrt() + 0.01)
        # As whole rows: a CPU cannot vectorise over three channels.
        mean, std = (
            part.repeat(1, 1, 1, images.shape[3]).to(memory_format=torch.channels_last)
            for part in (self.mean, self.std)
        )
        return (images - mean).div_(std)
