"""A backbone as it was published, stored as a checkpoint. Its classifier is blank: methods fit their own."""

from pathlib import Path

import torch

from ttt_utils.cache import stored
from ttt_utils.data.dataset import Dataset
from ttt_utils.device import seeded
from ttt_utils.fingerprint import fingerprint
from ttt_utils.models.backbone import Architecture
from ttt_utils.models.checkpoint import Checkpoint, save_checkpoint
from ttt_utils.models.training import Recipe, initial_model
from ttt_utils.models.weights import read_weights


def pretrained(data: Dataset, architecture: Architecture, seed: int, weights: Path | None = None) -> Checkpoint:
    size, given = data.photos(data.catalog).size, read_weights(weights) if weights else None

    def write(file: Path) -> None:
        with seeded("initial weights", seed):
            model = initial_model(architecture, Recipe(views="none"), data.classes, size, weights)
        for parameter in model.classifier.parameters():
            torch.nn.init.zeros_(parameter)
        save_checkpoint(file, model.spec, model.state_dict(), {"task": "pretrained"}, seed)

    key = fingerprint(pretrained, data.classes, size, architecture, seed, given)
    return Checkpoint(stored(data.cache / "models" / f"{key}.safetensors", write))
