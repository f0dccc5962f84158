"""A trained network in one safetensors file that describes itself."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ttt_utils.errors import StudyError
from ttt_utils.files import atomic
from ttt_utils.models.backbone import Architecture
from ttt_utils.models.network import Network, Spec
from ttt_utils.models.weights import load_exactly, read_weights

FORMAT_VERSION = 1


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
            with safe_open(self.path, "pt") as file:
                details = json.loads((file.metadata() or {})["ttt_utils"])
        except (OSError, SafetensorError, KeyError):
            raise StudyError(
                f"{self.path} is missing, damaged or not one of this study's checkpoints. Take one from a run's "
                "models folder, or pass other weights as the parameter `weights`."
            ) from None
        if details["format"] > FORMAT_VERSION:
            raise StudyError(f"{self.path} has format {details['format']}. Upgrade ttt-utils to open it.")
        return details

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
        with torch.device("meta"):  # skips drawing initial weights that would be overwritten
            model = Network(self.spec)
        if next(iter(dict(model.named_buffers()).keys() - model.state_dict().keys()), None):
            model = Network(self.spec)  # it computes buffers that no file holds
        else:
            model.to_empty(device="cpu")
        load_exactly(model, read_weights(self.path), self.path)
        return model.placed()


def save_tensors(path: Path, tensors: dict[str, Tensor], details: dict[str, Any]) -> None:
    plain = {key: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for key, tensor in tensors.items()}
    with atomic(path) as partial:
        save_file(plain, partial, {"ttt_utils": json.dumps({"format": FORMAT_VERSION, **details})})


def save_checkpoint(path: Path, spec: Spec, weights: dict[str, Tensor], **details: Any) -> Checkpoint:
    save_tensors(path, weights, {"spec": dataclasses.asdict(spec), **details})
    return Checkpoint(path)
