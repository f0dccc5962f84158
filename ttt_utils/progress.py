"""Progress bars that appear only for long work and leave nothing behind."""

import os
import sys
import threading
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

# The runner sets this in its kernels, whose outputs nobody sees, and forwards their text instead.
SECONDS_BETWEEN_TEXT_UPDATES = "TTT_PROGRESS_SECONDS"


class _Bar(tqdm):
    _lock = threading.RLock()  # tqdm's own is shared between processes, and a stopped kernel would leak it


def refresh_seconds() -> float:
    """A terminal redraws in place; a log file keeps every update."""
    return 0.5 if sys.stderr.isatty() else 15


def progress[T](items: Iterable[T], what: str, total: int | None = None) -> Iterable[T]:
    return items if total == 1 else progress_bar(what, total, items)


def progress_bar(what: str, total: int | None, items: Iterable[Any] | None = None) -> Any:
    """Without `items`, its `update` moves it."""
    forwarded = os.environ.get(SECONDS_BETWEEN_TEXT_UPDATES)
    if forwarded is None and "ipykernel" in sys.modules:
        return _Bar(items, what, total, leave=False, delay=2, mininterval=0.5, position=0, file=_CellLine())
    seconds = float(forwarded or refresh_seconds())
    return _Bar(items, what, total, leave=False, delay=max(2, seconds), mininterval=seconds, position=0)


class _CellLine:
    """A line under a cell that each write replaces. tqdm's own widget would stay in a saved notebook, as an error."""

    encoding = "utf-8"
    _handle: Any = None

    def write(self, text: str) -> None:
        from IPython.display import display

        shown = {"text/plain": text.strip()}
        if self._handle:
            self._handle.update(shown, raw=True)
        elif text.strip():
            self._handle = display(shown, raw=True, display_id=True)
