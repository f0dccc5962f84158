"""Independent work as Ray tasks, where `TTT_RAY` names a cluster. Without it, everything runs here, in order.

Threads here only wait for tasks. A task never waits for another to be scheduled, so no number of them can deadlock.
"""

import logging
import os
import secrets
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import torch

from ttt_utils.device import device, hardware
from ttt_utils.errors import StudyError
from ttt_utils.progress import progress

T = TypeVar("T")
R = TypeVar("R")
ADDRESS = "TTT_RAY"
_connecting = threading.Lock()


def in_use() -> bool:
    return ADDRESS in os.environ


def each(function: Callable[[T], R], items: Iterable[T], what: str) -> list[R]:
    """`function` of each item, in order. It must draw no random numbers outside the cached calls that it makes."""
    items = list(items)
    if not in_use():
        return list(progress(map(function, items), what, len(items)))
    threads = ThreadPoolExecutor(1 + slots())
    try:
        return list(progress(threads.map(function, items), what, len(items)))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def slots() -> int:
    """How many tasks run at once."""
    resources = connect().cluster_resources()
    return int(min(resources.get(name, 0) // needed for name, needed in _needs().items()))


def _needs() -> dict[str, int]:
    # A CPU's sums depend on its number of threads, so a task gets as many as this process has.
    return {"GPU": 1} if device().type == "cuda" else {"CPU": torch.get_num_threads()}


def connect() -> Any:
    """Ray, connected. For the address `local` it is started, and notebooks launched from here then join it."""
    address = os.environ[ADDRESS]
    if address == "local":  # Ray reads these as it is imported: loopback only, and closed to other users
        os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0", RAY_AUTH_MODE="token")
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex())
    os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")
    try:
        import ray
    except ImportError:
        raise StudyError("--ray needs an extra. Run: pip install 'ttt-utils[ray]'") from None
    with _connecting:
        if not ray.is_initialized():
            # Even with no dashboard and no usage statistics, this server asks cloud metadata hosts where it runs.
            with patch("ray._private.node.Node.start_api_server"):
                try:
                    context: Any = ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
                except (ConnectionError, ValueError) as error:
                    raise StudyError(f"Cannot reach Ray at {address} ({error}). Check the address.") from None
            os.environ[ADDRESS] = context.address_info["gcs_address"]
    return ray


def run(work: Callable[[], object]) -> None:
    """Ray runs it again if its worker dies."""
    ray, needs = connect(), _needs()
    for name, module in list(sys.modules.items()):
        if name.startswith("own_"):  # a user's method file, which no worker can import
            ray.cloudpickle.register_pickle_by_value(module)
    task = ray.remote(_task).options(num_cpus=needs.get("CPU", 1), num_gpus=needs.get("GPU", 0))
    try:
        ray.get(task.remote(work, Path.cwd(), torch.get_num_threads(), hardware()))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error


def _task(work: Callable[[], object], folder: Path, threads: int, expected: str) -> None:
    os.environ.pop(ADDRESS, None)
    torch.set_num_threads(threads)
    if hardware() != expected:
        raise StudyError(f"A worker has {hardware()}, and this machine {expected}. Use machines that are alike.")
    with chdir(folder):
        work()
