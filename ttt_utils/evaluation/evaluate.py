"""The evaluator: it owns the labels, the order, the resets and the seeds."""

import shutil
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file

from ttt_utils.cache import computed, stored
from ttt_utils.cluster import each
from ttt_utils.data.dataset import Dataset
from ttt_utils.data.photos import Photos
from ttt_utils.device import hardware
from ttt_utils.errors import StudyError
from ttt_utils.evaluation.adaptation import StreamResult, adapt_stream, prepare
from ttt_utils.evaluation.protocols import POOLED, Protocol, Stream
from ttt_utils.fingerprint import fingerprint
from ttt_utils.methods import Method, State
from ttt_utils.metrics import scores
from ttt_utils.models.checkpoint import Checkpoint
from ttt_utils.models.shared_pass import SharedPass


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One method on one split. `predictions` has a row per photo, in the catalog's order and with its index."""

    model: str
    method: Method
    protocol: str
    shift: str
    split: str
    seed: int
    labels_used: int
    predictions: pd.DataFrame
    trace: pd.DataFrame  # a row per stream and step: the losses, and the scores where it was watched
    seconds: float
    features: pd.DataFrame  # after adaptation, if watched; indexed like `predictions`

    @property
    def diverged(self) -> bool:
        return bool(self.predictions["prediction"].isna().any())

    @property
    def scores(self) -> dict[str, float]:
        """NaN if any stream diverged: scoring the rest alone would flatter the method."""
        if self.diverged:
            return {"accuracy": np.nan, "macro_f1": np.nan}
        return scores(self.predictions["label"].to_numpy(), self.predictions["prediction"].to_numpy(int))

    def on(self, rows: pd.DataFrame) -> "Evaluation":
        """The same run, scored on some of its photos."""
        kept = self.predictions[self.predictions.index.isin(rows.index)]
        return replace(self, predictions=kept, seconds=self.seconds * len(kept) / len(self.predictions))

    def oracle(self) -> "Evaluation":
        """Each watched stream stopped where its own labels say it was most accurate. Never a fair result."""
        stopped = self.predictions.assign(prediction=self.predictions["oracle"], confidence=np.nan)
        return replace(self, predictions=stopped, labels_used=self.labels_used + len(stopped))


def evaluate(
    data: Dataset,
    checkpoint: Checkpoint,
    method: Method,
    protocol: Protocol = POOLED,
    split: str = "test",
    seed: int | None = None,
    watch: int = 0,
    prepared_file: Path | None = None,
) -> Evaluation:
    """Each stream's result is cached. `seed` defaults to the model's; `watch` scores every so many steps.

    `prepared_file` stands in for the method's `prepare`, where `data` has no training photos.
    """
    rows, seed = data.split(split), checkpoint.seed if seed is None else seed
    if rows.empty:
        raise StudyError(f"{data.about.name} has no photos in the '{split}' split. Choose another split.")
    if (checkpoint.spec.classes, checkpoint.spec.size) != (data.classes, data.photos(rows).size):
        raise StudyError(f"{checkpoint.path} has other classes or another photo size than this data. Train on it anew.")
    prepared_file = prepared_file or prepare(data, checkpoint, method)
    prepared = load_file(prepared_file) if prepared_file else {}
    shared = cache(partial(method.source_pass, checkpoint, data.photos(rows), data.cache))  # if a stream needs it
    common = fingerprint(adapt_stream, Photos, method, checkpoint, prepared, seed, hardware())

    def run(stream: Stream) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, float]:
        seen, scored = data.photos(stream.seen), data.photos(stream.scored)
        plain = data.cache / "streams" / f"{fingerprint(common, seen.identity, scored.identity)}.safetensors"
        path = plain.with_stem(f"{plain.stem}-{watch}") if watch else plain
        if not path.exists():
            computed(path, partial(_adapt, method, checkpoint, prepared_file, shared(), seen, scored, seed, watch))
            stored(plain, partial(shutil.copyfile, path))  # watching changes no prediction
        result = StreamResult.load(path)
        if not watch:
            result = replace(result, snapshots={}, features=result.features[:0])
        features = pd.DataFrame(result.features.numpy(), stream.scored.index[: len(result.features)])
        return _predictions(stream, result, watch), _trace(stream, result), features, result.seconds

    streams = (POOLED if method.episodic else protocol).streams(rows, seed)
    predictions, traces, features, seconds = zip(
        *each(run, streams, f"{method.name}, {protocol.name}, {split}"), strict=True
    )
    names = checkpoint.name, method, protocol.name, data.shift, split, seed, int(prepared.get("labels_used", 0))
    trace = pd.concat(traces, ignore_index=True)
    return Evaluation(*names, pd.concat(predictions).loc[rows.index], trace, sum(seconds), pd.concat(features))


def _adapt(method: Method, checkpoint: Checkpoint, prepared: Path | None, shared: SharedPass, *stream: Any) -> None:
    adapt_stream(method, State(checkpoint.load(), load_file(prepared) if prepared else {}, shared), *stream)


def predictions_table(rows: pd.DataFrame, probabilities: torch.Tensor) -> pd.DataFrame:
    if ((probabilities.sum(1) - 1).abs() > 0.02).any() or (probabilities < -1e-6).any():
        raise StudyError("The method's answers are not probabilities that sum to 1. Apply softmax to its logits.")
    confidence, classes = probabilities.max(1)
    table = rows[["path", "camera", "label"]].assign(
        prediction=pd.array(classes.numpy(), "Int64"), confidence=confidence.numpy(), position=range(len(classes))
    )
    return table.assign(prediction=table["prediction"].mask(table["confidence"].isna()))


def _predictions(stream: Stream, result: StreamResult, watch: int) -> pd.DataFrame:
    table, classes = predictions_table(stream.scored, result.probabilities), result.probabilities.argmax(1)
    if watch:
        labels = torch.tensor(table["label"].to_numpy())
        best = max([*result.snapshots.values(), classes], key=lambda iterate: int((iterate == labels).sum()))
        table["oracle"] = pd.Series(best.numpy(), table.index, "Int64").mask(table["prediction"].isna())
    return table


def _trace(stream: Stream, result: StreamResult) -> pd.DataFrame:
    labels = stream.scored["label"].to_numpy()
    watched = {step: scores(labels, classes.numpy()) for step, classes in result.snapshots.items()}
    steps = [
        {"stream": stream.name, "step": step, **log, **watched.get(step, {})} for step, log in enumerate(result.logs, 1)
    ]
    return (
        pd.DataFrame(steps) if steps else pd.DataFrame({"stream": pd.array([], "str"), "step": pd.array([], "int64")})
    )
