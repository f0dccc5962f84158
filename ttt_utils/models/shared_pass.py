"""One stored forward pass of a source model, shared by every method that changes no weights."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from ttt_utils.data.photos import Photos
from ttt_utils.device import hardware
from ttt_utils.fingerprint import fingerprint
from ttt_utils.models.checkpoint import Checkpoint, save_tensors
from ttt_utils.models.inference import Outputs, infer


@dataclass(frozen=True)
class SharedPass:
    ids: np.ndarray  # ascending
    outputs: Outputs
    seconds_per_photo: float

    @staticmethod
    def empty() -> "SharedPass":
        return SharedPass(np.empty(0, dtype=int), Outputs(torch.empty(0, 0), torch.empty(0, 0)), 0.0)

    def of(self, photos: Photos) -> Outputs:
        rows = torch.from_numpy(self.ids.searchsorted(photos.ids))
        return Outputs(self.outputs.features[rows], self.outputs.logits[rows])


def shared_pass(checkpoint: Checkpoint, photos: Photos, cache: Path) -> SharedPass:
    photos = photos[photos.ids.argsort()]
    path = cache / "passes" / f"{fingerprint(infer, checkpoint, photos, hardware())}.safetensors"
    if not path.exists():
        model, started = checkpoint.load(), time.perf_counter()
        outputs = infer(model, photos)
        save_tensors(path, outputs._asdict() | {"seconds": torch.tensor(time.perf_counter() - started)}, {})
    stored = load_file(path)
    outputs = Outputs(stored["features"], stored["logits"])
    return SharedPass(photos.ids, outputs, float(stored["seconds"]) / max(1, len(photos)))
