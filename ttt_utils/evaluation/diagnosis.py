"""What went wrong, from per-photo predictions alone. Each figure is a mean over the runs' seeds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import entropy

from ttt_utils.evaluation.evaluate import Evaluation


def outcomes(runs: Sequence[Evaluation], baselines: Sequence[Evaluation]) -> pd.DataFrame:
    """Every seed's photos, each marked right or wrong before and after adaptation. None may have diverged."""
    table = pd.concat(
        run.predictions.assign(seed=run.seed, before=base.predictions["prediction"])
        for run, base in zip(runs, baselines, strict=True)
    ).astype({"prediction": int, "before": int})
    right, was_right = table["prediction"] == table["label"], table["before"] == table["label"]
    return table.assign(right=right, was_right=was_right, corrected=right & ~was_right, corrupted=was_right & ~right)


def effective_classes(classes: pd.Series) -> float:
    """exp(entropy) of a class histogram: 1 when every photo has one class, C when all C are equally common."""
    return float(np.exp(entropy(classes.value_counts())))


def spread_per_camera(table: pd.DataFrame, column: str) -> float:
    return float(table.groupby(["seed", "camera"])[column].agg(effective_classes).mean())


def reliability(table: pd.DataFrame, bins: int = 10) -> pd.DataFrame:
    """Mean confidence and accuracy in bins that hold equally many photos."""
    rank = (table["confidence"].rank(method="first").to_numpy() - 1) * bins // len(table)
    return table.groupby(rank).agg(
        confidence=("confidence", "mean"), accuracy=("right", "mean"), photos=("right", "size")
    )


def calibration_error(table: pd.DataFrame) -> float:
    binned = reliability(table)
    return float(np.average((binned["confidence"] - binned["accuracy"]).abs(), weights=binned["photos"]))
