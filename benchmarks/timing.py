"""The work and the clock that both sides share."""

import time
from collections.abc import Callable

import torch

ON_GPU = torch.cuda.is_available()
BATCH, SIZE, CLASSES, LR = (128 if ON_GPU else 32), 224, 182, 1e-3
PHOTOS = {"inference": BATCH * (32 if ON_GPU else 4), "training": BATCH * (16 if ON_GPU else 2)}


def per_second(work: Callable[[], object], amount: float) -> float:
    """The second of two calls: the first is warm-up."""
    for _ in range(2):
        started = time.perf_counter()
        work()
        if ON_GPU:
            torch.cuda.synchronize()
    return amount / (time.perf_counter() - started)
