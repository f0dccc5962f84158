"""A trained network in one safetensors file that describes itself."""

import copy
import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ttt_utils.device import seeded
from ttt_utils.errors import StudyError
from ttt_utils.files import FORMAT_VERSION, check_format
from ttt_utils.models.backbone import Architecture
from ttt_utils.models.network import Network, Spec
from ttt_utils.models.weights import load_exactly, read_weights


@dataclass(frozen=True)
class Checkpoint:
    path: Path

    @cached_property
    def identity(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @cached_property
    def details(self) -> dict[str, Any]:
        try:
            details = read_details(self.path)
        except (OSError, SafetensorError, KeyError):
            raise StudyError(
                f"{self.path} is missing, damaged or not one of this study's checkpoints. Take one from a run's "
                "models folder, or pass other weights as the parameter `weights`."
            ) from None
        return check_format(details, self.path)

    @property
    def spec(self) -> Spec:
        spec = self.details["spec"]
        architecture = Architecture(**spec["architecture"])
        return Spec(architecture, tuple(spec["classes"]), tuple(spec["size"]), spec["head"], spec["views"])

    @property
    def name(self) -> str:
        return f"{self.spec.architecture.backbone.partition('.')[0]}-{self.task}"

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

    def load(self) -> Network:
        """A new network on the device, in eval mode."""
        return copy.deepcopy(_loaded(self, self.spec, self.identity))


@lru_cache(2)
def _loaded(checkpoint: Checkpoint, spec: Spec, _content: str) -> Network:
    with torch.device("meta"):  # skips drawing initial weights that would be overwritten
        model = Network(spec)
    if dict(model.named_buffers()).keys() - model.state_dict().keys():
        with seeded():  # so that the caller's random numbers do not depend on what is loaded already
            model = Network(spec)  # it computes buffers that no file holds
    else:
        model.to_empty(device="cpu")
    load_exactly(model, read_weights(checkpoint.path), checkpoint.path)
    return model.placed()


def read_details(path: Path) -> dict[str, Any]:
    with safe_open(path, "pt") as file:
        return json.loads((file.metadata() or {})["ttt_utils"])


def save_tensors(path: Path, tensors: Mapping[str, Tensor], **details: Any) -> None:
    plain = {key: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for key, tensor in tensors.items()}
    save_file(plain, path, {"ttt_utils": json.dumps({"format": FORMAT_VERSION, **details})})
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors shuts out colleagues who may read its folder


def save_checkpoint(
    path: Path, spec: Spec, weights: Mapping[str, Tensor], recipe: dict[str, Any], seed: int, **training: Any
) -> None:
    """`training` is the `epoch` that was kept and the `history`, if there was any."""
    untrained = {"epoch": 0, "history": [{"epoch": 0, "val_accuracy": None, "val_macro_f1": None}]}
    save_tensors(path, weights, spec=dataclasses.asdict(spec), recipe=recipe, seed=seed, **untrained | training)
