"""Our side: the functions that the notebooks call, reading from the pixel cache."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from timing import BATCH, CLASSES, LR, ON_GPU, PHOTOS, SIZE, per_second

from ttt_utils.data.photos import Labelled, Photos
from ttt_utils.data.pixels import store
from ttt_utils.device import device, precision
from ttt_utils.models.backbone import Architecture
from ttt_utils.models.inference import infer
from ttt_utils.models.network import Network, Spec
from ttt_utils.models.training import Recipe, make_optimiser, train_epoch


def peak_gflops() -> float:
    side = 8192 if ON_GPU else 2048
    matrix = torch.randn(side, side, device=device(), dtype=precision())
    return max(per_second(lambda: [matrix @ matrix for _ in range(4)], 8 * side**3 / 1e9) for _ in range(3))


def photos_per_second(task: str, cache: Path) -> float:
    rng, ids = np.random.default_rng(0), np.arange(PHOTOS[task])
    pixels = store(cache / "pixels", rng.integers(256, size=(len(ids), SIZE, SIZE, 3), dtype=np.uint8), len(ids))
    photos = Photos(pixels, ids, ids, ids, ids)
    model = Network(Spec(Architecture("resnet50"), tuple(map(str, range(CLASSES))), (SIZE, SIZE))).placed()
    if task == "inference":
        return per_second(lambda: infer(model, photos), len(ids))
    recipe = Recipe(batch_size=BATCH, optimiser="sgd", lr=LR, schedule="constant", views="none")
    labelled, optimiser = Labelled(photos, rng.integers(CLASSES, size=len(ids))), make_optimiser(model, recipe)
    return per_second(lambda: train_epoch(model, optimiser, labelled, recipe, 0), len(ids))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(peak_gflops() if sys.argv[1] == "peak" else photos_per_second(sys.argv[1], Path(scratch)))
