"""The evaluator, which is the stream loop plus labels, and the choice of settings on the validation split."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from ttt_utils.cluster import each
from ttt_utils.data.dataset import Dataset
from ttt_utils.errors import StudyError
from ttt_utils.evaluation.protocols import POOLED, Protocol
from ttt_utils.evaluation.streams import checked, prepare, run_streams
from ttt_utils.methods.base import Method
from ttt_utils.metrics import scores
from ttt_utils.models.checkpoint import Checkpoint
from ttt_utils.models.model import Model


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
    trace: pd.DataFrame = field(default_factory=pd.DataFrame)  # per stream and step: the losses, and watched scores
    seconds: float = 0.0
    updates: float = 0.0  # of the weights, in the mean stream
    features: pd.DataFrame = field(default_factory=pd.DataFrame)  # after adaptation, if watched
    passes: Mapping[int, pd.DataFrame] = field(default_factory=dict)  # the predictions after each, if continual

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

    def after(self, passes: int) -> "Evaluation":
        """A continual run as it stood after so many passes. After 0, only its probe has been answered."""
        if passes not in self.passes:
            return self  # it diverged before then, or it never changes
        share = passes / max(1, *self.passes)
        return replace(
            self,
            predictions=self.passes[passes].loc[self.predictions.index],
            trace=self.trace.head(round(share * len(self.trace))),
            seconds=share * self.seconds,
            updates=share * self.updates,
        )

    def oracle(self) -> "Evaluation":
        """Each watched stream stopped where its own labels say it was most accurate. Never a fair result."""
        stopped = self.predictions.assign(prediction=self.predictions["oracle"], confidence=np.nan)
        return replace(self, predictions=stopped, labels_used=self.labels_used + len(stopped))


def joined(runs: Sequence[Evaluation]) -> Evaluation:
    """Runs on different photos, such as the folds of a cross-validation, as one. It names the first one's settings."""
    return replace(
        runs[0],
        predictions=pd.concat(run.predictions for run in runs).sort_index(kind="stable"),
        trace=pd.concat((run.trace for run in runs), ignore_index=True),
        seconds=sum(run.seconds for run in runs),
        updates=float(np.mean([run.updates for run in runs])),
    )


def evaluate(
    data: Dataset,
    model: Model | Checkpoint,
    method: Method,
    protocol: Protocol = POOLED,
    split: str = "test",
    seed: int | None = None,
    watch: int = 0,
) -> Evaluation:
    """`seed` defaults to the model's. `watch` also scores every so many steps, where the method cannot see it."""
    if not isinstance(model, Model | Checkpoint):
        raise StudyError("Photos must be normalised for your model. Pass ttt.wrap(model, classes, size, mean, std).")
    if not isinstance(protocol, Protocol):
        raise StudyError(f"{protocol!r} is not a protocol. Give one such as ttt.POOLED or ttt.PER_CAMERA.")
    rows = data.split(split)
    method = checked(method)
    seed = model.seed if seed is None else seed
    if rows.empty:
        raise StudyError(f"{data.about.name} has no photos in the '{split}' split. Choose another split.")
    if (model.spec.classes, model.spec.size) != (data.classes, data.pixels.size):
        raise StudyError(f"{model.name} has other classes or another photo size than this data. Give both the same.")
    prepared = prepare(data.cache, model, method, data.source())
    results = run_streams(model, data.photos(rows), method, prepared, protocol, seed, watch)
    tables, features, passes = [], [], {}
    steps: list[dict[str, Any]] = []
    for stream, result in results:
        scored = rows.iloc[stream.scored]
        table = _table(scored, *result.probabilities.max(1))
        snapshots = {moment: _table(scored, *top) for moment, top in result.snapshots.items()}
        if stream.segments:
            passes, snapshots = snapshots, {}
        elif watch:
            best = max([*snapshots.values(), table], key=lambda then: (then["prediction"] == then["label"]).sum())
            table["oracle"] = best["prediction"].mask(table["prediction"].isna())
        watched = {
            step: scores(then["label"].to_numpy(), then["prediction"].to_numpy(int)) for step, then in snapshots.items()
        }
        steps += [
            {"stream": stream.name, "step": step, **log, **watched.get(step, {})}
            for step, log in enumerate(result.logs, 1)
        ]
        tables.append(table)
        features.append(pd.DataFrame(result.features.numpy(), scored.index[: len(result.features)]))
    return Evaluation(
        model=model.name,
        method=method,
        protocol=protocol.name,
        shift=data.shift,
        split=split,
        seed=seed,
        labels_used=int(prepared.get("labels_used", 0)),
        predictions=pd.concat(tables).loc[rows.index],
        trace=pd.DataFrame(steps, columns=None if steps else ["stream", "step"]),
        seconds=sum(result.seconds for _, result in results),
        updates=sum(step.get("updates", "loss" in step) for step in steps) / len(results),
        features=pd.concat(features),
        passes=passes,
    )


def _table(rows: pd.DataFrame, confidence: Tensor, classes: Tensor) -> pd.DataFrame:
    prediction = pd.Series(classes.numpy(), rows.index, "Int64").mask(confidence.isnan().numpy())
    return rows[["path", "camera", "sequence", "label"]].assign(
        prediction=prediction, confidence=confidence.numpy(), position=range(len(rows))
    )


@dataclass(frozen=True, eq=False)
class Tuning:
    best: Method
    protocol: str
    grid: Mapping[str, Sequence[Any]]
    candidates: pd.DataFrame  # the grid's settings and their validation scores, which are NaN on divergence

    @property
    def chosen(self) -> dict[str, Any]:
        return {name: getattr(self.best, name) for name in self.grid}

    @property
    def edges(self) -> list[str]:
        """Settings whose winner is the lowest or highest value tried, so that a better one may lie beyond."""
        return [
            name
            for name, values in self.grid.items()
            if type(values[0]) in (int, float) and values[1:] and self.chosen[name] in (min(values), max(values))
        ]


def tune(
    data: Dataset | Sequence[Dataset],
    model: Model | Checkpoint,
    method: Method,
    protocol: Protocol = POOLED,
    grid: Mapping[str, Sequence[Any]] | None = None,
) -> Tuning:
    """The best mean macro-F1 on `val` over `data`, among the combinations of `grid` (by default the method's)."""
    grid = checked(method).grid if grid is None else grid
    settings = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    methods = [checked(method, **setting) for setting in settings]

    def validate(candidate: Method) -> pd.Series:
        runs = [
            evaluate(shifted, model, candidate, protocol, "val")
            for shifted in ([data] if isinstance(data, Dataset) else data)
        ]
        return pd.DataFrame(run.scores for run in runs).mean(skipna=False)

    candidates = pd.DataFrame(settings).join(pd.DataFrame(each(validate, methods, f"Tuning {method.name}")))
    return Tuning(methods[np.argmax(candidates["macro_f1"].fillna(-1))], protocol.name, grid, candidates)
