"""Losses that several methods use."""

import math

from torch import Tensor


def entropy(logits: Tensor) -> Tensor:
    """Per photo, in nats."""
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


def reliable_below(logits: Tensor) -> float:
    """E0 = 0.4 ln C, the entropy under which EATA and SAR trust a prediction."""
    return 0.4 * math.log(logits.shape[1])
