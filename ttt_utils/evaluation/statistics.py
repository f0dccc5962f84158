"""What follows from per-photo predictions: paired intervals, the one rule for verdicts, and calibration."""

from collections.abc import Mapping, Sequence
from statistics import mean
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ttt_utils.errors import StudyError
from ttt_utils.evaluation.evaluate import Evaluation
from ttt_utils.metrics import scores_without

SMALLEST_EFFECT = 0.02  # that would matter
RELIABILITY_BINS = 10
Expected = Literal["gain", "loss", "no gain", "no loss"]
Runs = Evaluation | Sequence[Evaluation]  # several are seeds, or shifts, of the same photos


class Interval(NamedTuple):
    """A difference and its 95% interval. It has no ends where there is only one unit."""

    value: float
    low: float
    high: float

    def __neg__(self) -> "Interval":
        return Interval(-self.value, -self.high, -self.low)

    @property
    def verdict(self) -> str:
        if np.isnan(self.value):
            return "diverged"
        return "helps" if judge(self) == "supported" else "harms" if judge(self, "loss") == "supported" else "unclear"


def judge(effect: Interval | None, expected: Expected = "gain", published: float | None = None) -> str:
    """The one rule for every claim. In `effect` and in its `published` size, plus means better."""
    if effect is None:
        return "not run"
    claimed = -effect if expected.endswith("loss") else effect
    is_there = claimed.low > 0
    if expected.startswith("no"):
        return "refuted" if is_there else "supported" if claimed.high < SMALLEST_EFFECT else "too little data"
    if not is_there:
        return "refuted" if claimed.high < min(SMALLEST_EFFECT, abs(published or 1)) else "too little data"
    if published is None:
        return "supported"
    return "same size" if effect.low <= published <= effect.high else "same direction"


def as_list(runs: Runs) -> list[Evaluation]:
    return [runs] if isinstance(runs, Evaluation) else list(runs)


def mean_score(runs: Runs, metric: str = "macro_f1") -> float:
    return mean(run.scores[metric] for run in as_list(runs))


def difference(runs: Runs, baselines: Runs, metric: str = "macro_f1", unit: str | None = None) -> Interval:
    """The mean over pairs of run - baseline, with an interval from leaving out one unit at a time.

    `unit` is a column: by default cameras or, where there is only one, bursts or single images.
    """
    runs = as_list(runs)
    baselines = as_list(baselines)
    photos = runs[0].predictions
    if len(runs) != len(baselines) or not all(run.predictions.index.equals(photos.index) for run in runs + baselines):
        raise StudyError("Runs and baselines must be equally many, and score the same photos.")
    if any(run.diverged for run in runs + baselines):
        return Interval(np.nan, np.nan, np.nan)
    unit = unit or ("camera" if photos["camera"].nunique() > 1 else "sequence" if "sequence" in photos else "path")
    units, names = pd.factorize(photos[unit])
    value = mean_score(runs, metric) - mean_score(baselines, metric)
    if len(names) == 1:
        return Interval(value, np.nan, np.nan)

    def without(groups: np.ndarray, side: list[Evaluation]) -> np.ndarray:
        answers = ((run.predictions["label"].to_numpy(), run.predictions["prediction"].to_numpy(int)) for run in side)
        return np.mean([scores_without(labels, predictions, groups, metric) for labels, predictions in answers], 0)

    # A few cameras can agree by luck, so the error is never taken to be less than that of single photos.
    moves = (without(groups, runs) - without(groups, baselines) - value for groups in (units, np.arange(len(units))))
    return Interval(*np.clip(_jackknife(value, len(names), *moves), -1, 1).tolist())


def _jackknife(value: float, units: int, *moves: np.ndarray) -> Interval:
    """From how far leaving out each unit moves the value, without the usual (units - 1) / units, which runs narrow."""
    reach = float(stdtrit(units - 1, 0.975) * max(map(np.linalg.norm, moves)))
    return Interval(value, value - reach, value + reach)


def compare(
    runs: Mapping[str, Runs], baselines: Runs, metric: str = "macro_f1", unit: str | None = None
) -> pd.DataFrame:
    """A row for each name: its scores, its paired difference from `baselines` in `metric`, and what it cost."""
    rows = {}
    for name, of_name in runs.items():
        seeds = as_list(of_name)
        gain = difference(seeds, baselines, metric, unit)
        rows[name] = {
            "accuracy": mean_score(seeds, "accuracy"),
            "macro_f1": mean_score(seeds),
            "difference": gain.value,
            "low": gain.low,
            "high": gain.high,
            "verdict": gain.verdict,
            "update_steps": mean(run.updates for run in seeds),
            "seconds": mean(run.seconds for run in seeds),
        }
    return pd.DataFrame.from_dict(rows, "index").rename_axis("method")


def mean_interval(values: Sequence[float], weights: Sequence[float] | None = None) -> Interval:
    """The mean, with an interval from leaving out one value at a time."""
    numbers = np.asarray(values)
    shares = np.ones(len(values)) if weights is None else np.asarray(weights)
    value = float(np.average(numbers, weights=shares))
    if len(numbers) == 1:
        return Interval(value, np.nan, np.nan)
    return _jackknife(value, len(numbers), shares * (value - numbers) / (shares.sum() - shares))


def outcomes(runs: Sequence[Evaluation], baselines: Sequence[Evaluation]) -> pd.DataFrame:
    """Every seed's photos, each marked right or wrong before and after adaptation. None may have diverged."""
    table = pd.concat(
        run.predictions.assign(seed=run.seed, before=base.predictions["prediction"])
        for run, base in zip(runs, baselines, strict=True)
    ).astype({"prediction": int, "before": int})
    right = table["prediction"] == table["label"]
    was_right = table["before"] == table["label"]
    return table.assign(right=right, was_right=was_right, corrected=right & ~was_right, corrupted=was_right & ~right)


def reliability(table: pd.DataFrame) -> pd.DataFrame:
    """Mean confidence and accuracy in bins that hold equally many photos."""
    rank = (table["confidence"].rank(method="first").to_numpy() - 1) * RELIABILITY_BINS // len(table)
    return table.groupby(rank).agg(
        confidence=("confidence", "mean"), accuracy=("right", "mean"), photos=("right", "size")
    )


def calibration_error(table: pd.DataFrame) -> float:
    binned = reliability(table)
    return float(np.average((binned["confidence"] - binned["accuracy"]).abs(), weights=binned["photos"]))
