"""Running one method on one stream. No test label reaches this file."""

import dataclasses
import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from ttt_utils.data.dataset import Dataset
from ttt_utils.data.photos import Photos
from ttt_utils.device import hardware, seeded
from ttt_utils.errors import StudyError
from ttt_utils.fingerprint import fingerprint
from ttt_utils.methods import Method, State
from ttt_utils.models.checkpoint import Checkpoint, save_tensors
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
    watch: int


def prepare(data: Dataset, checkpoint: Checkpoint, method: Method) -> Path | None:
    """The file that holds `method.prepare`'s result, if it has such a step."""
    if type(method).prepare is Method.prepare:
        return None
    names = method.prepared_with
    settings = dataclasses.asdict(method) if names is None else {name: getattr(method, name) for name in names}
    source = data.source()
    key = fingerprint(prepare, type(method), settings, checkpoint, source, hardware())
    path = data.cache / "prepared" / f"{key}.safetensors"
    if not path.exists():
        model = checkpoint.load()
        with seeded("prepare", checkpoint.seed):
            save_tensors(path, method.prepare(model, source), {"method": method.name})
    return path


def adapt_stream(
    method: Method, new_state: Callable[[], State], seen: Photos, scored: Photos, seed: int, watch: int = 0
) -> StreamResult:
    """Adapt on `seen` and predict `scored`; with `watch`, also predict every so many steps."""
    state, logs, snapshots = new_state(), [], {}
    started, watching = time.perf_counter(), 0.0
    with seeded("adapt", seed):
        for step, log in enumerate(progress(method.adapt(state, seen), f"Adapting ({method.name})"), start=1):
            logs.append({name: value.item() if isinstance(value, Tensor) else value for name, value in log.items()})
            if not all(map(math.isfinite, logs[-1].values())):
                break
            if watch and step % watch == 0:
                paused = time.perf_counter()
                if (so_far := _predict(method, state, scored, seed)).isfinite().all():
                    snapshots[step] = so_far.argmax(1)
                watching += time.perf_counter() - paused
    probabilities = _predict(method, state, scored, seed)
    seconds = time.perf_counter() - started - watching + state.shared.seconds_per_photo * len(scored)
    if not (probabilities.isfinite().all() and all(map(math.isfinite, logs[-1].values() if logs else ()))):
        probabilities = torch.full_like(probabilities, torch.nan)
    features = infer(state.model, scored[:FEATURES_KEPT]).features if watch else torch.empty(0)
    return StreamResult(probabilities, logs, snapshots, features, seconds, watch)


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


def stored_result(path: Path, watch: int, compute: Callable[[], StreamResult]) -> StreamResult:
    """Watching changes no prediction, so a watched result also serves a caller who does not watch."""
    if path.exists():
        with safe_open(path, "pt") as file:
            details = json.loads(file.metadata()["ttt_utils"])
        if watch in (0, details["watch"]):
            tensors = load_file(path)
            probabilities, features = tensors.pop("probabilities"), tensors.pop("features")
            snapshots = {step: tensors[str(step)] for step in sorted(map(int, tensors))} if watch else {}
            return StreamResult(probabilities, details["logs"], snapshots, features, details["seconds"], watch)
    result = compute()
    tensors = {str(step): classes for step, classes in result.snapshots.items()}
    tensors |= {"probabilities": result.probabilities, "features": result.features}
    save_tensors(path, tensors, {"logs": result.logs, "seconds": result.seconds, "watch": watch})
    return result
