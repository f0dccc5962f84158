"""The one way that work is stored: once, checked when it is read back, and by one of the runs that share a cache."""

import gc
import inspect
import pickle
import shutil
import threading
import zipfile
import zlib
from collections.abc import Callable, Mapping
from functools import lru_cache, partial, wraps
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from filelock import FileLock

from ttt_utils import cluster
from ttt_utils.device import precision
from ttt_utils.files import atomic
from ttt_utils.fingerprint import fingerprint

CORE_VERSION = 3  # in every key; tests/test_stored.py fails until a change that moves results has raised it
MAPPED_FROM_BYTES = 2**22  # a larger result stays on disk until it is used
_submitting: dict[Path, threading.Lock] = {}
kept_mapped: Any = lru_cache(4)(np.memmap)


def cached(kind: str, heavy: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The function then takes a cache folder, or None for no cache, before its own arguments.

    It may return tensors and plain values, a DataFrame, or a file or folder that it made in `scratch`. That keyword,
    if it takes it, is a folder that outlives a crash. `heavy` work runs a network: it depends on the precision, and
    goes to the cluster if there is one.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(cache: Path | None, *arguments: Any) -> Any:
            if cache is None:
                return function(*arguments)
            entry = cache / kind / fingerprint(CORE_VERSION, function, arguments, heavy and precision())
            with _submitting.setdefault(entry, threading.Lock()):  # a second task would hold a GPU only to wait
                if not is_whole(entry):
                    fill = partial(_fill, entry, function, arguments)
                    cluster.run(fill) if heavy and cluster.in_use() else fill()
            return _read(next(entry.glob("result*")))

        return call

    return decorate


def _fill(entry: Path, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    scratch = entry / "scratch"
    with FileLock(entry / "lock"):
        if is_whole(entry):
            return
        for damaged in entry.glob("result*"):
            discard(damaged) if damaged.is_dir() else damaged.unlink()
        scratch.mkdir(exist_ok=True)
        wants_scratch = "scratch" in inspect.signature(function).parameters
        value = function(*arguments, **({"scratch": scratch} if wants_scratch else {}))
        if isinstance(value, Path):
            value.replace(entry / f"result{value.suffix}")
        elif isinstance(value, pd.DataFrame):
            value.to_parquet(entry / "result.parquet")
        else:
            with (entry / "result.pt").open("wb") as file:  # given a path, torch does not say that a disk is full
                torch.save(value, file)
        shutil.rmtree(scratch, ignore_errors=True)
        (entry / "checksum").write_bytes(_checksum(entry))


def discard(folder: Path) -> None:
    """Delete a cache, or a part of one. Windows and NFS keep a file that is mapped, so our own maps go first."""
    kept_mapped.cache_clear()
    gc.collect()
    shutil.rmtree(folder, ignore_errors=True)


def _read(result: Path) -> Any:
    if result.suffix == ".pt":
        return torch.load(result, "cpu", weights_only=True, mmap=result.stat().st_size > MAPPED_FROM_BYTES)
    return pd.read_parquet(result) if result.suffix == ".parquet" else result


def is_whole(entry: Path) -> bool:
    try:
        return (entry / "checksum").read_bytes() == _checksum(entry)
    except FileNotFoundError:  # also while another run mends it
        return False


def _checksum(entry: Path) -> bytes:
    total = 0
    for path in sorted([*entry.glob("result*"), *entry.glob("result/**/*")]):
        if path.is_file():
            with path.open("rb") as file:
                while block := file.read(2**20):
                    total = zlib.crc32(block, total)
    return str(total).encode()


def save_progress(scratch: Path, parts: Mapping[str, Any]) -> None:
    """Networks, optimisers and plain values, for `resumed` to find after a crash."""
    with atomic(scratch / "progress.pt") as path, path.open("wb") as file:
        torch.save(
            {name: part.state_dict() if hasattr(part, "state_dict") else part for name, part in parts.items()}, file
        )


def resumed(scratch: Path, parts: Mapping[str, Any]) -> dict[str, Any]:
    """Restores the networks and optimisers among `parts`, and returns the other values that were saved, if any."""
    try:
        with zipfile.ZipFile(scratch / "progress.pt") as archive:
            saved = {} if archive.testzip() else torch.load(scratch / "progress.pt", weights_only=True)
    except (FileNotFoundError, zipfile.BadZipFile, pickle.UnpicklingError):
        return {}
    for name in saved.keys() & parts.keys():
        if hasattr(parts[name], "load_state_dict"):
            parts[name].load_state_dict(saved.pop(name))
    return saved
