"""The segments of a stream that never resets: corruptions in turn, or cameras in turn."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from ttt_utils.data.corruptions import with_pixels
from ttt_utils.data.dataset import Dataset
from ttt_utils.data.photos import Photos
from ttt_utils.data.pixels import in_threads
from ttt_utils.evaluation.protocols import Protocol
from ttt_utils.fingerprint import fingerprint


@dataclass(frozen=True, eq=False)
class Segment:
    name: str
    rows: pd.DataFrame  # in the order in which they arrive
    photos: Photos


def noisy(data: Dataset, split: str, variance: float) -> Dataset:
    """One split with Gaussian noise on pixels in [0, 1], clipped. Each level scales the same draws."""
    if not variance:
        return data
    photos = data.photos(data.split(split))
    key = fingerprint(_with_noise, photos, variance)
    draw = partial(in_threads, partial(_with_noise, photos, variance))
    return with_pixels(data, split, f"noise {variance:g}", key, draw)


def _with_noise(photos: Photos, variance: float, position: int) -> np.ndarray:
    photo, digest = (rows[photos.ids[position]] for rows in (photos.pixels.array, photos.pixels.digests))
    noise = np.random.default_rng(digest).standard_normal(photo.shape, np.float32)
    return (photo + 255 * variance**0.5 * noise).clip(0, 255).round().astype(np.uint8)


def cameras_in_turn(data: Dataset, split: str, variance: float = 0, seed: int = 0) -> list[Segment]:
    """Cameras in a seeded order, each with its photos in time order."""
    data = noisy(data, split, variance)
    streams = Protocol("continual", by_camera=True, order="time").streams(data.split(split), seed)
    segments = [Segment(stream.name, stream.seen, data.photos(stream.seen)) for stream in streams]
    return [segments[place] for place in np.random.default_rng(seed).permutation(len(segments))]


def shifts_in_turn(
    shifts: Mapping[str, Dataset], split: str, photos: int, variance: float = 0, seed: int = 0
) -> list[Segment]:
    """A new shuffled sample of at most `photos` from each shifted data set."""
    rng, segments = np.random.default_rng(seed), []
    for name, shifted in shifts.items():
        sample = shifted.split(split).sample(frac=1, random_state=rng).head(photos)
        data = noisy(shifted.keeping(sample), split, variance)
        segments.append(Segment(name, data.split(split), data.photos(data.split(split))))
    return segments
