"""Every file under a folder of photos, and the camera that each one's place suggests."""

import itertools
import os
import re
import unicodedata
from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

import pandas as pd

from ttt_utils.errors import StudyError

OK = "ok"
PHOTO_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".png", ".tif", ".tiff", ".bmp", ".webp")
# Folders that name a card or a visit and not a camera, as `words` gives them.
_CARD = re.compile(r"(dcim|\d{3} (recnx|ek 113|btcf|media|mfcam|stlth|cuddy|sycam|canon))( \d+)?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_DATE_PART = rf"(\d\d?|{_MONTH}|to|20[0-3]\d([01]\d([0-3]\d)?)?)"
_DATE = re.compile(rf"(?=.*\b20[0-3]\d){_DATE_PART}( {_DATE_PART})*")


def plain(name: str) -> str:
    """For comparing names as people read them: without letter case, kinds of space, or encodings of an accent."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def in_number_order(paths: pd.Series) -> pd.Series:
    """A sort key by which 9 comes before 10."""
    return paths.str.casefold().str.replace(r"\d+", lambda number: number[0].zfill(20), regex=True)


def list_files(root: Path) -> pd.DataFrame:
    """In file order: `file`, its `path` as text relative to `root`, and a `status` that is `ok` for a likely photo."""
    if not root.is_dir():
        raise StudyError(f"There is no folder at {root}. Name the folder that holds the cameras' folders.")
    rows = [
        (file, os.fsencode(file.relative_to(root).as_posix()).decode(errors="backslashreplace"), status)
        for file, status in _walk(root)
    ]
    table = pd.DataFrame(rows, columns=["file", "path", "status"])
    if not (table["status"] == OK).any():
        raise StudyError(f"{root} holds no photos ({', '.join(PHOTO_SUFFIXES)}) at any depth. Name another folder.")
    return table.sort_values("path").sort_values("path", key=in_number_order, kind="stable", ignore_index=True)


def _walk(root: Path) -> Iterator[tuple[Path, str]]:
    waiting, visited = deque([root]), set()
    while waiting:
        folder = waiting.popleft()
        if folder.resolve() in visited or folder.resolve() in root.resolve().parents:
            continue
        visited.add(folder.resolve())
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            yield folder, f"unreadable folder ({error.strerror})"
            continue
        for entry in entries:
            if os.path.isdir(entry):  # noqa: PTH112 - unlike pathlib's, it never raises
                # Links wait, so that a folder with two ways to it is listed under its own name.
                (waiting.append if entry.is_symlink() else waiting.appendleft)(entry)
            elif entry.suffix.lower() not in PHOTO_SUFFIXES or entry.name.startswith("._"):
                yield entry, "not a photo"
            elif any(part.startswith((".", "$RECYCLE")) for part in entry.relative_to(root).parts[:-1]):
                yield entry, "in a hidden folder"
            else:
                yield entry, OK if os.path.isfile(entry) else "unreadable (a broken link or no file)"  # noqa: PTH113


def infer_cameras(paths: pd.Series, root: Path, classes: Collection[str], depth: int | None = None) -> pd.Series:
    """The first `depth` folders or, by default, all but those of the card, a date or a class.

    A folder per species is no camera: adapting within it would hand the method the label.
    """
    endings = itertools.product(("", "s", "es"), ("", " photos", " images", " pics"))
    species = {words(name) + plural + noun for plural, noun in endings for name in classes}

    def camera(folder: str) -> str:
        parts = list(PurePosixPath(folder).parts[:depth])
        if depth is None:
            above_card = itertools.takewhile(lambda part: not _CARD.fullmatch(words(part)), parts)
            parts = [part for part in above_card if not (words(part) in species or _DATE.fullmatch(words(part)))]
        return "/".join(parts) or root.resolve().name

    folders = paths.str.rpartition("/")[0]
    return folders.map({folder: camera(folder) for folder in folders.unique()})


def words(name: str) -> str:
    """`Red_Fox-2` as `red fox 2`."""
    return " ".join(re.findall(r"[^\W\d_]+|\d+", plain(name)))
