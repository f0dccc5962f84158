"""A classifier made elsewhere as a `Model`: any module, or the weights of timm, torchvision's ResNets or WILDS."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import Tensor, nn

from ttt_utils.cache import cached
from ttt_utils.data.iwildcam import read_categories
from ttt_utils.data.tables import read_text
from ttt_utils.device import device
from ttt_utils.errors import StudyError
from ttt_utils.models.checkpoint import load_exactly, mismatches, read_weights, remap, save_checkpoint, unpickled
from ttt_utils.models.model import (
    Architecture,
    Model,
    Spec,
    build_encoder,
    channel_scale,
    check_backbone,
    copy_of,
    size_option,
)

RESNETS = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
WILDS_SIDE = 448


def wrap(
    module: nn.Module,
    classes: Sequence[str] | None = None,
    size: tuple[int, int] | None = None,
    mean: Any = None,
    std: Any = None,
) -> Model:
    """A copy of a classifier that ends in a linear layer, for photos. A timm model needs no other argument."""
    config = getattr(module, "pretrained_cfg", {})
    mean = config.get("mean") if mean is None else mean
    std = config.get("std") if std is None else std
    if mean is None or std is None:
        raise StudyError("Give the `mean` and `std` that your model's inputs are normalised with: 0 and 1 for none.")
    sides = np.resize(size or config.get("input_size", (224, 224))[-2:], 2).tolist()
    example = torch.rand(2, 3, *sides, generator=torch.Generator().manual_seed(0))
    return split_module(module, example, channel_scale(mean, std, where=device()), classes)


@torch.no_grad()
def split_module(
    module: nn.Module, example: Tensor, scale: tuple[Tensor, Tensor] | None, classes: Sequence[str] | None = None
) -> Model:
    """The last linear layer to run on `example` is the classifier, and the rest the encoder."""
    module = getattr(module, "_orig_mod", module)  # from torch.compile
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise StudyError(f"The model is a {type(module).__name__}. Give a plain torch.nn.Module.")
    module = module.module if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) else module
    encoder: Any = copy_of(module).to(device(), torch.float32).eval()
    example, ran = example.to(device()).contiguous(), []
    hooks = [
        layer.register_forward_hook(lambda *_, name=name: ran.append(name))
        for name, layer in encoder.named_modules()
        if isinstance(layer, nn.Linear)
    ]
    hooks += [layer.register_forward_pre_hook(_refuse_original) for layer in module.modules()]
    try:
        logits = encoder(example.clone())
    except (RuntimeError, AssertionError) as error:
        raise StudyError(
            f"The model fails on inputs of shape {tuple(example.shape)}: {str(error).splitlines()[0]}"
        ) from None
    finally:
        for hook in hooks:
            hook.remove()
    refusal = StudyError(
        "The model must return just the logits of its last nn.Linear, for two classes or more. Remove what follows "
        "that layer, such as a softmax or a tuple."
    )
    logits = getattr(logits, "logits", logits)
    if not ran or not isinstance(logits, Tensor) or logits.shape[-1] < 2:
        raise refusal
    last = encoder.get_submodule(ran[-1])
    if ran[-1]:
        encoder.set_submodule(ran[-1], nn.Identity())
    else:  # the module is that layer alone
        encoder = nn.Identity()
    classifier = nn.utils.skip_init(nn.Linear, last.in_features, last.out_features)
    classifier.load_state_dict(
        {"weight": last.weight, "bias": torch.zeros(last.out_features) if last.bias is None else last.bias}
    )
    names = tuple(map(str, range(last.out_features) if classes is None else classes))
    if len(names) != last.out_features:
        raise StudyError(f"The model has {last.out_features} classes, and {len(names)} are listed. List them all.")
    spec = Spec(Architecture(type(module).__name__), names, example.shape[2:])  # type: ignore[arg-type]
    model = Model(spec, encoder, classifier, scale)
    pixels = example * scale[1] + scale[0] if scale else example
    for model.layout in (torch.channels_last, torch.contiguous_format):  # `view` fails on the faster one
        with suppress(RuntimeError):
            ours = model.placed().classifier(model.features(pixels.clone(), exact=True))
            if ours.shape == logits.shape == (len(example), len(names)) and torch.allclose(ours, logits, 1e-2, 1e-2):
                return model
    raise refusal


def _refuse_original(*_: object) -> None:
    raise StudyError(
        "A lambda or a closure in the model calls its own layers, so it cannot be copied. Make that a method."
    )


def foreign(
    model: str | Path, classes: Sequence[str] | None, backbone: str | None, size: tuple[int, int] | None
) -> Model:
    """`model` is a file of weights, or a timm name whose published classifier is wanted."""
    unnamed = StudyError(f"{model} does not name its classes. List them in order, one a line, for --classes FILE.")
    if (file := Path(model)).is_file():
        given = read_weights(file)
        backbone = backbone or _resnet_that_fits(given, model)
        if not classes:
            raise unnamed
        check_backbone(backbone, ours=())
        size = size or ((WILDS_SIDE, WILDS_SIDE) if _is_from_wilds(file) else None)
        original: Any = timm.create_model(
            backbone, num_classes=len(classes), **size_option(backbone, size) if size else {}
        )
        renamed = remap(given, original)
        count = len(renamed.get(f"{original.pretrained_cfg['classifier']}.weight", classes))
        if count != len(classes):
            raise StudyError(f"{model} has {count} classes, and {len(classes)} are listed. List them all.")
        load_exactly(original, renamed, model)
    else:
        backbone = str(model)
        original = _published(backbone)
        subset = infer_imagenet_subset(original)
        if not (classes := classes or original.pretrained_cfg.get("label_names") or (subset and _imagenet(subset))):
            raise unnamed
    wrapped = wrap(original, classes, size)
    wrapped.name, wrapped.spec = backbone, replace(wrapped.spec, architecture=Architecture(backbone))
    return wrapped


def class_list(file: Path) -> list[str]:
    """One a line, or the `categories.csv` of WILDS."""
    if file.suffix.lower() != ".csv":
        return [line.strip() for line in read_text(file).splitlines() if line.strip()]
    names = read_categories(file)
    if sorted(names) != list(range(len(names))):
        raise StudyError(f"{file} must number its classes from 0 without gaps in the column y. Mend that.")
    return [names[number] for number in sorted(names)]


@cached("models")
def as_checkpoint(model: Model, *, scratch: Path) -> Path:
    return save_checkpoint(scratch, model, {"task": "foreign"}, 0)


def _is_from_wilds(file: Path) -> bool:
    return file.suffix != ".safetensors" and "algorithm" in unpickled(file, "meta")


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


def _resnet_that_fits(weights: dict[str, Tensor], origin: object) -> str:
    for name in RESNETS:
        with torch.device("meta"):
            encoder = build_encoder(Architecture(name), (224, 224))
        if mismatches(encoder, remap(weights, encoder)).empty:
            return name
    raise StudyError(f"{origin} is not a plain ResNet. Give its timm name with --backbone.")
