"""Running one method on one stream. No test label reaches this file."""

import dataclasses
import math
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from ttt_utils.cache import computed
from ttt_utils.data.dataset import Dataset
from ttt_utils.data.photos import Photos
from ttt_utils.device import device, hardware, seeded
from ttt_utils.errors import StudyError
from ttt_utils.fingerprint import fingerprint
from ttt_utils.methods import Method, State
from ttt_utils.methods.base import Log
from ttt_utils.models.checkpoint import Checkpoint, read_details, save_tensors
from ttt_utils.models.inference import infer
from ttt_utils.progress import progress

FEATURES_KEPT = 1000  # photos per watched stream, for pictures of the feature space


@dataclass(frozen=True)
class StreamResult:
    probabilities: Tensor  # all NaN if the method diverged
    logs: list[dict[str, float]]  # one per step
    snapshots: dict[int, Tensor]  # the predicted classes after so many steps
    features: Tensor  # of the first scored photos, after adaptation; empty unless watched
    seconds: float

    @staticmethod
    def load(file: Path) -> "StreamResult":
        tensors, details = load_file(file), read_details(file)
        probabilities, features = tensors.pop("probabilities"), tensors.pop("features")
        snapshots = {step: tensors[str(step)] for step in sorted(map(int, tensors))}
        return StreamResult(probabilities, details["logs"], snapshots, features, details["seconds"])


def prepare(data: Dataset, checkpoint: Checkpoint, method: Method) -> Path | None:
    """The file that holds `method.prepare`'s result, if it has such a step."""
    if type(method).prepare is Method.prepare:
        return None
    names = method.prepared_with
    settings = dataclasses.asdict(method) if names is None else {name: getattr(method, name) for name in names}
    source = data.source()
    key = fingerprint(prepare, type(method), settings, checkpoint, source, hardware())

    def write(file: Path) -> None:
        model = checkpoint.load()
        with seeded("prepare", checkpoint.seed):
            save_tensors(file, method.prepare(model, source), method=method.name)

    return computed(data.cache / "prepared" / f"{key}.safetensors", write)


class Logs(list[Log]):
    """Each step's losses, left on the device: reading one back would make a GPU finish before it gets more work."""

    def diverged_with(self, log: Log) -> bool:
        self.append({name: value.detach() if isinstance(value, Tensor) else value for name, value in log.items()})
        return len(self) % (1 if device().type == "cpu" else 50) == 0 and not _is_finite(self[-1])

    def read(self) -> tuple[list[dict[str, float]], int]:
        """Up to the first that is not finite, and how many come before that one."""
        good = next((place for place, log in enumerate(self) if not _is_finite(log)), len(self))
        return [{name: float(value) for name, value in log.items()} for log in self[: good + 1]], good


def _is_finite(log: Log) -> bool:
    return all(map(math.isfinite, log.values()))


def adapt_stream(method: Method, state: State, seen: Photos, scored: Photos, seed: int, watch: int, file: Path) -> None:
    """Adapt on `seen` and predict `scored`; with `watch`, also predict every so many steps. Stores a `StreamResult`."""
    logs, snapshots = Logs(), {}
    started, watching = time.perf_counter(), 0.0
    with seeded("adapt", seed):
        for step, log in enumerate(progress(method.adapt(state, seen), f"Adapting ({method.name})"), start=1):
            if logs.diverged_with(log):
                break
            if watch and step % watch == 0:
                paused = time.perf_counter()
                if (so_far := _predict(method, state, scored, seed)).isfinite().all():
                    snapshots[str(step)] = so_far.argmax(1)
                watching += time.perf_counter() - paused
    probabilities = _predict(method, state, scored, seed)
    seconds = time.perf_counter() - started - watching + state.shared.seconds_per_photo * len(scored)
    trace, good = logs.read()
    if good < len(logs) or not probabilities.isfinite().all():
        probabilities = torch.full_like(probabilities, torch.nan)
    features = infer(state.model, scored[:FEATURES_KEPT]).features if watch else torch.empty(0, 0)
    save_tensors(file, {"probabilities": probabilities, "features": features, **snapshots}, logs=trace, seconds=seconds)


def _predict(method: Method, state: State, photos: Photos, seed: int) -> Tensor:
    # Its own random numbers, so that predicting between steps cannot change the steps that follow.
    with seeded("predict", seed), torch.no_grad():
        probabilities = method.predict(state, photos).float().cpu()
    if probabilities.shape != (expected := (len(photos), len(state.model.spec.classes))):
        raise StudyError(
            f"{method.name} predicted shape {tuple(probabilities.shape)}, not {expected}. Return one row of class "
            "probabilities per photo."
        )
    return probabilities
