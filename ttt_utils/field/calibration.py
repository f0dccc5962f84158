"""Confidence as the chance of being right, learnt on validation cameras. It changes no prediction."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit


class Calibration(NamedTuple):
    """A line on the log-odds of the top probability. The default changes nothing."""

    slope: float = 1.0
    shift: float = 0.0

    def __call__(self, confidence: pd.Series) -> pd.Series:
        return expit(self.slope * _log_odds(confidence) + self.shift)


def fit_calibration(predictions: pd.DataFrame) -> Calibration:
    """Platt scaling, with a unit Gaussian prior about no change for when every answer is right."""
    odds = _log_odds(predictions["confidence"]).to_numpy()
    signs = np.where((predictions["prediction"] == predictions["label"]).to_numpy(bool), 1, -1)

    def loss(line: np.ndarray) -> float:
        return -log_expit(signs * (line[0] * odds + line[1])).sum() + np.square(line - Calibration()).sum() / 2

    return Calibration(*minimize(loss, Calibration(), bounds=[(0.01, None), (None, None)]).x.tolist())


def _log_odds(confidence: pd.Series) -> pd.Series:
    return logit(confidence.astype(float).clip(1e-6, 1 - 1e-6))
