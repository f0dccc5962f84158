"""The one loop that runs every method under every protocol. No test label reaches this file."""

import copy
import math
import time
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ttt_utils.cache import cached, resumed, save_progress
from ttt_utils.cluster import each
from ttt_utils.data.dataset import SourceData
from ttt_utils.data.photos import Photos
from ttt_utils.device import device, keeping_memory, seeded
from ttt_utils.errors import StudyError, validated
from ttt_utils.evaluation.protocols import POOLED, Continual, Protocol, Stream
from ttt_utils.fingerprint import Keyed, fingerprint
from ttt_utils.methods.base import Log, Method, OnlineMethod, State, take_step
from ttt_utils.models.checkpoint import Checkpoint
from ttt_utils.models.inference import SharedPass, infer
from ttt_utils.models.model import Model
from ttt_utils.progress import progress

FEATURES_KEPT = 1000  # photos per watched stream, for pictures of the feature space
SECONDS_BETWEEN_SAVES = 30.0  # of a continual stream


class StreamResult(NamedTuple):
    probabilities: Tensor  # all NaN if the method diverged
    logs: list[dict[str, float]]  # one per step
    snapshots: dict[int, tuple[Tensor, Tensor]]  # confidences and classes, by step or, if continual, by pass
    features: Tensor  # of the first scored photos, after adaptation; empty unless watched
    seconds: float
    details: dict[str, Tensor]  # a row per scored photo


def checked(method: Method, **changes: Any) -> Method:
    """With `changes`, and with each setting of the type and in the range that its annotation gives."""
    if not isinstance(method, Method):
        raise StudyError(f"{method!r} is not a method. Give an instance, such as ttt.Tent(lr=1e-3).")
    if vars(method).keys() - {field.name for field in fields(method)} and not changes:
        return method  # it has an __init__ of its own, which we cannot call
    given = {
        field.name: value for field in fields(method) if (value := getattr(method, field.name)) is not field.default
    }
    return validated(type(method), given | changes, method.name) if given or changes else method


@keeping_memory()
def prepare(cache: Path | None, model: Model | Checkpoint, method: Method, source: SourceData) -> dict[str, Tensor]:
    """`method.prepare`, which is shared by all the settings that its code does not read."""
    if type(method).prepare is Method.prepare:
        return {}
    return _prepare(cache, model, Keyed(method, fingerprint(method, only="prepare")), source)


@cached("prepared", heavy=True)
def _prepare(model: Model | Checkpoint, method: Keyed, source: SourceData) -> dict[str, Tensor]:
    loaded = model.load()
    with seeded("prepare", model.seed), torch.enable_grad():
        return {name: tensor.detach().cpu().clone() for name, tensor in method.value.prepare(loaded, source).items()}


@keeping_memory()
def run_streams(
    model: Model | Checkpoint,
    photos: Photos,
    method: Method,
    prepared: dict[str, Tensor],
    protocol: Protocol,
    seed: int,
    watch: int = 0,
) -> list[tuple[Stream, StreamResult]]:
    """Each stream's result is cached. With `watch`, its photos are also predicted every so many steps."""
    if isinstance(protocol, Continual):
        check_continual(method)
    shared = SharedPass(model, photos)
    keyed = Keyed((method, prepared), photos.cache and fingerprint(method, prepared))

    def run(stream: Stream) -> tuple[Stream, StreamResult]:
        parts = photos[stream.seen], photos[stream.scored], stream.segments, stream.passes
        return stream, StreamResult(*_run(photos.cache, shared, keyed, *parts, seed, watch))

    streams = (POOLED if method.episodic else protocol).streams(photos, seed)
    return each(run, streams, f"{method.name}, {protocol.name}")


def check_continual(method: Method) -> None:
    if not (isinstance(method, OnlineMethod) or method.episodic):
        raise StudyError(f"{method.name} needs a whole stream at once, so it cannot run continually. Leave it out.")


def in_given_order(results: list[tuple[Stream, StreamResult]], detail: str | None = None) -> Tensor:
    """The probabilities, or one `detail`."""
    positions = np.concatenate([stream.scored for stream, _ in results])
    parts = [result.details[detail] if detail else result.probabilities for _, result in results]
    return torch.cat(parts)[positions.argsort()]


