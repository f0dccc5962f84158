"""Loading the large libraries, in the command line and in its kernels."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

LEAST_ADDRESS_SPACE = 4.8e9  # bytes; under a lower `ulimit -v`, PyTorch's CUDA build aborts or hangs as it loads


@contextmanager
def importing() -> Iterator[None]:
    """Modules last as long as the process, so the collector need not search them, now or later."""
    if sys.platform == "linux" and find_spec("nvidia"):
        import resource

        if 0 < resource.getrlimit(resource.RLIMIT_AS)[0] < LEAST_ADDRESS_SPACE:
            raise MemoryError
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # or Triton reports its objects as leaked
