"""The continual protocol: one model meets segment after segment, and is never told where one ends."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ttt_utils.cache import computed
from ttt_utils.data.dataset import Dataset
from ttt_utils.data.photos import Photos
from ttt_utils.device import hardware, seeded
from ttt_utils.errors import StudyError
from ttt_utils.evaluation.adaptation import Logs, prepare
from ttt_utils.evaluation.evaluate import Evaluation, predictions_table
from ttt_utils.evaluation.segments import Segment
from ttt_utils.fingerprint import fingerprint
from ttt_utils.methods import Method, OnlineMethod, Source, State
from ttt_utils.models.checkpoint import Checkpoint, read_details, save_tensors
from ttt_utils.models.inference import infer
from ttt_utils.models.resuming import resumed, save_progress
from ttt_utils.progress import progress

SECONDS_BETWEEN_SAVES = 30.0


@dataclass(frozen=True, eq=False)
class ContinualRun:
    passes: list[Evaluation]  # over the whole stream; their predictions also have a `segment`
    probes: list[Evaluation]  # on the probe, which nothing learns from: before the stream, then after each pass


@dataclass(frozen=True)
class _Unadapted(OnlineMethod):
    name = "source"

    def answer(self, state: State, batch: Photos) -> Tensor:
        return infer(state.model, batch).logits.softmax(1)


def check_continual(method: Method) -> None:
    if not isinstance(method, OnlineMethod | Source):
        raise StudyError(f"{method.name} needs a whole stream at once, so it cannot run continually. Leave it out.")


def continual(
    data: Dataset,
    checkpoint: Checkpoint,
    method: Method,
    segments: Sequence[Segment],
    probe: Segment | None = None,
    passes: int = 1,
    shift: str = "clean",
) -> ContinualRun:
    """Cached, and resumed from its last save if it was stopped. `data` is the source that methods prepare on."""
    check_continual(method)
    online = method if isinstance(method, OnlineMethod) else _Unadapted(batch_size=1024)
    prepared_file = prepare(data, checkpoint, method)
    prepared = load_file(prepared_file) if prepared_file else {}
    stream = [batch for segment in segments for batch in segment.photos.batches(online.batch_size)]
    probed = list(probe.photos.batches(online.batch_size)) if probe else []
    identities = [segment.photos.identity for segment in (*segments, probe) if segment]
    key = fingerprint(_run, Photos, online, checkpoint, prepared, identities, len(segments), passes, hardware())
    path = computed(
        data.cache / "streams" / f"{key}.safetensors",
        lambda file: _run(online, State(checkpoint.load(), prepared), stream, probed, passes, checkpoint.seed, file),
    )
    stored, details = load_file(path), read_details(path)
    logs = pd.DataFrame(details["logs"]).drop(columns="zero").astype({"pass": int, "step": int})

    def evaluation(parts: Sequence[Segment], probabilities: Tensor, **changes: Any) -> Evaluation:
        rows = pd.concat([part.rows.assign(segment=part.name) for part in parts], ignore_index=True)
        table = predictions_table(rows, probabilities).assign(segment=rows["segment"])
        names = checkpoint.name, method, "continual", shift, rows["split"].iloc[0], checkpoint.seed
        labels_used, nothing = int(prepared.get("labels_used", 0)), pd.DataFrame()
        return replace(Evaluation(*names, labels_used, table, nothing, 0.0, nothing), **changes)

    return ContinualRun(
        [
            evaluation(segments, answers, trace=logs[logs["pass"] == number], seconds=details["seconds"] / passes)
            for number, answers in enumerate(stored["stream"], 1)
        ],
        [evaluation([probe], answers) for answers in stored["probe"]] if probe else [],
    )


def _run(
    method: OnlineMethod, state: State, stream: list[Photos], probe: list[Photos], passes: int, seed: int, path: Path
) -> None:
    classes = len(state.model.spec.classes)
    with seeded("start", seed):
        method.start(state)

    def probed() -> Tensor:
        with seeded("predict", seed), torch.no_grad():
            return torch.cat([torch.empty(0, classes), *(method.answer(state, batch).float().cpu() for batch in probe)])

    state.memory |= resumed(path, state.memory | {"_model": state.model})
    done = state.memory.pop("_done", None) or {"stream": [], "probe": [probed()], "logs": [], "seconds": 0.0}
    logs, saved = Logs(done["logs"]), time.perf_counter()
    for step in progress(range(len(logs), passes * len(stream)), f"Adapting continually ({method.name})"):
        started = time.perf_counter()
        with seeded("step", seed, step):  # so that a resumed run draws the same numbers
            answers, log = method.step(state, stream[step % len(stream)])
        done["stream"].append(answers.detach().float())
        # The zero is NaN if any answer is.
        if logs.diverged_with({"pass": step // len(stream) + 1, "step": step + 1, **log, "zero": 0 * answers.sum()}):
            break
        done["seconds"] += time.perf_counter() - started
        if (step + 1) % len(stream) == 0:
            done["probe"].append(probed())
        if time.perf_counter() - saved >= SECONDS_BETWEEN_SAVES:
            memory = {name: part for name, part in state.memory.items() if not _made_by_start(part)}
            save_progress(path, memory | {"_model": state.model, "_done": done | {"logs": list(logs)}})
            saved = time.perf_counter()
    trace, good = logs.read()
    done |= {
        "stream": [answers.cpu() for answers in done["stream"][:good]],
        "probe": done["probe"][: 1 + good // len(stream)],
    }
    tensors = {}
    for name, shape in (("stream", (passes, sum(map(len, stream)))), ("probe", (passes + 1, sum(map(len, probe))))):
        reached = torch.cat([torch.empty(0, classes), *done[name]])
        after_divergence = torch.full((math.prod(shape) - len(reached), classes), torch.nan)
        tensors[name] = torch.cat([reached, after_divergence]).view(*shape, classes)
    save_tensors(path, tensors, logs=trace, seconds=done["seconds"])


def _made_by_start(part: object) -> bool:
    """Functions and lists of the model's own parameters, which cannot be saved."""
    if isinstance(part, list):
        return any(isinstance(item, nn.Parameter) for item in part)
    return callable(part) and not isinstance(part, nn.Module)
