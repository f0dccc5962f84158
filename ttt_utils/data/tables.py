"""CSV tables as text, with errors that name the line."""

from pathlib import Path

import pandas as pd

from ttt_utils.errors import StudyError


def read_table(path: Path, columns: list[str]) -> pd.DataFrame:
    """Text cells, indexed by line number."""
    try:
        table = pd.read_csv(path, dtype=str, keep_default_na=False, skip_blank_lines=False, index_col=False)
    except FileNotFoundError:
        raise StudyError(f"{path} is missing. Check the folder, or extract it again.") from None
    except ValueError as error:
        raise StudyError(f"{path} cannot be read ({str(error).strip()}). Save it as UTF-8 CSV.") from None
    table.columns = table.columns.str.strip().str.lower()
    if missing := [column for column in columns if list(table.columns).count(column) != 1]:
        raise StudyError(
            f"{path} needs one column each named {', '.join(missing)}. Its first line must name the columns, "
            "separated by commas."
        )
    table = table[columns].apply(lambda column: column.str.strip()).set_axis(table.index + 2)
    return table[(table != "").any(axis="columns")]


def require(path: Path, cells: pd.Series, good: pd.Series, expected: str) -> None:
    if not good.all():
        line = good.idxmin()
        raise StudyError(f"{path}, line {line}: {cells.name} is {cells[line]!r}. It must be {expected}.")
