"""Writes that either finish or leave nothing."""

import errno
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd


@contextmanager
def atomic(target: Path, same_if_present: bool = False) -> Iterator[Path]:
    """Yield a path to write a file or folder at; it becomes `target` if the block ends well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=target.parent))
    try:
        yield scratch / target.name
        try:
            (scratch / target.name).replace(target)
        except OSError as error:
            # Two notebooks can fill the same entry of one cache at once; the first to finish stands.
            if not (same_if_present and error.errno in (errno.ENOTEMPTY, errno.EEXIST)):
                raise
    finally:
        shutil.rmtree(scratch)


def write_json(path: Path, content: object) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def write_csv(path: Path, table: pd.DataFrame, encoding: str = "utf-8") -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with atomic(path) as partial:
        table.replace(r"^([=+\-@\t\r])", r"'\1", regex=True).to_csv(partial, index=False, encoding=encoding)


def cached_table(path: Path, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    if not path.exists():
        table = compute()
        with atomic(path) as partial:
            table.to_parquet(partial)
    return pd.read_parquet(path)
