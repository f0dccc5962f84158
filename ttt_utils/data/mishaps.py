"""A split as if its cameras had gone wrong in ways that mislead a method which relies on them."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from PIL import Image

from ttt_utils.data.corruptions import with_pixels
from ttt_utils.data.dataset import Dataset
from ttt_utils.data.pixels import in_threads
from ttt_utils.fingerprint import fingerprint

STILL_SHARE = 0.8


def stopped_clock(data: Dataset, split: str) -> Dataset:
    return replace(data.keeping(data.split(split).assign(time=pd.Timestamp("2000-01-01"))), shift="stopped clock")


def moving_camera(data: Dataset, split: str) -> Dataset:
    """Each photo shows its own random 70% of the height and width."""
    photos = data.photos(data.split(split))
    sides, corners = np.array(photos.size[::-1]), np.random.default_rng(0).uniform(0, 0.3, (len(photos), 2))

    def moved(row: int) -> np.ndarray:
        window = (*(corners[row] * sides), *(corners[row] * sides + 0.7 * sides))
        return np.asarray(Image.fromarray(data.pixels.array[photos.ids[row]]).resize(photos.size[::-1], box=window))

    return with_pixels(data, split, "moving camera", fingerprint(moving_camera, photos), partial(in_threads, moved))


def still_animal(data: Dataset, split: str) -> Dataset:
    """In most of each camera's bursts, every frame becomes the same one of its photos, with fresh sensor noise."""
    rows, rng = data.split(split), np.random.default_rng(0)
    sitter = rows.index.to_series().groupby(rows["camera"]).transform(lambda ids: rng.choice(ids))
    bursts, names = pd.factorize(rows["sequence"])
    shown = sitter.where((rng.random(len(names)) < STILL_SHARE)[bursts], rows.index)

    def noisy(row: int) -> np.ndarray:
        pixels = data.pixels.array[shown.iloc[row]]
        noise = np.random.default_rng(row).normal(0, 1, (*pixels.shape[:2], 1))
        return (pixels + noise).clip(0, 255).round().astype(np.uint8)

    relabelled = data.keeping(rows.assign(label=rows.loc[shown, "label"].to_numpy()))
    key = fingerprint(still_animal, data.photos(rows))
    return with_pixels(relabelled, split, "still animal", key, partial(in_threads, noisy))


MISHAPS = {"stopped clock": stopped_clock, "moving camera": moving_camera, "still animal": still_animal}
