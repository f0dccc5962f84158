"""One stored forward pass of a source model, shared by every method that changes no weights."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ttt_utils.cache import computed
from ttt_utils.data.photos import Photos
from ttt_utils.device import hardware
from ttt_utils.fingerprint import fingerprint
from ttt_utils.models.checkpoint import Checkpoint
from ttt_utils.models.inference import Outputs, infer


@dataclass(frozen=True)
class SharedPass:
    """It stays on disk: the logits of iWildCam's views take gigabytes."""

    ids: np.ndarray  # ascending
    folder: Path

    @property
    def seconds_per_photo(self) -> float:
        return float(np.load(self.folder / "seconds.npy")) / len(self.ids) if len(self.ids) else 0.0

    def of(self, photos: Photos) -> Outputs:
        rows = self.ids.searchsorted(photos.ids)
        return Outputs(*(torch.from_numpy(np.load(self.folder / f"{part}.npy", "r")[rows]) for part in Outputs._fields))


NO_PASS = SharedPass(np.empty(0, int), Path())


def shared_pass(checkpoint: Checkpoint, photos: Photos, cache: Path) -> SharedPass:
    key = fingerprint(infer, checkpoint)
    return stored_pass(photos, cache / "passes", key, lambda in_order: [infer(checkpoint.load(), in_order)])


def stored_pass(photos: Photos, home: Path, key: str, batches: Callable[[Photos], Iterable[Outputs]]) -> SharedPass:
    photos = photos[photos.ids.argsort()]

    def write(folder: Path) -> None:
        folder.mkdir()
        started, done = time.perf_counter(), 0
        for outputs in batches(photos):
            for part, rows in outputs._asdict().items():
                shape, mode = (len(photos), *rows.shape[1:]), "r+" if done else "w+"
                array = np.lib.format.open_memmap(folder / f"{part}.npy", mode, np.float32, shape)  # type: ignore[call-overload]
                array[done : done + len(rows)] = rows.numpy()
            done += len(outputs.logits)
        np.save(folder / "seconds.npy", time.perf_counter() - started)

    return SharedPass(photos.ids, computed(home / fingerprint(key, photos, hardware()), write))
