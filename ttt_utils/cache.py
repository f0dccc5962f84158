"""The one way that work is stored: once, whole, and by one of the runs that share a cache."""

import os
import shutil
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
from filelock import FileLock

from ttt_utils import cluster

_submitting: dict[Path, threading.Lock] = {}


def stored(path: Path, write: Callable[[Path], object]) -> Path:
    """Unless `path` exists, `write` makes that file or folder at the path that it is given.

    What `write` leaves beside it outlives a crash, to resume from, and is removed once it returns.
    """
    if not path.exists():
        scratch, lock = (path.with_name(f".{path.name}.{kind}") for kind in ("work", "lock"))
        with FileLock(lock):
            if not path.exists():
                scratch.mkdir(exist_ok=True)
                shutil.rmtree(scratch / path.name, ignore_errors=True)
                write(scratch / path.name)
                (scratch / path.name).replace(path)
                shutil.rmtree(scratch)
        lock.unlink(missing_ok=True)
    return path


def computed(path: Path, write: Callable[[Path], object]) -> Path:
    """`stored`, for work that is worth sending to a cluster."""
    if not cluster.in_use():
        return stored(path, write)
    with _submitting.setdefault(path, threading.Lock()):  # a second task would hold a GPU only to wait
        if not path.exists():
            cluster.run(partial(stored, path, write))
            os.scandir(path.parent).close()  # or a network file system remembers that it was missing
    return path


def cached_table(path: Path, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    return pd.read_parquet(stored(path, lambda file: compute().to_parquet(file)))
