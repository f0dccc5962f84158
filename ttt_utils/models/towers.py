"""The published networks of a zero-shot model: the two towers of `open_clip`, and two small ones that scout for it."""

import logging
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from huggingface_hub import snapshot_download
from safetensors import SafetensorError
from timm.layers import to_2tuple
from torch import Tensor, nn
from torch.nn import functional as F

from ttt_utils.device import seeded
from ttt_utils.errors import StudyError
from ttt_utils.models.model import Architecture, Model, Spec, build_model, channel_scale

SIGLIP = "hf-hub:timm/ViT-B-16-SigLIP2"
FINDER = Architecture("resnet18.tv_in1k", True, standardise="photo")
DESCRIBER = Architecture("vit_small_patch14_dinov2.lvd142m", True)
SCOUTS_SIZE = (224, 224)
_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")


class Scouts(NamedTuple):
    finder: Model  # its fine maps show where a photo is novel
    describer: Model  # its features tell which animals look alike


class ZeroShot(Model):
    """Its features have unit length, and its classifier's rows are embeddings of the classes' names."""

    background: Tensor  # one more such row, for a frame with no animal
    checkpoint: Any = None  # that it came from, and by which its features are found in the cache

    @property
    def identity(self) -> tuple[object, ...]:
        return *super().identity, self.background

    def load(self) -> Model:
        copied: Any = super().load()
        copied.checkpoint = None  # its user may have changed it since
        return copied

    def scouts(self) -> Scouts:
        return Scouts(_published(FINDER), _published(DESCRIBER))


def int8_layers(model: Model) -> set[str]:
    """The paths that were measured to bear it. Late in SigLIP 2, a few activations dwarf all the others."""
    if model.spec.architecture.backbone not in (SIGLIP, DESCRIBER.backbone):
        return set()
    too_coarse = {f"0.trunk.blocks.{number}.mlp.fc2" for number in (8, 9, 10)}
    return {path for path, _ in model.encoder.named_modules() if "blocks." in path} - too_coarse


class _UnitLength(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(features.float(), dim=1)


@dataclass(frozen=True)
class Towers:
    """`name` is `hf-hub:REPOSITORY`, `local-dir:FOLDER`, or `ARCHITECTURE:TAG` from `open_clip.list_pretrained()`."""

    name: str

    @cached_property
    def weights(self) -> Path:
        source, _, place = self.name.partition(":")
        if source not in ("hf-hub", "local-dir"):
            import open_clip

            place = open_clip.get_pretrained_cfg(source, place).get("hf_hub", "").rpartition("/")[0]
        for name in _WEIGHTS if place else ():
            folder = Path(place) if source == "local-dir" else _downloaded(place, name)
            if (folder / name).exists() and (folder / "open_clip_config.json").exists():
                return folder / name
        raise StudyError(
            f"{self.name} is no model of open_clip. Name one as hf-hub:REPOSITORY, local-dir:FOLDER or "
            f"ARCHITECTURE:TAG, such as {SIGLIP}."
        )

    @property
    def identity(self) -> tuple[object, ...]:
        return self.name, self.weights.stat().st_size, self.weights.stat().st_mtime_ns

    def load(self, classes: Sequence[str] = ("",)) -> ZeroShot:
        """With a blank classifier."""
        import open_clip

        tower = self._both().visual.float()
        config = tower.preprocess_cfg
        spec = Spec(Architecture(self.name, True), tuple(classes), to_2tuple(config["size"]), views="none")
        width = open_clip.get_model_config(self._local_name)["embed_dim"]
        classifier = nn.utils.skip_init(nn.Linear, width, len(classes))
        model = ZeroShot(
            spec, nn.Sequential(tower, _UnitLength()), classifier, channel_scale(config["mean"], config["std"])
        )
        for parameter in classifier.parameters():
            nn.init.zeros_(parameter)
        model.register_buffer("background", torch.zeros(width))
        model.placed()
        return model

    @torch.no_grad()
    def embed(self, prompts: Sequence[str]) -> Tensor:
        """Scaled so that their product with an image's embedding is a logit."""
        both, tokenizer = self._text
        return both.encode_text(tokenizer(list(prompts)), normalize=True) * both.logit_scale.exp()

    @cached_property
    def _text(self) -> tuple[Any, Any]:
        import open_clip

        return self._both().float(), open_clip.get_tokenizer(self._local_name)

    @property
    def _local_name(self) -> str:
        return f"local-dir:{self.weights.parent}"

    def _both(self) -> Any:
        """The weights stay mapped from their file, so that the tower which is not used takes no memory."""
        import open_clip

        logging.getLogger("open_clip.factory").addFilter(_not_about_random_weights)
        with seeded(), nn.modules.module.register_module_parameter_registration_hook(_unallocated):
            both = open_clip.create_model(self._local_name, load_weights=False, pretrained_text=False, device=None)
        try:
            both.load_state_dict(open_clip.factory.load_state_dict(self.weights), assign=True)
        except (SafetensorError, RuntimeError):
            raise StudyError(f"{self.weights.resolve()} is damaged. Delete it, so that it is fetched again.") from None
        return both.eval()


def _unallocated(_module: nn.Module, _name: str, parameter: Tensor) -> Any:
    return nn.Parameter(parameter.to("meta"))


def _not_about_random_weights(record: logging.LogRecord) -> bool:
    return "initialized randomly" not in record.getMessage()


def _downloaded(repository: str, weights: str) -> Path:
    """The folder of a repository's `weights` and small files. Once they are there, no network is needed."""
    wanted: dict[str, Any] = {"repo_id": repository, "allow_patterns": [weights, "*.json", "*.txt", "*.model"]}
    try:
        folder = Path(snapshot_download(**wanted, local_files_only=True))
        if (folder / weights).exists():
            return folder
    except (OSError, ValueError):
        pass
    try:
        size = sum(file.file_size for file in snapshot_download(**wanted, dry_run=True) if file.will_download)
        print(f"Downloading {repository} from huggingface.co, once: {size / 1e6:,.0f} MB.", file=sys.stderr, flush=True)
        return Path(snapshot_download(**wanted))
    except (OSError, ValueError) as error:
        raise StudyError(
            f"Could not get {repository} ({str(error).splitlines()[0]}). Check the name, and the connection to "
            "huggingface.co."
        ) from None


@cache
def _published(architecture: Architecture) -> Model:
    file = _downloaded(f"timm/{architecture.backbone}", "model.safetensors") / "model.safetensors"
    spec = Spec(architecture, ("",), SCOUTS_SIZE)
    with seeded():
        return build_model(spec, download=True, pretrained_cfg_overlay={"file": file}).placed()
