"""Every file under a folder of photos, and the camera that each one's place suggests."""

import functools
import os
import re
import unicodedata
from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd

from ttt_utils.data.decoding import OK, PHOTO_SUFFIXES
from ttt_utils.data.photos import kind_of
from ttt_utils.errors import StudyError

Notes = dict[str, Collection[str]]  # what was guessed or left unused, with its cases
# What systems and tools keep beside photos: thumbnails, backups and bins.
_HIDDEN = re.compile(
    r"(?i)\..*|@eaDir|[$#@]recycle.*|[#@](recently-)?snapshot|@__thumb|_+MACOSX|_?thumb(nail)?s|DeletedFiles"
    r"|System Volume Information"
)
# These are matched against `words`.
_CARD = re.compile(r"(dcim|\d{3} (recnx|ek 113|btcf|media|mfcam|stlth|cuddy|sycam|canon|hunti))( copy)?( \d+)?")
_VISIT = r"(visit|check|round|retrieval|download|season) \d+"
_MONTH = r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|oct(ober)?|(sept?|nov|dec)(ember)?)"
_SEASON = rf"({_MONTH}|spring|summer|autumn|fall|winter)"
_YEAR = r"20[0-3]\d"
_DATE_PART = rf"(\d\d?|{_SEASON}|to|{_YEAR}([01]\d([0-3]\d)?)?|([0-3]\d){{2}}{_YEAR})"
_DATE = rf"{_DATE_PART}( {_DATE_PART})*"
_SHORT_DATE = rf"([0-3]\d){{3}}|([0-3]?\d|{_MONTH}) ([0-3]?\d|{_MONTH}) [0-3]\d"  # with two digits for the year
_CARD_STANDARD = re.compile(r"[1-9]\d\d(?!\d{5})[A-Z\d_]{5}")  # DCF: 100ABCDE
_DAY = rf"({_YEAR}[-_.]?[01]\d[-_.]?[0-3]\d|([0-3]\d[-_.]?){{2}}{_YEAR})"
_DATED = re.compile(rf"^{_DAY}[ _-]+|[ _-]+{_DAY}$")
MOST_YEARS = 5  # more folders that look like years are numbered cameras, unless the clocks say otherwise


def told(notes: Notes, most: int = 3) -> list[str]:
    """A sentence for each note that has cases, with some of them."""
    return [f"{note} ({len(set(cases)):,}): {some_of(cases, most)}." for note, cases in notes.items() if len(cases)]


def some_of(cases: Collection[str], most: int) -> str:
    distinct = list(dict.fromkeys(cases))
    return ", ".join(distinct[:most]) + (f" and {len(distinct) - most:,} more" if len(distinct) > most else "")


def plain(name: str) -> str:
    """For comparing names as people read them: without letter case, kinds of space, or encodings of an accent."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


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
    return table.sort_values("path", key=in_number_order, kind="stable", ignore_index=True)


def _walk(root: Path) -> Iterator[tuple[Path, str]]:
    waiting, visited = deque([root]), set(root.resolve().parents)
    while waiting:
        folder = waiting.popleft()
        if folder.resolve() in visited:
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
            elif any(map(_HIDDEN.fullmatch, entry.relative_to(root).parts[:-1])):
                yield entry, "in a hidden folder"
            else:
                yield entry, OK if os.path.isfile(entry) else "unreadable (a broken link or no file)"  # noqa: PTH113


def infer_cameras(
    files: pd.DataFrame, root: Path, classes: Collection[str], depth: int | None, notes: Notes
) -> pd.Series:
    """From `path` and `clock`: the first `depth` folders or, by default, all but those of a card, a date or a class."""
    folders = files["path"].str.rpartition("/")[0]
    parts = folders.str.split("/", expand=True).fillna("")

    def without(found: pd.DataFrame, kind: str) -> pd.DataFrame:
        notes[f"Folders taken for {kind}"] = parts.to_numpy()[found]
        return parts.mask(found, "")

    if depth is None:
        names = set(parts.to_numpy().flat)
        cards = parts.isin(_cards(names))
        parts = without(cards, "a memory card's, by their names").mask(cards.cummax(axis="columns"), "")
        parts = without(_dates(parts, files["clock"]), "dates or visits, by their names and the photos' clocks")
        # A folder per species is no camera: adapting within it would hand the method the label.
        kinds = re.compile(rf"({'|'.join(['unknown', *map(words, classes)])})(e?s)?( photos| images| pics)?")
        species = [name for name in names if kinds.fullmatch(words(name)) or kind_of(name) == "empty"]
        parts = without(parts.isin(species), "species, by their names").replace(_DATED, "", regex=True)
    cameras = ["/".join(filter(None, row[:depth])) for row in parts.to_numpy()]
    return pd.Series(cameras, files.index).replace("", root.resolve().name)


def _cards(names: set[str]) -> list[str]:
    """A card's folders count up from 100 under one name, unlike the cameras 101NORTH and 102NORTH."""
    shaped = pd.Series(filter(_CARD_STANDARD.fullmatch, names), dtype=str)
    counted = shaped.str.startswith("100").groupby(shaped.str.replace(r"\d", "", regex=True)).transform("any")
    return [*shaped[counted], *(name for name in names if _CARD.fullmatch(words(name)))]


def _dates(parts: pd.DataFrame, clock: pd.Series) -> pd.DataFrame:
    """For each file and level. A bare number may be a camera's, so the clocks at its level decide."""
    dates, below_date = {}, pd.Series(False, parts.index)
    for level, part in parts.items():
        name = part.map(words)
        short = name.str.fullmatch(_SHORT_DATE)
        dated = short | name.str.fullmatch(_DATE) & (below_date | name.str.contains(_YEAR))
        if name.str.fullmatch(rf"{_YEAR} (1[3-9]|[2-9]\d)").any():  # no month, so the year's cameras are counted
            dated &= ~name.str.fullmatch(rf"{_YEAR} \d+")
        years = short | dated & name.str.fullmatch(r"\d{4}")
        months_or_days = dated & name.str.fullmatch(r"\d\d?( \d\d?)?")
        first = pd.to_numeric(name.where(short | months_or_days).str[:2], errors="coerce")
        last = pd.to_numeric(name.where(years).str[-2:])
        # A season's folder may run into the next year, so one photo of its year is enough.
        year = clock.dt.year - 2000
        in_year = ((first == year) | (last == year))[years & clock.notna()].groupby(name).any()
        on_day = ((first == clock.dt.month) | (first == clock.dt.day))[months_or_days & clock.notna()]
        nested = (parts[years] != "").sum(axis="columns").gt(1).any()
        if not (in_year.mean() > 0.5 if len(in_year) else nested and name[years].nunique() <= MOST_YEARS):
            dated &= ~years
        if on_day.mean() < 0.5:
            dated &= ~months_or_days
        dates[level] = dated | name.str.fullmatch(f"({_VISIT}|{_SEASON})")
        # Only a year or a month leaves more of a date to come.
        below_date = dates[level] & name.str.fullmatch(rf"(({_YEAR}(\d\d)?|\d\d?|{_MONTH})\b ?){{1,2}}")
    return pd.DataFrame(dates)


@functools.cache
def words(name: str) -> str:
    """`Red_Fox-2` as `red fox 2`."""
    return " ".join(re.findall(r"[^\W\d_]+|\d+", plain(name)))
