"""Tables as spreadsheets save them, read as text and indexed by line, and times as people write them."""

import csv
import io
import re
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from pathlib import Path

import charset_normalizer
import pandas as pd
from python_calamine import CalamineError

from ttt_utils.errors import StudyError

TITLE_LINES = 20  # at most, above the columns' names
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
Rows = dict[str, list[str] | None]


def read_text(path: Path) -> str:
    # On a few names, a guess by language is often wrong. So any text counts, and Unicode comes first.
    readings = charset_normalizer.from_bytes(content_of(path), threshold=99, cp_isolation=["utf_8", "utf_16", "cp1252"])
    text = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if text is None:
        raise StudyError(f"{path} cannot be read as text. Save it as CSV UTF-8.")
    return str(text)


def content_of(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise StudyError(f"{path} is missing or unreadable ({error.strerror}). Check its name and folder.") from None


def column_key(name: str) -> str:
    """`File name` and `file_name` as `filename`."""
    return re.sub(r"[\W_]", "", name.casefold())


def read_cells(
    path: Path, known: Collection[str], wanted: Callable[[list[str]], bool] = bool
) -> tuple[list[pd.DataFrame], list[str]]:
    """Each sheet's columns, by `column_key`; and the lines left out, for an open quote or more cells than columns.

    The heading is the line that has most of the `known` keys. If no sheet's is `wanted`, the closest is read.
    """

    def fit(cells: list[str] | None) -> int:
        return len({*map(column_key, cells or ())}.intersection(known))

    if path.suffix.lower() in WORKBOOKS:
        sheets = _sheets(path)
    else:
        lines = io.StringIO(read_text(path), newline=None).readlines() or [""]
        separator = max(",;\t|", key=lambda mark: max(fit(line.split(mark)) for line in lines[:TITLE_LINES]))
        sheets = [_rows(lines, separator)]
    headings = [max(islice(rows.values(), TITLE_LINES), key=fit) for rows in sheets]
    keys = [[column_key(name) for name in heading or ()] for heading in headings]
    kept = list(filter(wanted, keys)) or [max(keys, key=fit)]
    tables, broken = [], []
    for rows, heading, names in zip(sheets, headings, keys, strict=True):
        if names not in kept:
            continue  # a workbook may have a sheet for each camera, and others for notes
        if repeated := [name for name in known if names.count(name) > 1]:
            raise StudyError(f"{path} has several columns named {repeated[0]}. Rename all but one.")
        body = {}
        for line, cells in islice(rows.items(), list(rows.values()).index(heading) + 1, None):
            if cells is None or any(cells[len(names) :]):
                broken.append(line)
            elif any(cells) and cells != heading:
                body[line] = dict(zip(names, cells, strict=False))
        table = pd.DataFrame(body.values(), body, list(dict.fromkeys(names)), dtype=str).fillna("")
        # Without the apostrophe that `write_csv` puts before a formula.
        tables.append(table.apply(lambda column: column.str.replace(r"^'([=+\-@])", r"\1", regex=True)))
    return tables, broken


def _sheets(path: Path) -> list[Rows]:
    try:
        book = pd.read_excel(
            io.BytesIO(content_of(path)), None, header=None, dtype=str, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise StudyError(f"{path} cannot be read as a workbook ({error}). Save it again as .xlsx or CSV.") from None
    return [
        {f"{number + 1} of {name}": [cell.strip() for cell in cells] for number, *cells in sheet.itertuples()}
        or {name: []}
        for name, sheet in book.items()
    ]


def _rows(lines: list[str], separator: str) -> Rows:
    """A line that breaks the quoting is None, and takes no other line with it."""
    rows: Rows = {}
    done = 0
    while done < len(lines):
        start = done
        reader = csv.reader(lines[start:], delimiter=separator, strict=True, skipinitialspace=True)
        try:
            for cells in reader:
                # Two stray quotes make one cell of the rows between them.
                spanned = lines[done : start + reader.line_num]
                if sum(line.count(separator) >= max(1, len(cells) - 1) for line in spanned) > 1:
                    raise csv.Error
                rows[str(done + 1)] = [cell.strip() for cell in cells]
                done = start + reader.line_num
        except csv.Error:
            done += 1
            rows[str(done)] = None
    return rows


def read_table(path: Path, needed: Sequence[str], optional: Collection[str] = ()) -> pd.DataFrame:
    """Those of the columns that it has, for a fixed layout in which no row may be lost."""
    names = {column_key(name): name for name in (*needed, *optional)}
    sheets, broken = read_cells(path, names)
    table = pd.concat(sheets).filter(names).fillna("").rename(columns=names)
    if missing := [name for name in needed if name not in table]:
        raise StudyError(f"{path} needs one column each named {', '.join(missing)}. Name them on a line near its top.")
    if broken:
        raise StudyError(f"{path}, line {broken[0]}, has an open quote or more cells than columns. Correct it.")
    return table[(table != "").any(axis="columns")]


def require(path: Path, cells: pd.Series, good: pd.Series, expected: str) -> None:
    if not good.all():
        line = good.idxmin()
        raise StudyError(f"{path}, line {line}: {cells.name} is {cells[line]!r}. It must be {expected}.")


YEAR_FIRST = r"((?:19|20)\d\d)\W?(\d\d)\W?(\d\d)(?:[\W_T]{0,2}| at )(\d\d)[\W_]?(\d\d)[\W_]?(\d\d)"
_WRITTEN = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+)?(?P<date>.+?)(?:[ ,T]| at )+"
    r"(?P<h>[01]?\d|2[0-3])[:h](?P<m>[0-5]\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))?(?![\d:])\s*(?:(?P<half>[ap])\.?\s?m\b)?"
)


def read_times(cells: pd.Series) -> pd.Series:
    """The time on the camera's own clock, whatever zone follows it. None where it is malformed or ambiguous."""
    parts = cells.str.replace(f"^{YEAR_FIRST}", r"\1-\2-\3 \4:\5:\6", regex=True).str.extract(_WRITTEN)
    hours, half = parts["h"].astype(float), parts["half"]
    hours = hours.where(half.isna() | (hours > 12), hours % 12 + 12 * half.isin(["p", "P"]))
    past_the_hour = pd.to_timedelta("0:" + parts["m"] + ":" + parts["s"].fillna("0"))
    return (_days(parts["date"]) + pd.to_timedelta(hours, "h") + past_the_hour).astype("datetime64[us]")


def _days(dates: pd.Series) -> pd.Series:
    """Of the orders of day, month and year, those count that fit the whole column; failing that, all do."""
    spaced = dates.str.replace(r"[\W_]+", " ", regex=True).str.strip()

    def read(*orders: str) -> pd.Series:
        found = [pd.to_datetime(spaced, format=order, errors="coerce").astype("datetime64[us]") for order in orders]
        return pd.concat(found, axis="columns").max(axis="columns")

    sure = read("%Y %m %d", "%Y %b %d", "%d %b %Y", "%d %b %y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
    sure = sure.fillna(read("%d %m %Y", "%d %m %y").where(dates.str.contains(".", regex=False, na=False)))
    orders = read("%y %m %d"), read("%d %m %Y", "%d %m %y"), read("%m %d %Y", "%m %d %y")
    readings = pd.concat(orders, axis="columns")[sure.isna()].dropna(how="all")
    if (fitting := readings.notna().all()).any():
        readings = readings.loc[:, fitting]
    earliest = readings.min(axis="columns")
    return sure.fillna(earliest[earliest == readings.max(axis="columns")])
