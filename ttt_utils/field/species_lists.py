"""The list of species as people give it: names with commas between them, a text file, or a table."""

import re
from pathlib import Path

import pandas as pd

from ttt_utils.data.tables import WORKBOOKS, column_key, read_cells, read_text
from ttt_utils.errors import StudyError
from ttt_utils.field.folders import words

LONGEST_NAME = 100  # characters; a text encoder reads some 60 words and ignores the rest
# In the order in which the model understands them.
_HEADINGS = "commonname englishname vernacularname species speciesname name label scientificname latinname".split()  # noqa: SIM905
_TITLES = {*_HEADINGS, "specieslist", "listofspecies", "animals", "names"}
_SEPARATORS = r"[,;\t]"
_ONE_A_LINE = "Give a plain text file with one name a line, and a colon before any description."


def read_species(given: str | Path) -> dict[str, str]:
    """Each name, as first spelt, with its description or an empty one."""
    text = str(given)
    if isinstance(given, Path) or _is_path(text):
        entries = _from_file(Path(text).expanduser())
    elif ":" in text and re.search(_SEPARATORS, text.partition(":")[2]):
        raise StudyError(f"In --species, it is unclear where a description ends. {_ONE_A_LINE}")
    else:
        entries = [_described(entry) for entry in re.split(rf"{_SEPARATORS}|\n", text)]
    species: dict[str, tuple[str, str]] = {}
    for name, description in entries:
        name = " ".join(name.strip("\"' ").split())
        if len(name) > LONGEST_NAME or re.search(r"[{}\\]|^[\W\d_]+$", name):
            raise StudyError(f"'{name[:40]}' is no name of a species. {_ONE_A_LINE}")
        if name:
            species.setdefault(words(name), (name, " ".join(description.split())))
    return dict(species.values())


def _is_path(text: str) -> bool:
    """Also a mistyped one, which must not pass for a species."""
    is_short = len(Path(text).name) <= LONGEST_NAME  # a long list cannot be looked up as a file
    return bool(re.fullmatch(r"[^,]*[/\\][^,]*|.*\S\.[A-Za-z]{2,5}", text)) or (is_short and Path(text).is_file())


def _described(entry: str) -> tuple[str, str]:
    name, _, description = entry.partition(":")
    return name, description.strip('" ')


def _from_file(file: Path) -> list[tuple[str, str]]:
    if file.suffix.lower() not in WORKBOOKS:
        lines = [line.strip(" ,;\t") for line in read_text(file).splitlines()]
        lines = [re.sub(r"^([-*•]|\d+[.)])\s+", "", line) for line in lines if line and line[0] != "#"]
        headings = [cells for line in lines[:3] if len(cells := re.split(_SEPARATORS, line)) > 1]
        if not any(column_key(cell) in _HEADINGS for cells in headings for cell in cells):
            return _from_lines(file, lines)
    (table, *_), broken = read_cells(file, [*_HEADINGS, "description"])
    names = table[[heading for heading in _HEADINGS if heading in table]]
    if broken or names.empty:
        problem = f"line {broken[0]} has an open quote or too many cells" if broken else "no column is headed species"
        raise StudyError(f"In {file}, {problem}. {_ONE_A_LINE}")
    first = names.apply(lambda row: next(filter(None, row), ""), axis="columns")
    return list(zip(first, table.get("description", pd.Series("", table.index)), strict=True))


def _from_lines(file: Path, lines: list[str]) -> list[tuple[str, str]]:
    """A line such as `Mammals:` is a heading, unless every line is like it."""
    lines = [line for line in lines if not line.endswith(":")] or lines
    if lines and column_key(_described(lines[0])[0]) in _TITLES:
        lines = [line for line in [_described(lines[0])[1], *lines[1:]] if line]
    if len(lines) == 1 and ":" not in lines[0]:
        lines = re.split(_SEPARATORS, lines[0])
    entries = list(map(_described, lines))
    for name, _ in entries:
        if re.search(_SEPARATORS, name):
            raise StudyError(f"In {file}, '{name[:60]}' may be one species or several. {_ONE_A_LINE}")
    return entries
