"""Paired differences with 95% intervals, from a bootstrap over cameras."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ttt_utils.evaluation.evaluate import Evaluation
from ttt_utils.metrics import class_counts, scores_of_counts

RESAMPLES = 2000


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        if np.isnan(self.value):
            return "diverged"
        return "helps" if self.low > 0 else "harms" if self.high < 0 else "unclear"


def difference(
    runs: Sequence[Evaluation], baselines: Sequence[Evaluation], metric: str = "macro_f1", unit: str = "camera"
) -> Interval:
    """The mean over pairs of run - baseline. Each resample draws one set of units for all the pairs.

    Pairs are seeds or shifts of the same photos. `unit` is the column to resample: "path" for single photos.
    """
    if any(run.diverged for run in (*runs, *baselines)):
        return Interval(np.nan, np.nan, np.nan)
    photos = runs[0].predictions
    units, names = pd.factorize(photos[unit])
    draws = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
    weights = np.vstack([np.ones(len(names)), draws])

    def resampled(run: Evaluation) -> np.ndarray:
        if not run.predictions.index.equals(photos.index):
            raise ValueError("Paired runs must score the same photos")
        counts = class_counts(run.predictions["label"].to_numpy(), run.predictions["prediction"].to_numpy(int), units)
        return scores_of_counts(np.tensordot(weights, counts, 1))[metric]

    gaps = np.mean([resampled(run) - resampled(base) for run, base in zip(runs, baselines, strict=True)], 0)
    # One camera says nothing about how cameras vary.
    low, high = np.quantile(gaps[1:], [0.025, 0.975]) if len(names) > 1 else (np.nan, np.nan)
    return Interval(float(gaps[0]), float(low), float(high))


def extra_gain(
    runs: Sequence[Evaluation],
    baselines: Sequence[Evaluation],
    other_runs: Sequence[Evaluation],
    other_baselines: Sequence[Evaluation],
) -> Interval:
    """How much more `runs` gain over their baselines than `other_runs` over theirs. All four are equally many."""
    half = difference([*runs, *other_baselines], [*baselines, *other_runs])
    return Interval(*(2 * end for end in half))


def mean_interval(values: Sequence[float], weights: Sequence[float] | None = None) -> Interval:
    """The mean, from a bootstrap over the values themselves."""
    numbers, shares = np.asarray(values), np.ones(len(values)) if weights is None else np.asarray(weights)
    drawn = np.random.default_rng(0).choice(len(numbers), (RESAMPLES, len(numbers)))
    means = np.average(numbers[drawn], 1, shares[drawn])
    low, high = np.quantile(means, [0.025, 0.975]) if len(numbers) > 1 else (np.nan, np.nan)
    return Interval(float(np.average(numbers, weights=shares)), float(low), float(high))
