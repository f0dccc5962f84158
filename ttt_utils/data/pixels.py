"""Photos are made once, at the model's input size, into one array on disk; or anew for each use, where it is full."""

import hashlib
import math
import shutil
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from os import fsync
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from ttt_utils.cache import cached_table, stored
from ttt_utils.progress import progress

_ARRAY = "pixels.uint8"
CHUNK = 250  # photos; small ones are made several chunks at a time
CHUNK_BYTES = 2**25
KEPT_BYTES = 2**28
DISK_SHARE = 0.8  # of the free space: models and results need the rest
# From row numbers to columns: `photo`, and any notes. The same row must always give the same photo.
Draw = Callable[[np.ndarray], dict[str, Any]]
_kept_mapped = lru_cache(4)(np.memmap)


@dataclass(frozen=True)
class _Streamed:
    shape: tuple[int, ...]
    draw: Draw

    def __getitem__(self, rows: Any) -> np.ndarray:
        rows = np.asarray(rows)
        return np.asarray(self.draw(rows.ravel())["photo"], np.uint8).reshape(*rows.shape, *self.shape[1:])


@dataclass(frozen=True)
class Pixels:
    folder: Path
    shape: tuple[int, ...]  # photos, height, width, 3
    draw: Draw | None  # if they did not fit on the disk

    @property
    def array(self) -> Any:
        """Bytes, to index by rows. A large array is mapped anew each time, so that what is read leaves memory."""
        if self.draw:
            return _Streamed(self.shape, self.draw)
        mapped = _kept_mapped if math.prod(self.shape) < KEPT_BYTES else np.memmap
        return mapped(str(self.folder / _ARRAY), np.uint8, "r", shape=self.shape)

    @property
    def notes(self) -> pd.DataFrame:
        return pd.read_parquet(self.folder / "notes.parquet")

    @cached_property
    def digests(self) -> np.ndarray:
        return self.notes["digest"].to_numpy()


def store(folder: Path, count: int, size: tuple[int, int], draw: Draw) -> Pixels:
    """Resumes from the last finished chunk, and holds no more than one in memory."""
    shape = (count, *size, 3)
    stored(folder, partial(_fill, shape, draw))
    return Pixels(folder, shape, None if (folder / _ARRAY).exists() else draw)


def in_threads(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(joblib.cpu_count()) as threads:
        return list(threads.map(function, items))


def _fill(shape: tuple[int, ...], draw: Draw, folder: Path) -> None:
    file, each, free = folder.with_name(_ARRAY), math.prod(shape[1:]), shutil.disk_usage(folder.parent).free
    if not any(folder.parent.glob("*.parquet")) and math.prod(shape) <= DISK_SHARE * free:
        file.touch()
    if not file.exists():
        print(
            f"The photos need {math.prod(shape) / 1e9:.1f} GB and the cache's disk has {free / 1e9:.1f} GB free, so "
            "they are decoded anew for each pass, which is slower.",
            file=sys.stderr,
        )

    def chunk(rows: np.ndarray) -> pd.DataFrame:
        columns = draw(rows)
        photos = np.ascontiguousarray(columns.pop("photo"))
        if file.exists():
            with file.open("r+b") as opened:
                opened.seek(int(rows[0]) * each)
                opened.write(photos.data)
                opened.flush()
                fsync(opened.fileno())  # before its notes say that it is there
        digests = b"".join(hashlib.sha256(photo.data).digest()[:8] for photo in photos)
        return pd.DataFrame({"digest": np.frombuffer(digests, np.uint64), **columns})

    step = CHUNK * max(1, CHUNK_BYTES // (CHUNK * each))
    notes = [
        cached_table(folder.with_name(f"{rows[0]}.parquet"), partial(chunk, rows))
        for rows in progress(np.split(np.arange(shape[0]), range(step, shape[0], step)), "Reading photos")
    ]
    folder.mkdir()
    pd.concat(notes, ignore_index=True).to_parquet(folder / "notes.parquet")
    if file.exists():
        for mark in folder.parent.glob("*.parquet"):  # a crash from here on must not find notes without their pixels
            mark.unlink()
        file.rename(folder / _ARRAY)
