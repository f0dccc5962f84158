"""A backbone as it was published, stored as a checkpoint. Its classifier is blank: methods fit their own."""

from pathlib import Path

import torch

from ttt_utils.data.dataset import Dataset
from ttt_utils.device import seeded
from ttt_utils.fingerprint import fingerprint
from ttt_utils.models.backbone import Architecture
from ttt_utils.models.checkpoint import Checkpoint, save_checkpoint
from ttt_utils.models.training import Recipe, initial_model
from ttt_utils.models.weights import read_weights


def pretrained(data: Dataset, architecture: Architecture, seed: int, weights: Path | None = None) -> Checkpoint:
    size, given = data.pixels.array.shape[1:3], read_weights(weights) if weights else None
    path = (
        data.cache / "models" / f"{fingerprint(pretrained, data.classes, size, architecture, seed, given)}.safetensors"
    )
    if not path.exists():
        with seeded("initial weights", seed):
            model = initial_model(architecture, Recipe(views="none"), data.classes, size, weights)
        for parameter in model.classifier.parameters():
            torch.nn.init.zeros_(parameter)
        history = [{"epoch": 0, "val_accuracy": None, "val_macro_f1": None}]
        details = {"recipe": {"task": "pretrained"}, "seed": seed, "epoch": 0, "history": history}
        save_checkpoint(path, model.spec, model.state_dict(), **details)
    return Checkpoint(path)
