"""Independent work side by side, where `TTT_RAY` names a Ray cluster or `local`. Without it, all runs here, in order.

Threads here only wait for tasks. A task never waits for another to be scheduled, so no number of them can deadlock.
"""

import logging
import os
import pickle
import queue
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import chdir, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import cloudpickle
import loky
import torch

from ttt_utils.device import device, hardware, tune_process
from ttt_utils.errors import StudyError
from ttt_utils.progress import progress

ADDRESS = "TTT_RAY"
ATTEMPTS = 3  # of a task whose worker dies
_connecting = threading.Lock()


def in_use() -> bool:
    return ADDRESS in os.environ


def each[T, R](function: Callable[[T], R], items: Iterable[T], what: str) -> list[R]:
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
    """How many tasks run at once. Each takes a GPU or, since a CPU's sums depend on them, this process's threads."""
    if os.environ[ADDRESS] == "local":
        # A small network leaves a GPU waiting for Python, so tasks share the cards if they have cores of their own.
        return max(1, torch.cuda.device_count(), loky.cpu_count() // torch.get_num_threads())
    resources = _ray().cluster_resources()
    return int(
        resources.get("GPU", 0) if device().type == "cuda" else resources.get("CPU", 0) // torch.get_num_threads()
    )


def run(work: Callable[[], object]) -> None:
    for name, module in list(sys.modules.items()):
        if name.startswith("own_"):  # a user's method file, which no worker can import
            cloudpickle.register_pickle_by_value(module)
    # Without a card's number: a worker sees its own card alone.
    chosen = {"TTT_DEVICE": device().type, "TTT_PRECISION": os.environ.get("TTT_PRECISION", "auto")}
    task = partial(_task, cloudpickle.dumps(work), Path.cwd(), sys.path, chosen, torch.get_num_threads(), hardware())
    if os.environ[ADDRESS] == "local":
        return _run_here(task)
    ray, on_gpu = _ray(), device().type == "cuda"
    remote = ray.remote(num_cpus=1 if on_gpu else torch.get_num_threads(), num_gpus=int(on_gpu))(_task)
    try:
        ray.get(remote.remote(*task.args))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error


def _ray() -> Any:
    if "://" in os.environ[ADDRESS]:
        raise StudyError("Ray Client is not supported. Run this on a machine of the cluster, with --ray auto.")
    try:
        import ray
    except ImportError:
        raise StudyError("--ray needs an extra. Run: pip install 'ttt-utils[ray]'") from None
    with _connecting:
        try:
            ray.is_initialized() or ray.init(os.environ[ADDRESS], logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise StudyError(f"Cannot reach Ray at {os.environ[ADDRESS]} ({error}). Check the address.") from None
    return ray


@cache
def _idle_workers() -> queue.SimpleQueue[tuple[str, Any]]:
    """Processes, and not Ray: starting a Ray cluster asks cloud metadata hosts where it runs."""
    workers: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
    every_card = ",".join(map(str, range(torch.cuda.device_count())))
    cards = os.environ.get("CUDA_VISIBLE_DEVICES", every_card).split(",")
    for slot in range(slots()):
        workers.put((cards[slot % len(cards)], None))
    return workers


def _run_here(task: Callable[[], None]) -> None:
    with _connecting:
        idle = _idle_workers()
    card, worker = idle.get()
    try:
        for _ in range(ATTEMPTS):
            worker = worker or loky.ProcessPoolExecutor(1, env={"CUDA_VISIBLE_DEVICES": card})
            with suppress(BrokenExecutor):
                return worker.submit(task).result()
            worker = None
        raise StudyError("A worker was killed each time, most often for lack of memory. Lower the batch sizes.")
    finally:
        idle.put((card, worker))


def _task(
    work: bytes, folder: Path, imports: list[str], environment: dict[str, str], threads: int, expected: str
) -> None:
    os.environ.pop(ADDRESS, None)
    os.environ.update(environment)
    sys.path += [path for path in imports if path not in sys.path]
    torch.set_num_threads(threads)
    tune_process()
    if hardware() != expected:
        raise StudyError(f"A worker has {hardware()}, and this machine {expected}. Use machines that are alike.")
    with chdir(folder):
        pickle.loads(work)()
