"""Decoding a user's photos, a chunk at a time: a bad one gets a status, and a stopped run carries on."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

from ttt_utils.data.folders import OK
from ttt_utils.data.pixels import Pixels, UnreadablePhoto, check_room, decode_timed, digest
from ttt_utils.files import atomic, cached_table
from ttt_utils.fingerprint import fingerprint
from ttt_utils.progress import progress

CHUNK = 100


class UnmappedPixels(Pixels):
    """Mapped anew for each read, so that the photos already seen do not count towards the process's memory."""

    @property
    def array(self) -> np.ndarray:
        return np.load(self.folder / "pixels.npy", mmap_mode="r")


def take_in(files: Sequence[Path], size: tuple[int, int], cache: Path) -> tuple[Pixels, pd.DataFrame]:
    """A row of pixels for each file, and a table of its `status` and EXIF `time`."""
    stamps = np.array([(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files)])
    folder = cache / "pixels" / fingerprint(take_in, repr([str(file.absolute()) for file in files]), stamps, size)
    shape = (len(files), *size, 3)
    if not folder.exists():
        with atomic(folder, same_if_present=True) as scratch:
            scratch.mkdir()
            check_room(scratch, int(np.prod(shape)))
            np.lib.format.open_memmap(scratch / "pixels.npy", "w+", np.uint8, shape)
    with joblib.Parallel(-1, prefer="threads") as threads:
        chunks = [
            cached_table(folder / f"{start}.parquet", partial(_decode_chunk, threads, files, start, size, folder))
            for start in progress(range(0, len(files), CHUNK), f"Reading photos, {CHUNK} at a time")
        ]
    table = pd.concat(chunks, ignore_index=True)
    with atomic(folder / "digests.npy") as scratch:
        np.save(scratch, np.frombuffer(b"".join(table["digest"]), np.uint64))
    times = pd.to_datetime(
        table["time"].str[:19].str.replace(r"\D", " ", regex=True), format="%Y %m %d %H %M %S", errors="coerce"
    )
    return UnmappedPixels(folder), table[["status"]].assign(time=times.astype("datetime64[us]"))


def _decode_chunk(
    threads: joblib.Parallel, files: Sequence[Path], start: int, size: tuple[int, int], folder: Path
) -> pd.DataFrame:
    photos, times, statuses = zip(
        *threads(joblib.delayed(_decode_one)(file, size) for file in files[start : start + CHUNK]), strict=True
    )
    stored = np.load(folder / "pixels.npy", mmap_mode="r+")
    stored[start : start + len(photos)] = photos
    stored.flush()
    return pd.DataFrame({"status": statuses, "time": times, "digest": [digest(photo.tobytes()) for photo in photos]})


def _decode_one(file: Path, size: tuple[int, int]) -> tuple[np.ndarray, str, str]:
    try:
        return *decode_timed(file, size), OK
    except UnreadablePhoto as error:
        return np.zeros((*size, 3), np.uint8), "", error.reason
