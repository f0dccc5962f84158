"""Choosing a method's settings on the validation split."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ttt_utils.cluster import each
from ttt_utils.data.dataset import Dataset
from ttt_utils.evaluation.evaluate import Evaluation, evaluate
from ttt_utils.evaluation.protocols import Protocol
from ttt_utils.methods import Method
from ttt_utils.models.checkpoint import Checkpoint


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
        numeric = {name: values for name, values in self.grid.items() if type(values[0]) in (int, float)}
        return [
            name
            for name, values in numeric.items()
            if len(values) > 1 and self.chosen[name] in (min(values), max(values))
        ]


def tune(
    data: Dataset | Sequence[Dataset],
    checkpoint: Checkpoint,
    method: Method,
    protocol: Protocol,
    grid: Mapping[str, Sequence[Any]] | None = None,
) -> Tuning:
    """The best mean macro-F1 on `val` over `data`, among the combinations of `grid` (by default the method's)."""
    shifts = [data] if isinstance(data, Dataset) else data

    def validate(candidate: Method) -> list[Evaluation]:
        return [evaluate(shifted, checkpoint, candidate, protocol, "val") for shifted in shifts]

    return best_of(method, method.grid if grid is None else grid, protocol.name, validate)


def best_of(
    method: Method, grid: Mapping[str, Sequence[Any]], protocol: str, validate: Callable[[Method], Sequence[Evaluation]]
) -> Tuning:
    settings = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]

    def scored(setting: dict[str, Any]) -> dict[Any, Any]:
        scores = [run.scores for run in validate(replace(method, **setting))]
        return setting | pd.DataFrame(scores).mean(skipna=False).to_dict()

    candidates = pd.DataFrame(each(scored, settings, f"Tuning {method.name}"))
    winner = int(np.argmax(candidates["macro_f1"].fillna(-1)))
    return Tuning(replace(method, **settings[winner]), protocol, grid, candidates)
