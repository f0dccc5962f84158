"""A run's files: written whole or not at all, and read only in a format that this release knows."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ttt_utils.errors import StudyError

if TYPE_CHECKING:  # `ttt-study --help` does not wait for it
    import pandas as pd

FORMAT_VERSION = 1  # of checkpoints and runs


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; it becomes `target` if the block ends well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=target.parent))
    try:
        yield scratch / target.name
        (scratch / target.name).replace(target)
    finally:
        shutil.rmtree(scratch)


def check_format(content: dict[str, Any], path: Path) -> dict[str, Any]:
    if content.get("format", FORMAT_VERSION) > FORMAT_VERSION:
        raise StudyError(f"{path} has format {content['format']}. Upgrade ttt-utils to open it.")
    return content


def read_json(path: Path, remedy: str = "Delete it and run the study again.") -> dict[str, Any]:
    try:
        return check_format(json.loads(path.read_bytes()), path)
    except (OSError, ValueError):
        raise StudyError(f"{path} is missing or damaged. {remedy}") from None


def write_json(path: Path, content: object) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def write_csv(path: Path, table: "pd.DataFrame", encoding: str = "utf-8") -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with atomic(path) as partial:
        table.replace(r"^([=+\-@\t\r])", r"'\1", regex=True).to_csv(partial, index=False, encoding=encoding)
