"""A classifier made elsewhere, as one of our checkpoints: timm's, torchvision's ResNets, or those of WILDS."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import timm
import torch
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import Tensor

from ttt_utils.cache import stored
from ttt_utils.errors import StudyError
from ttt_utils.fingerprint import fingerprint
from ttt_utils.models.backbone import Architecture, build_encoder, check_backbone, size_option
from ttt_utils.models.checkpoint import Checkpoint, save_checkpoint
from ttt_utils.models.network import Network, Spec
from ttt_utils.models.weights import load_exactly, mismatches, read_weights, remap

RESNETS = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
WILDS_SIDE = 448


def foreign(
    model: str, classes: Sequence[str] | None, backbone: str | None, side: int | None, cache: Path
) -> Checkpoint:
    """`model` is a file of weights, or a timm name whose published classifier is wanted."""
    if Path(model).is_file():
        given = read_weights(Path(model))
        backbone = backbone or _resnet_that_fits(given, model)
        if not classes:
            raise StudyError(f"{model} does not name its classes. List them in order, one a line, for --classes FILE.")
        check_backbone(backbone, ours=())
        side = side or (WILDS_SIDE if _is_from_wilds(Path(model)) else None)
        fixed = size_option(backbone, (side, side)) if side else {}
        original: Any = timm.create_model(backbone, num_classes=len(classes), **fixed)
        renamed = remap(given, original)
        head = renamed.get(f"{original.pretrained_cfg['classifier']}.weight")
        if head is not None and len(head) != len(classes):
            raise StudyError(f"{model} has {len(head)} classes, and --classes lists {len(classes)}. List them all.")
        load_exactly(original, renamed, model)
    else:
        backbone, original = model, _published(model)
        subset = infer_imagenet_subset(original)
        if not (classes := classes or original.pretrained_cfg.get("label_names") or (subset and _imagenet(subset))):
            raise StudyError(f"{model} does not name its classes. List them in order, one a line, for --classes FILE.")
        if original.num_classes != len(classes):
            raise StudyError(
                f"{model} has {original.num_classes} classes, and {len(classes)} are listed. List them all."
            )
    size = (side, side) if side else tuple(original.pretrained_cfg["input_size"][1:])
    ours = _rebuilt(original.eval(), Spec(Architecture(backbone), tuple(classes), size, views="none"))
    path = cache / "models" / f"{fingerprint(ours.spec, dict(ours.state_dict()))}.safetensors"
    return Checkpoint(
        stored(path, lambda file: save_checkpoint(file, ours.spec, ours.state_dict(), {"task": "foreign"}, 0))
    )


def _is_from_wilds(file: Path) -> bool:
    return file.suffix != ".safetensors" and "algorithm" in torch.load(file, "meta", weights_only=True)


def _published(name: str) -> Any:
    if not timm.is_model(name.partition(".")[0]):
        raise StudyError(f"There is no model at {name}. Give a run's models folder, a checkpoint or a timm name.")
    try:
        return timm.create_model(name, pretrained=True)
    except (OSError, RuntimeError) as error:
        raise StudyError(
            f"Could not get {name} ({str(error).splitlines()[0]}). Check the connection to huggingface.co."
        ) from None


def _imagenet(subset: str) -> list[str]:
    info = ImageNetInfo(subset)
    names = pd.Series([str(description).partition(",")[0] for description in info.label_descriptions()])
    # A crane is a bird, and further down a machine.
    return names.mask(names.duplicated(), names + " " + pd.Series(info.label_names())).tolist()


def _resnet_that_fits(weights: dict[str, Tensor], origin: str) -> str:
    for name in RESNETS:
        with torch.device("meta"):
            encoder = build_encoder(Architecture(name), (224, 224))
        if mismatches(encoder, remap(weights, encoder)).empty:
            return name
    raise StudyError(f"{origin} is not a plain ResNet. Give its timm name with --backbone.")


@torch.no_grad()
def _rebuilt(original: Any, spec: Spec) -> Network:
    """As an encoder and a linear layer, checked against the original."""
    ours, head = Network(spec).eval(), original.get_classifier()
    refusal = StudyError(
        f"{spec.architecture.backbone} is not an encoder and one linear layer at {spec.size[0]} pixels, so it "
        "cannot be used. Leave out --size, or choose another model."
    )
    wanted = ours.encoder.state_dict().keys()
    try:
        ours.encoder.load_state_dict({name: part for name, part in original.state_dict().items() if name in wanted})
        ours.classifier.weight.copy_(head.weight.flatten(1))
        ours.classifier.bias.copy_(head.bias if head.bias is not None else torch.zeros(()))
        images = torch.rand(1, 3, *spec.size, generator=torch.Generator().manual_seed(0))
        same = torch.allclose(ours.classifier(ours.encoder(images)), original(images), atol=1e-3, rtol=1e-3)
    except (AttributeError, RuntimeError, AssertionError):
        raise refusal from None
    if not same:
        raise refusal
    return ours
