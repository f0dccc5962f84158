"""CSV tables as spreadsheets save them, read as text, with errors that name the line."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ttt_utils.errors import StudyError

TITLE_LINES = 20  # at most, above the columns' names


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except FileNotFoundError:
        raise StudyError(f"{path} is missing. Check the folder, or extract it again.") from None
    except UnicodeDecodeError:
        raise StudyError(f"{path} cannot be read: it is not UTF-8 text. Save it as CSV UTF-8.") from None


def read_table(path: Path, columns: Sequence[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    """Text cells, indexed by line number. An `optional` column that is absent is empty."""
    lines = io.StringIO(read_text(path)).readlines()
    top, separator, names = _heading(path, lines[:TITLE_LINES], columns)
    wanted = [*columns, *optional]
    if repeated := [column for column in wanted if names.count(column) > 1]:
        raise StudyError(f"{path} needs one column each named {', '.join(repeated)}, and has more. Rename the others.")
    reader, rows = csv.reader(lines[top + 1 :], delimiter=separator, strict=True), {}
    places = [names.index(column) if column in names else len(names) for column in wanted]
    try:
        for cells in reader:
            if any(cells[len(names) :]):
                raise csv.Error("it has more cells than there are columns")
            cells += [""] * (len(names) + 1 - len(cells))
            if any(row := [cells[place].strip() for place in places]):
                rows[top + 1 + reader.line_num] = row
    except csv.Error as error:
        line = top + 1 + reader.line_num
        raise StudyError(f"{path} cannot be read at line {line} ({error}). Save it again as CSV UTF-8.") from None
    return pd.DataFrame(list(rows.values()), list(rows), wanted, dtype=str)


def _heading(path: Path, lines: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """The line that names most of the columns, its separator and its names."""
    readings = [
        (number, separator, [name.strip().strip('"').lower() for name in line.split(separator)])
        for number, line in enumerate(lines or [""])
        for separator in ",;\t"
    ]
    top, separator, names = max(readings, key=lambda reading: len({*columns} & {*reading[2]}))
    if missing := [column for column in columns if column not in names]:
        raise StudyError(
            f"{path} needs one column each named {', '.join(missing)}. Name the columns on a line near its top, "
            "separated by commas, semicolons or tabs."
        )
    return top, separator, [name.strip().lower() for name in next(csv.reader([lines[top]], delimiter=separator))]


def read_times(path: Path, cells: pd.Series) -> pd.Series:
    """Empty cells and zeroed clocks give no time. One order of day and month must fit the whole column."""
    text = cells.mask(cells.str.match(r"0000|[ :]*$|n/?a$", case=False))
    for spelling, meaning in (
        (r"^(\d{4}):(\d\d):", r"\1-\2-"),  # EXIF's
        (r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +", ""),
        (r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$", r"\1"),  # the camera's own clock, as in EXIF
    ):
        text = text.str.replace(spelling, meaning, regex=True)
    require(path, cells, text.isna() | text.str.contains(r"\S[ T]+\d\d?:\d\d"), "a date and a time of day")
    require(path, cells, ~text.str.match(r"\d\d-\d\d-\d\d\b", na=False), "a date with its year in full")
    first, mark, second = (text.str.extract(r"^(\d\d?)([-/. ])(\d\d?)\2")[part] for part in range(3))
    first, second = first.astype(float), second.astype(float)
    day_first = bool((first > 12).any() or (mark == ".").any())
    if day_first:
        require(path, cells, ~(second > 12), "day before month, as in the other rows")
    elif not (second > 12).any():
        require(path, cells, first.isna() | (first == second), "year-month-day: either number could be the month")
    times = [
        pd.to_datetime(text[rows], format="mixed", dayfirst=order, errors="coerce", utc=True)
        for rows, order in ((first.notna(), day_first), (first.isna(), False))
    ]
    parsed = pd.concat(times).reindex(cells.index)
    require(path, cells, text.isna() | parsed.notna(), "a time such as 2021-06-01 15:40:00")
    return parsed.dt.tz_localize(None).astype("datetime64[us]")


def require(path: Path, cells: pd.Series, good: pd.Series, expected: str) -> None:
    if not good.all():
        line = good.idxmin()
        raise StudyError(f"{path}, line {line}: {cells.name} is {cells[line]!r}. It must be {expected}.")
