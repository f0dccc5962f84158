"""Photos are decoded once, at the model's input size, into one array on disk; or for each use, where it is full."""

import hashlib
import inspect
import math
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ttt_utils.cache import CORE_VERSION, cached, discard, is_whole, kept_mapped
from ttt_utils.data.decoding import OK, Decoded, decode
from ttt_utils.device import to_device
from ttt_utils.errors import StudyError
from ttt_utils.fingerprint import Keyed, fingerprint
from ttt_utils.progress import progress

_ARRAY = "pixels.uint8"
CHUNK = 250  # photos; small ones are made several chunks at a time
CHUNK_BYTES = 2**25
KEPT_BYTES = 2**28
DISK_SHARE = 0.8  # of the free space: models and results need the rest
# From row numbers to columns: `photo`, and any notes. The same row must always give the same photo.
Draw = Callable[[np.ndarray], dict[str, Any]]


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
    files: Sequence[str] | None = field(default=None, repr=False)  # the originals, by row

    @property
    def array(self) -> Any:
        """Bytes, to index by rows. A large array is mapped anew each time, so that what is read leaves memory."""
        if self.draw:
            return _Streamed(self.shape, self.draw)
        mapped = kept_mapped if math.prod(self.shape) < KEPT_BYTES else np.memmap
        return mapped(str(self.folder / _ARRAY), np.uint8, "r", shape=self.shape)

    @property
    def size(self) -> tuple[int, ...]:
        return self.shape[1:3]

    def load(self, rows: np.ndarray) -> Tensor:
        return to_device(torch.from_numpy(self.array[rows])).permute(0, 3, 1, 2).float().div_(255)

    @property
    def notes(self) -> pd.DataFrame:
        return pd.read_parquet(self.folder / "notes.parquet")

    @cached_property
    def digests(self) -> np.ndarray:
        return self.notes["digest"].to_numpy()


def store(cache: Path, count: int, size: tuple[int, int], draw: Draw) -> Pixels:
    """Kept for as long as all that `draw` closes over is the same. It resumes from the last finished chunk."""
    shape = (count, *size, 3)
    folder = _fill(cache, shape, draw)
    return Pixels(folder, shape, None if (folder / _ARRAY).exists() else draw)


def in_threads(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(joblib.cpu_count()) as threads:
        return list(threads.map(function, items))


@cached("pixels")
def _fill(shape: tuple[int, ...], draw: Draw, *, scratch: Path) -> Path:
    folder = scratch / "pixels"
    file, each, free = folder / _ARRAY, math.prod(shape[1:]), shutil.disk_usage(scratch).free
    resuming = file.exists()
    if not folder.exists():
        shutil.rmtree(scratch / "chunks", ignore_errors=True)  # notes are worth nothing without their pixels
        folder.mkdir()
        if math.prod(shape) <= DISK_SHARE * free:
            file.touch()
    if not file.exists():
        print(
            f"The photos need {math.prod(shape) / 1e9:.1f} GB and the cache's disk has {free / 1e9:.1f} GB free, so "
            "they are decoded anew for each pass, which is slower.",
            file=sys.stderr,
        )

    @cached("chunks")
    def chunk(start: int) -> pd.DataFrame:
        columns = unkeyed.value(np.arange(start, min(start + step, shape[0])))
        photos = np.ascontiguousarray(columns.pop("photo"))
        if file.exists():
            with file.open("r+b") as opened:
                opened.seek(start * each)
                opened.write(photos.data)
        return pd.DataFrame({"digest": _digests(photos), **columns})

    step = CHUNK * max(1, CHUNK_BYTES // (CHUNK * each))
    unkeyed = Keyed(draw, None)  # this entry's key holds it already
    notes = pd.concat(chunk(scratch, start) for start in progress(range(0, shape[0], step), "Reading photos"))
    if resuming and not np.array_equal(notes["digest"], _digests(np.memmap(file, np.uint8, "r+", shape=shape))):
        discard(folder)  # it was damaged while it waited
        return inspect.unwrap(_fill)(shape, draw, scratch=scratch)
    notes.to_parquet(folder / "notes.parquet", index=False)
    return folder


def _digests(photos: np.ndarray) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(photo.data).digest()[:8] for photo in photos), np.uint64)


def decode_all(files: Sequence[Path], size: tuple[int, int], cache: Path, refuse_bad: bool = True) -> Pixels:
    """Its notes have each file's `status`, `time` and `serial`."""
    names = [str(file.absolute()) for file in files]
    stats = zip(names, map(Path.stat, files), strict=True)
    stamps = [ascii((name, stat.st_size, stat.st_mtime_ns, size, CORE_VERSION)) for name, stat in stats]
    draw = _Files(names, stamps, size, cache, identity=fingerprint("".join(stamps))).draw
    pixels = store(cache, len(files), size, partial(draw, refuse_bad))
    # A streamed photo that goes bad later must not turn black unnoticed.
    return replace(pixels, files=names, draw=pixels.draw and partial(draw, True))


@dataclass(frozen=True)
class _Files:
    names: list[str]
    stamps: list[str]  # all that decides a file's pixels
    size: tuple[int, int]
    cache: Path
    identity: str  # stands for it in a key

    @cached_property
    def stored(self) -> dict[str, tuple[Pixels, Any]]:
        """By stamp, those that were decoded before a card was added."""
        found: dict[str, tuple[Pixels, Any]] = {}
        for array in self.cache.glob(f"pixels/*/result/{_ARRAY}"):
            with suppress(OSError, ValueError, KeyError):  # a damaged entry is only no help
                notes = pd.read_parquet(array.with_name("notes.parquet"))
                same = notes[notes["stamp"].isin(self.stamps) & (notes["status"] == OK)]
                if len(same) and is_whole(array.parents[1]):
                    pixels = Pixels(array.parent, (len(notes), *self.size, 3), None)
                    found |= {note.stamp: (pixels, note) for note in same.itertuples()}
        return found

    def decoded(self, row: int) -> Decoded:
        if self.stamps[row] not in self.stored:
            return decode(Path(self.names[row]), self.size)
        pixels, note = self.stored[self.stamps[row]]
        return Decoded(np.array(pixels.array[note.Index]), OK, note.time, note.serial)

    def draw(self, refuse_bad: bool, rows: np.ndarray) -> dict[str, Any]:
        columns = dict(zip(Decoded._fields, zip(*in_threads(self.decoded, rows), strict=True), strict=True))
        for row, status in zip(rows, columns["status"], strict=True):
            if refuse_bad and status != OK:
                raise StudyError(f"{self.names[row]} cannot be read as a photo ({status}). Extract or copy it again.")
        return columns | {"stamp": [self.stamps[row] for row in rows]}