@cached("streams", heavy=True)
def _run(
    shared: SharedPass,
    keyed: Keyed,
    seen: Photos,
    scored: Photos,
    segments: tuple[int, ...],
    passes: int,
    seed: int,
    watch: int,
    *,
    scratch: Path | None = None,
) -> tuple[Any, ...]:
    method, prepared = keyed.value
    run = _Run(method, State(shared.model.load(), copy.deepcopy(prepared), shared), scored, seed)
    with seeded("adapt", seed), torch.enable_grad():
        steps = run.continually(seen, segments, passes, scratch) if segments else method.adapt(run.state, seen)
        for log in progress(steps, f"Adapting ({method.name})"):
            # Left on the device: reading a loss back would make a GPU finish before it gets more work.
            run.logs.append(
                {name: value.detach() if isinstance(value, Tensor) else value for name, value in log.items()}
            )
            if len(run.logs) % (1 if device().type == "cpu" else 50) == 0 and not _is_finite(run.logs[-1]):
                break
            if watch and len(run.logs) % watch == 0:
                run.snapshot(len(run.logs))
    probabilities = run.predict()
    seconds = run.seconds() + shared.seconds_per_photo * len(scored)
    if not (all(map(_is_finite, run.logs)) and probabilities.isfinite().all()):
        probabilities = torch.full_like(probabilities, torch.nan)
    features = infer(run.state.model, scored[:FEATURES_KEPT]).features if watch else torch.empty(0, 0)
    logs = [{name: float(value) for name, value in log.items()} for log in run.logs]
    return probabilities, logs, run.snapshots, features, seconds, method.details(run.state, scored)


class _Run:
    """One method on one stream."""

    def __init__(self, method: Any, state: State, scored: Photos, seed: int) -> None:
        self.method, self.state, self.scored, self.seed = method, state, scored, seed
        self.logs: list[Log] = []
        self.snapshots: dict[int, tuple[Tensor, ...]] = {}
        self.started = time.perf_counter() - state.shared.seconds_waited

    def seconds(self) -> float:
        """Less the snapshots and the shared pass, which only the first method to use it would wait for."""
        return time.perf_counter() - self.state.shared.seconds_waited - self.started

    def predict(self, first: int = 0) -> Tensor:
        """The scored photos before the `first` are left without an answer."""
        photos = self.scored[first:]
        # Its own random numbers, so that predicting between steps cannot change the steps that follow.
        with seeded("predict", self.seed), torch.no_grad():
            probabilities = self.method.predict(self.state, photos).detach().float().cpu()
        if probabilities.shape != (expected := (len(photos), len(self.state.model.spec.classes))):
            raise StudyError(
                f"{self.method.name} predicted shape {tuple(probabilities.shape)}, not {expected}. Return one row of "
                "class probabilities per photo."
            )
        if ((probabilities.sum(1) - 1).abs() > 0.02).any() or (probabilities < -1e-6).any():
            raise StudyError("The method's answers are not probabilities that sum to 1. Apply softmax to its logits.")
        return nn.functional.pad(probabilities, (0, 0, first, 0), value=torch.nan)

    def snapshot(self, moment: int, first: int = 0) -> None:
        before = self.seconds()
        if all(map(_is_finite, self.logs)) and (so_far := self.predict(first))[first:].isfinite().all():
            self.snapshots[moment] = tuple(so_far.max(1))
        self.started += self.seconds() - before

    def continually(self, seen: Photos, segments: tuple[int, ...], passes: int, scratch: Path | None) -> Iterator[Log]:
        """An online method's steps over all the passes. A stream this long resumes from its last save."""
        method, state = self.method, self.state
        batches = [
            batch
            for rows in np.split(np.arange(len(seen)), np.cumsum(segments))
            for batch in seen[rows].batches(method.batch_size)
        ]
        method.start(state)
        state.memory |= resumed(scratch, state.memory | {"_model": state.model}) if scratch else {}
        if "_done" in state.memory:
            self.logs, self.snapshots, state.answers, seconds = state.memory.pop("_done")
            self.started -= seconds
        elif len(self.scored) > len(seen):
            self.snapshot(0, first=len(seen))
        saved = time.perf_counter()
        for step in range(len(self.logs), passes * len(batches)):
            with seeded("step", self.seed, step):  # so that a resumed run draws the same numbers
                log = take_step(method, state, batches[step % len(batches)])
            yield log
            if (step + 1) % len(batches) == 0:
                self.snapshot((step + 1) // len(batches))
            if scratch and time.perf_counter() - saved >= SECONDS_BETWEEN_SAVES:
                memory = {name: part for name, part in state.memory.items() if not _made_by_start(part)}
                done = self.logs, self.snapshots, state.answers, self.seconds()
                save_progress(scratch, memory | {"_model": state.model, "_done": done})
                saved = time.perf_counter()


def _is_finite(log: Log) -> bool:
    return all(map(math.isfinite, log.values()))


def _made_by_start(part: object) -> bool:
    """Functions and lists of the model's own parameters, which cannot be saved."""
    if isinstance(part, list):
        return any(isinstance(item, nn.Parameter) for item in part)
    return callable(part) and not isinstance(part, nn.Module)
