"""Device and precision, decided once. `TTT_DEVICE` and `TTT_PRECISION=float32` override the choice."""

import ctypes
import os
import platform
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from ttt_utils.errors import StudyError, unknown

_MALLOPT = {"trim_threshold": -1, "mmap_threshold": -3, "mmap_max": -4, "arena_max": -8}
_KEEP = {"mmap_max": 0, "trim_threshold": 2**31 - 1}
_keepers: list[None] = []  # one for each call under way that wants freed memory kept


@cache
def device() -> torch.device:
    best = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    wanted = os.environ.get("TTT_DEVICE", best)
    try:
        return torch.ones(1, device=wanted).add_(1).device  # a build may have no kernels for a card that it sees
    except (RuntimeError, AssertionError, ImportError) as error:
        problem = f"This PyTorch cannot compute on '{wanted}' ({str(error).splitlines()[0].split('. ')[0][:120]})."
    if "TTT_DEVICE" in os.environ:
        raise StudyError(f"{problem} Set TTT_DEVICE to cpu, or install a PyTorch build for that device.")
    print(f"{problem} Using the CPU; a PyTorch build for this GPU would be faster.", file=sys.stderr)
    return torch.device("cpu")


@cache
def precision() -> torch.dtype:
    """bfloat16 only where the hardware has it: emulated, it is a hundred times slower."""
    wanted = os.environ.get("TTT_PRECISION", "auto")
    if wanted not in ("auto", "float32"):
        raise unknown("TTT_PRECISION", wanted, ["auto", "float32"])
    if device().type == "cuda":
        native = torch.cuda.get_device_capability(device())[0] >= 8
    else:
        native = (
            device().type == "cpu"
            and torch.cpu._is_avx512_bf16_supported()
            and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        )
    return torch.bfloat16 if native and wanted == "auto" else torch.float32


def has_onednn() -> bool:
    """Whether the device is an x86 CPU, for which PyTorch comes with that library's fused operators."""
    return device().type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def wants_int8() -> bool:
    """With bfloat16 at hand, rounding to integers and back costs more than it saves."""
    return has_onednn() and precision() == torch.float32 and os.environ.get("TTT_PRECISION") != "float32"


def on_cores(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Without gradients. A CPU's cores take whole items: none waits for another at each layer, or while it decodes."""
    function, threads = torch.no_grad()(function), torch.get_num_threads()
    workers = min(threads, len(items)) if device().type == "cpu" else 1
    if workers <= 1:
        return list(map(function, items))
    torch.set_num_threads(threads // workers)  # which new threads start with
    try:
        with ThreadPoolExecutor(workers) as pool:
            return list(pool.map(function, items))
    finally:
        torch.set_num_threads(threads)


def autocast(where: torch.device) -> torch.autocast:
    reduced = where.type == device().type and precision() == torch.bfloat16
    # Weights change between passes, and a CUDA graph cannot hold cached casts.
    return torch.autocast(device().type, torch.bfloat16, enabled=reduced, cache_enabled=False)


def to_device(tensor: torch.Tensor) -> torch.Tensor:
    """A GPU gets it through pinned memory on a stream of its own, so that neither side waits for the copy."""
    if device().type != "cuda" or tensor.is_cuda:
        return tensor.to(device())
    with torch.cuda.stream(_copying()):
        moved = tensor.pin_memory().to(device(), non_blocking=True)
    torch.cuda.current_stream(device()).wait_stream(_copying())
    moved.record_stream(torch.cuda.current_stream(device()))
    return moved


@cache
def _copying() -> torch.cuda.Stream:
    return torch.cuda.Stream(device())


def hardware() -> str:
    """What the arithmetic ran on."""
    if device().type == "cuda":
        name = torch.cuda.get_device_name(device())
    else:
        kind = f"{torch.backends.cpu.get_cpu_capability()}, threads: {torch.get_num_threads()}"
        name = f"{platform.machine()} {device().type.upper()} ({kind})"
    return f"{name}, {str(precision()).removeprefix('torch.')}, torch {torch.__version__}"


@contextmanager
def seeded(*parts: object) -> Iterator[None]:
    """Seed torch from `parts` inside the block, and leave the caller's random numbers as they were."""
    with torch.random.fork_rng([] if device().type == "cpu" else [device()], device_type=device().type):
        torch.manual_seed(zlib.crc32(repr(parts).encode()))
        yield


def tune_process() -> None:
    """Settings for a whole process, which only the command line and the notebooks may make."""
    torch.backends.cudnn.deterministic = True
    _mallopt(**_KEEP, arena_max=1)  # with arenas of their own, threads would still hand their memory back
    _keepers.append(None)


@contextmanager
def keeping_memory() -> Iterator[None]:
    """glibc returns each large activation to the system and faults it in again, which is as slow as the sums."""
    _keepers.append(None)
    _mallopt(**_KEEP)
    try:
        yield
    finally:
        _keepers.pop()
        if not _keepers:  # back to the values that glibc settles on by itself
            _mallopt(mmap_max=2**16, mmap_threshold=2**25, trim_threshold=2**26)


def _mallopt(**options: int) -> None:
    if device().type == "cpu" and platform.libc_ver()[0] == "glibc":
        for name, value in options.items():
            ctypes.CDLL(None).mallopt(_MALLOPT[name], value)
