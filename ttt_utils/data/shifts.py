"""Copies of one split with other pixels: corrupted, noisy, or several in a row."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from ttt_utils.data.dataset import Dataset
from ttt_utils.data.pixels import in_threads, store
from ttt_utils.errors import StudyError, unknown

# Hendrycks and Dietterich's fifteen, through the `imagecorruptions` library.
BENCHMARK = (
    *("gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    *("snow", "frost", "fog", "brightness", "contrast", "elastic_transform", "pixelate", "jpeg_compression"),
)
# Sensor faults for the demo, which must run without that library and its OpenCV.
FAULTS: dict[str, Callable[[np.ndarray, int, np.random.Generator], np.ndarray]] = {
    "clean": lambda photos, severity, rng: photos,
    "grain": lambda photos, severity, rng: photos + rng.normal(0, 8 * severity, photos.shape),
    "haze": lambda photos, severity, rng: photos + 0.15 * severity * (200.0 - photos),
}
CHUNK = 250


def check_corruption(name: str) -> None:
    if name not in (*BENCHMARK, *FAULTS):
        raise unknown("corruption", name, (*BENCHMARK, *FAULTS))
    if name in BENCHMARK and not find_spec("imagecorruptions"):
        raise StudyError(f"The corruption {name} needs an extra. Run: pip install 'ttt-utils[corruptions]'")


def corrupted(data: Dataset, split: str, name: str, severity: int) -> Dataset:
    """Severity runs from 1 to 5. The same photos always get the same corruption."""
    check_corruption(name)
    photos = data.photos(data.split(split))

    def draw(rows: np.ndarray) -> np.ndarray:
        starts, chunk_of = np.unique(rows // CHUNK * CHUNK, return_inverse=True)
        chunks = joblib.Parallel(-1 if name in BENCHMARK else 1)(
            joblib.delayed(_corrupt)(photos.pixels.array[photos.ids[at : at + CHUNK]], name, severity, f"{split} {at}")
            for at in starts
        )
        return np.concatenate(chunks)[chunk_of * CHUNK + rows % CHUNK]

    return with_pixels(data, split, name, draw)


def official(data: Dataset, folder: Path, name: str, severity: int) -> Dataset:
    """The test split from the published CIFAR-C arrays, which stack five severities of the whole test set."""
    labels = data.split("test")["label"].to_numpy()
    level = slice((severity - 1) * len(labels), severity * len(labels))
    try:
        photos, their_labels = (np.load(folder / f"{file}.npy", mmap_mode="r")[level] for file in (name, "labels"))
    except (OSError, ValueError, EOFError):
        raise StudyError(
            f"{folder} lacks a whole {name}.npy or labels.npy. Extract the CIFAR-C archive again."
        ) from None
    if len(photos) != len(labels) or not np.array_equal(labels, their_labels):
        raise StudyError(f"{folder} was made from other test images than these. Use the whole official test set.")
    return with_pixels(data, "test", name, lambda rows: photos[rows])


def noisy(data: Dataset, split: str, variance: float) -> Dataset:
    """Gaussian noise on pixels in [0, 1], clipped. Each level scales the same draws."""
    photos = data.photos(data.split(split))

    def one(position: int) -> np.ndarray:
        row = photos.ids[position]
        photo = photos.pixels.array[row]
        noise = np.random.default_rng(photos.pixels.digests[row]).standard_normal(photo.shape, np.float32)
        return (photo + 255 * variance**0.5 * noise).clip(0, 255).round().astype(np.uint8)

    return with_pixels(data, split, f"noise {variance:g}", partial(in_threads, one))


def in_a_row(parts: Sequence[Dataset], split: str) -> Dataset:
    """The whole catalogs of `parts`, one after another, as one split. It has the first one's source and shift."""
    photos = [part.photos(part.catalog) for part in parts]
    origins = np.repeat(np.arange(len(parts)), [len(part) for part in photos])
    ids = np.concatenate([part.ids for part in photos])
    joined = parts[0].keeping(pd.concat(part.catalog for part in parts).assign(split=split))
    return with_pixels(
        joined, split, joined.shift, lambda rows: [photos[origins[row]].pixels.array[ids[row]] for row in rows]
    )


def with_pixels(data: Dataset, split: str, name: str, draw: Callable[[np.ndarray], Any]) -> Dataset:
    """One split with other pixels. `draw` makes those at some positions in the split."""
    rows = data.split(split).reset_index(drop=True)
    pixels = store(data.cache, len(rows), data.photos(rows).size, lambda at: {"photo": draw(at)})
    return replace(data.keeping(rows), pixels=pixels, shift=name)


def _corrupt(photos: np.ndarray, name: str, severity: int, chunk: str) -> np.ndarray:
    seed = zlib.crc32(f"{name} {chunk}".encode())
    rng = np.random.default_rng(seed)
    if name in FAULTS:
        return FAULTS[name](photos, severity, rng).clip(0, 255).round().astype(np.uint8)
    from imagecorruptions import corrupt

    np.random.seed(seed)  # noqa: NPY002 - the library draws from the global generator, but for two corruptions
    corrupted_photos = []
    for photo in photos:
        options = {"seed": int(rng.integers(2**31))} if name in ("impulse_noise", "glass_blur") else {}
        corrupted_photos.append(corrupt(np.array(photo), severity, name, **options))
    return np.stack(corrupted_photos)
