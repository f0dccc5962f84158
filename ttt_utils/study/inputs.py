"""What a notebook read and wrote, so that it is run again only when one of those files has changed.

A kernel loads this as an extension before its first cell. It imports nothing that would then go unwatched.
"""

import json
import os
import sys
from collections.abc import Iterable
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

WATCHING = "TTT_WATCHING"
_SYSTEM = ("/proc", "/sys", "/dev")


def stamp(path: str | Path) -> list[int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116 - called for thousands of names
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]


def watching(log: Path, written: Iterable[Path], data: Path | None) -> str:
    """The value for `WATCHING`. The caller answers for the photos under `data` itself."""
    ignored = [f"{os.path.normpath(Path(folder).absolute())}/" for folder in (*map(str, written), *_SYSTEM)]
    return json.dumps([str(log), ignored, data and f"{data.absolute()}/"])


def load_ipython_extension(_shell: object) -> None:
    log, ignored, data = json.loads(os.environ.pop(WATCHING))
    file, seen, ignored = Path(log).open("a", buffering=1), set(), tuple(ignored)  # noqa: SIM115 - open while the kernel lives

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            names = [] if arguments[2] & (os.O_WRONLY | os.O_RDWR) else arguments[:1]
        elif event in ("os.listdir", "os.scandir"):
            # Python lists its own folders, which change whenever it stores bytecode.
            names = [] if "importlib" in sys._getframe(1).f_globals.get("__name__", "") else [arguments[0] or "."]
        elif event == "ttt_utils.photos":
            names = [name for name in arguments[0] if not (data and name.startswith(data))]
        else:
            return
        for name in (name for name in names if not isinstance(name, int)):
            path = os.path.abspath(os.fsdecode(name))  # noqa: PTH100
            if path.endswith(f".{sys.implementation.cache_tag}.pyc") and "__pycache__" in path:
                path = source_from_cache(path)
            if path not in seen and not f"{path}/".startswith(ignored):
                seen.add(path)
                file.write(json.dumps([path, stamp(path)]) + "\n")

    sys.addaudithook(watch)


def read_log(log: Path) -> dict[str, list[int] | None]:
    """Each file as it was when first read, less temporary ones."""
    read = dict(map(json.loads, log.read_text().splitlines()))
    return {path: then for path, then in read.items() if then is None or stamp(path)}


def unchanged(receipt: Path, key: str) -> bool:
    kept = json.loads(receipt.read_bytes()) if receipt.exists() else {}
    return kept.get("key") == key and all(stamp(path) == then for path, then in kept["files"].items())
