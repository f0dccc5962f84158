"""The work and the clock that both sides share. It does not import `ttt_utils`, so the peer runs without it."""

import json
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import torch

ON_GPU = torch.cuda.is_available()
MORE = 16 if ON_GPU else 1  # a GPU needs more work to be timed
SIZE, BATCH, LR = (224, 224), 128 if ON_GPU else 32, 1e-3
PHOTOS = {"inference": 192, "training": 128, "tent": 128, "shot": 64, "tttpp": 32, "feeding": 2048}
PHOTOS |= dict.fromkeys(["adapt-tent", "adapt-eata"], PHOTOS["tent"])
SHOT = {"lr": LR, "epochs": 1, "batch_size": BATCH}
TTTPP = {"lr": LR, "epochs": 2, "refresh_epochs": 0, "batch_size": BATCH // 2, "queue": BATCH}
# Notebook 05, as a profile. Each method tries the four candidates of its own grid.
COMPARISON = {
    "extends": "cct-night",
    "seeds": 1,
    "folds": 0,
    "backbone": "resnet18",
    "height": 96,
    "width": 128,
    "epochs": 4,
    "training": {"lr": 3e-4, "views": "gentle", "balance": False},
    "joint": {"lr": 1e-4, "views": "simclr"},
    "methods": ["source", "bn", "tent", "shot", "tttpp"],
    "protocols": ["per-camera"],
    "tuning": {
        "bn": {"batch_size": 64},
        "tent": {"batch_size": 64},
        "shot": {"epochs": 2, "batch_size": 32},
        "tttpp": {"epochs": 4, "batch_size": 32, "queue": 128},
    },
    "show_photos": False,
}


def rows_of(task: str, home: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The lines of metadata.csv to summarise the source with, and those that the task is timed on."""
    table = pd.read_csv(home / "data" / "metadata.csv").sample(frac=1, random_state=0)
    others, count = table.query("split != 'train'"), PHOTOS[task] * MORE
    return table.query("split == 'train'").head(3 * BATCH), others.iloc[[row % len(others) for row in range(count)]]


def timed(work: Callable[[], object]) -> tuple[float, object]:
    started, result = time.perf_counter(), work()
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter() - started, result


def report(warm_up: Callable[[], object], work: Callable[[], float]) -> None:
    (before, _), (seconds, score) = timed(warm_up), timed(work)
    print(json.dumps({"warm_up": before, "seconds": seconds, "score": float(score)}))
