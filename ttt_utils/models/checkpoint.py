"""Weights on disk: our files, which describe themselves, and those made elsewhere, which load whole or not at all."""

import argparse
import copy
import dataclasses
import hashlib
import json
import pickle
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ttt_utils.device import seeded
from ttt_utils.errors import StudyError, validated
from ttt_utils.files import FORMAT_VERSION, check_format
from ttt_utils.models.model import Model, Spec, build_model, is_zero_shot
from ttt_utils.models.towers import Towers

NAMED = "zero-shot"  # the task of a classifier that was made from names


@dataclass(frozen=True)
class Checkpoint:
    path: Path

    @cached_property
    def identity(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @cached_property
    def details(self) -> dict[str, Any]:
        if not is_checkpoint(self.path):
            raise StudyError(
                f"{self.path} is missing, damaged or not one of this study's checkpoints. Copy it again, run the "
                "notebook that made it, or pass other weights as the parameter `weights`."
            )
        return check_format(read_details(self.path), self.path)

    @cached_property
    def spec(self) -> Spec:
        return validated(Spec, self.details["spec"])

    @property
    def name(self) -> str:
        family = re.split(r"[:/\\]", self.spec.architecture.backbone.rstrip("/\\"))[-1].partition(".")[0]
        return f"{family}-{self.task}"

    @property
    def towers(self) -> Towers | None:
        """Of a zero-shot model. They were never trained here, so its features are theirs."""
        backbone = self.spec.architecture.backbone
        return Towers(backbone) if is_zero_shot(backbone) else None

    @property
    def task(self) -> str:
        return self.details["recipe"]["task"]

    @property
    def seed(self) -> int:
        return self.details["seed"]

    @property
    def history(self) -> pd.DataFrame:
        """One row per epoch; `chosen` marks the weights that were kept."""
        history = pd.DataFrame(self.details["history"])
        return history.assign(chosen=history["epoch"] == self.details["epoch"])

    def load(self) -> Model:
        """A new network on the device, in eval mode."""
        if self.towers:
            model = self.towers.load(self.spec.classes)
            model.load_state_dict(read_weights(self.path), strict=False)
            model.checkpoint = self
        else:
            model = copy.deepcopy(_loaded(self, self.identity))
        model.name, model.seed = self.name, self.seed
        model.trained_on = self.details.get("trained_on", {})
        return model


@lru_cache(6)  # a model for each fold
def _loaded(checkpoint: Checkpoint, _content: str) -> Any:
    with torch.device("meta"):  # skips drawing initial weights that would be overwritten
        model = build_model(checkpoint.spec)
    if dict(model.named_buffers()).keys() - model.state_dict().keys():
        with seeded():  # so that the caller's random numbers do not depend on what is loaded already
            model = build_model(checkpoint.spec)  # it computes buffers that no file holds
    else:
        model.to_empty(device="cpu")
    load_exactly(model, read_weights(checkpoint.path), checkpoint.path)
    return model.placed()


def is_checkpoint(path: Path) -> bool:
    try:
        return bool(read_details(path))
    except (OSError, SafetensorError, ValueError):
        return False


def read_details(path: Path) -> dict[str, Any]:
    with safe_open(path, "pt") as file:
        return json.loads((file.metadata() or {}).get("ttt_utils", "{}"))


def _checksum(tensors: Mapping[str, Tensor], details: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(details).encode())
    for key in sorted(tensors):
        digest.update(key.encode())
        digest.update(tensors[key].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def save_tensors(folder: Path, tensors: Mapping[str, Tensor], **details: Any) -> Path:
    path = folder / "tensors.safetensors"
    plain = {key: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for key, tensor in tensors.items()}
    details = {"format": FORMAT_VERSION, **details}
    save_file(plain, path, {"ttt_utils": json.dumps(details | {"checksum": _checksum(plain, details)})})
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors shuts out colleagues who may read its folder
    return path


def save_checkpoint(folder: Path, model: Model, recipe: dict[str, Any], seed: int, **training: Any) -> Path:
    """`training` is the `epoch` that was kept and the `history`, if there was any."""
    untrained = {"epoch": 0, "history": [{"epoch": 0, "val_accuracy": None, "val_macro_f1": None}]}
    left_out = "encoder." if is_zero_shot(model.spec.architecture.backbone) else ()  # published, and large
    return save_tensors(
        folder,
        {key: tensor for key, tensor in model.state_dict().items() if not key.startswith(left_out)},
        spec=dataclasses.asdict(model.spec),
        recipe=recipe,
        seed=seed,
        **untrained | training,
    )


# What DataParallel, torch.compile, WILDS and the TTT++ authors wrap an encoder in, and the latter's skip path.
_RENAMES = [
    *[(r"^(module|_orig_mod|model|net|backbone|encoder|ext|featurizer)\.", "")] * 3,
    (r"^0\.", ""),
    (r"\.shortcut\.", ".downsample."),
]
_CLASSIFIER = re.compile(r"^(1|fc|classifier)\.")
_HEADS = re.compile(r"\w*(fc|head|classifier|projector|discriminator)(s|_dist)?\.|1\.|(mean|std)$")


def unpickled(path: Path, where: str = "cpu") -> Any:
    """Tensors and plain values only: a file is never allowed to run code."""
    with torch.serialization.safe_globals([argparse.Namespace]):  # training scripts store their arguments too
        return torch.load(path, where, weights_only=True)


def read_weights(path: Path) -> dict[str, Tensor]:
    damaged = f"{path} is damaged. Copy it again, or run the notebook or script that made it."
    try:
        content = load_file(path) if path.suffix == ".safetensors" else unpickled(path)
        details = read_details(path) if path.suffix == ".safetensors" else {}
    except FileNotFoundError:
        raise StudyError(f"There are no weights at {path}. Name a .safetensors or .pth file.") from None
    except (SafetensorError, ValueError):
        raise StudyError(damaged) from None
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError):
        raise StudyError(f"{path} is damaged or holds more than tensors. Save a plain state dict again.") from None
    if "checksum" in details and details.pop("checksum") != _checksum(content, details):
        raise StudyError(damaged)
    for wrapper in ("model", "net", "state_dict", "model_state_dict", "model_state", "algorithm"):
        if isinstance(content, dict) and isinstance(content.get(wrapper), dict):
            content = content[wrapper]
    if not isinstance(content, dict) or not all(isinstance(value, Tensor) for value in content.values()):
        raise StudyError(f"{path} holds no state dict. Save one with torch.save(model.state_dict(), ...).")
    return content


def remap(weights: Mapping[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """Under timm's names, and without the heads that `network` lacks. A key is renamed only until it fits."""
    wanted = network.state_dict().keys()
    classifier = getattr(network, "pretrained_cfg", {}).get("classifier") or "fc"
    renamed, heads = {}, {}
    for key, tensor in weights.items():
        for pattern, replacement in _RENAMES:
            key = key if key in wanted else re.sub(pattern, replacement, key)
        if key in wanted or not (_HEADS.match(key) or key.startswith(classifier)):
            renamed[key] = tensor
        elif (key := _CLASSIFIER.sub(f"{classifier}.", key)) in wanted:
            heads[key] = tensor
    return heads | renamed


def mismatches(module: nn.Module, weights: Mapping[str, Tensor]) -> pd.DataFrame:
    """One row for each key that is missing, unexpected or of another shape."""
    wanted, given = (
        # Older files lack these counters, and no prediction depends on them.
        {key: str(tuple(tensor.shape)) for key, tensor in side.items() if not key.endswith("num_batches_tracked")}
        for side in (module.state_dict(), weights)
    )
    rows = []
    for key in wanted | given:
        if wanted.get(key) != given.get(key):
            problem = "missing" if key not in given else "unexpected" if key not in wanted else "wrong shape"
            rows.append((key, problem, wanted.get(key, ""), given.get(key, "")))
    return pd.DataFrame(rows, columns=["key", "problem", "model", "checkpoint"])


def load_exactly(module: nn.Module, weights: Mapping[str, Tensor], origin: object) -> None:
    """Checks before it copies: `load_state_dict` alone copies what fits and only then complains."""
    if len(problems := mismatches(module, weights)):
        counts = ", ".join(f"{count} {problem}" for problem, count in problems["problem"].value_counts().items())
        first = problems.iloc[0]
        shapes = f" is {first['checkpoint']}, not {first['model']}" if first["problem"] == "wrong shape" else ""
        raise StudyError(
            f"{origin} does not fit this model (keys: {counts}; first, {first['key']}{shapes}), so nothing was "
            "loaded. Set `backbone` and `stem` to those it was trained with."
        )
    module.load_state_dict(weights, strict=False)
