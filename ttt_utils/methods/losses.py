"""Losses that several methods use."""

import math

from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional as F


def entropy(logits: Tensor) -> Tensor:
    """Per photo, in nats."""
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


def reliable_below(logits: Tensor) -> float:
    """E0 = 0.4 ln C, the entropy under which EATA and SAR trust a prediction."""
    return 0.4 * math.log(logits.shape[1])


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The divisor of the logits, between 1/20 and 20, with the lowest cross-entropy."""

    def loss(log_temperature: float) -> float:
        return float(F.cross_entropy(logits / math.exp(log_temperature), labels))

    return math.exp(minimize_scalar(loss, bounds=(-3, 3), method="bounded").x)
