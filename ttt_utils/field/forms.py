"""What photos cannot tell: places, zones, dates, scientific names and the project. The user fills in three tables."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import pandas as pd

from ttt_utils.data.tables import column_key, read_table, read_times, require
from ttt_utils.errors import StudyError
from ttt_utils.field.folders import Notes, in_number_order, plain, words
from ttt_utils.field.prediction_files import filled, numbers
from ttt_utils.files import write_csv

_NAMES = {  # ours, camtrapR's and Camtrap DP's, of which the first that a table has counts
    "camera": ["camera", "station", "locationname", "deploymentid"],
    "latitude": ["latitude", "lat"],
    "longitude": ["longitude", "lon", "long"],
    "utc_offset": ["utcoffset", "timezone"],
    "start": ["start", "startdate", "setupdate", "deploymentstart"],
    "end": ["end", "enddate", "retrievaldate", "deploymentend"],
}
_OFFSET = r"(?i)^(?:UTC|GMT)? ?(?P<hours>[-+−]?\d\d?(?:[.,]\d+)?)?(?::(?P<minutes>[0-5]\d)(?::00)?)?$"
_QUESTIONS = {"title": "The project's name", "contact": "A person or an organisation"}
_CHOICES = {
    "samplingDesign": "simpleRandom systematicRandom clusteredRandom experimental targeted opportunistic",
    "captureMethod": "activityDetection timeLapse both",
    "individualAnimals": "yes no",
}


def _offer(file: Path, blank: pd.DataFrame) -> None:
    """Once it is there, the file is the user's."""
    if not file.exists():
        write_csv(file, blank, "utf-8-sig")


def offer_cameras(file: Path, cameras: Iterable[str]) -> Path:
    blank = pd.DataFrame({"camera": list(cameras)}).sort_values("camera", key=in_number_order)
    _offer(file, blank.reindex(columns=list(_NAMES)))
    return file


def read_deployments(file: Path, photos: pd.DataFrame, notes: Notes, gaps: Notes) -> pd.DataFrame:
    """A row for each time that a camera was out. Where `estimated`, its first or last photo gives a date."""
    sheet = read_table(file, [], ["problem1from", *chain(*_NAMES.values())])
    if sheet.columns.empty:
        raise StudyError(f"{file} has none of the columns {', '.join(_NAMES)}. Name them on a line near its top.")
    found = {ours: next((sheet[name] for name in names if name in sheet), "") for ours, names in _NAMES.items()}
    cells = pd.DataFrame(found, sheet.index, dtype=str)
    require(file, cells["camera"], cells["camera"] != "", "filled in, under the heading `camera`")
    if "problem1from" in sheet:
        notes["Columns that are not read (give a camera a row for each time that it worked)"] = ["Problem1_from"]
    span = photos.groupby("camera")["time"].agg(["min", "max"])
    # A spreadsheet makes 7 of 007.
    spelt = dict(zip(in_number_order(span.index.map(plain)), span.index, strict=True))
    alike = in_number_order(cells["camera"].map(plain).astype(str)).map(spelt).fillna(cells["camera"])
    table = pd.DataFrame({"camera": cells["camera"].where(cells["camera"].isin(span.index), alike)})
    for name, limit in (("latitude", 90), ("longitude", 180)):
        table[name] = numbers(cells[name].str.rstrip("°"))
        good = table[name].abs() <= limit
        require(file, cells[name], good | ~filled(cells[name]), f"in decimal degrees, from -{limit} to {limit}")
    table["utc_offset"] = _offsets(file, cells["utc_offset"])
    table[["start", "end"]] = _dates(file, cells[["start", "end"]])
    require(file, cells["end"], ~(table["end"] < table["start"]), "after the start")
    told_apart = ~table["camera"].duplicated(keep=False) | table[["start", "end"]].notna().all(axis="columns")
    told_apart &= ~table.duplicated(["camera", "start"])
    require(file, cells["camera"], told_apart, "on one row, or on rows that each have their own start and end")

    notes[f"Cameras of {file} with no photos"] = table["camera"][~table["camera"].isin(span.index)]
    notes[f"Cameras with no row in {file}"] = span.index.difference(table["camera"])
    table = table.merge(span, how="outer", on="camera")
    table["estimated"] = table["start"].isna() | table["end"].isna()
    table["start"] = table["start"].fillna(table[["min", "end"]].min(axis="columns").where(table["min"].notna()))
    table["end"] = table["end"].fillna(table[["max", "start"]].max(axis="columns").where(table["max"].notna()))
    dated = table["start"].notna() & table["end"].notna()
    for name in ("latitude", "longitude", "utc_offset"):
        gaps[f"{file}: {name} of these cameras"] = table["camera"][dated & table[name].isna()]
    return table.drop(columns=["min", "max"]).sort_values("start", ignore_index=True)


def _offsets(file: Path, cells: pd.Series) -> pd.Series:
    """In minutes. A zone's name is refused, since it does not say whether the camera was set to summer time."""
    parts = cells.replace(r"(?i)^(UTC|GMT)$", "0", regex=True).str.extract(_OFFSET)
    minutes = 60 * numbers(parts["hours"]).abs() + numbers(parts["minutes"]).fillna(0)
    good = (minutes <= 14 * 60) & (minutes % 15 == 0)
    require(file, cells, good | ~filled(cells), "what the camera's clock was set to, such as UTC-7 or UTC+5:30")
    return minutes.mask(cells.str.contains("[-−]"), -minutes)


def _dates(file: Path, cells: pd.DataFrame) -> pd.DataFrame:
    """Both columns settle the order of day and month. An end without a time of day includes that day."""
    written = cells.melt()["value"]
    times = read_times(written.mask(~written.str.contains(":"), written + " 00:00"))
    dates = pd.DataFrame(times.to_numpy().reshape(2, -1).T, cells.index, cells.columns)
    for name in cells:
        good = dates[name].notna() | ~filled(cells[name])
        require(file, cells[name], good, "written as 2021-06-01 or 2021-06-01 15:40")
    end = dates["end"]
    return dates.assign(end=end.mask(end == end.dt.normalize(), end + pd.Timedelta("23:59:59")))


def read_scientific_names(file: Path, species: Iterable[str], gaps: Notes) -> dict[str, str]:
    species = sorted(species, key=words)
    _offer(file, pd.DataFrame({"species": species, "scientific_name": ""}))
    cells = read_table(file, ["species", "scientific_name"])
    cells = cells[filled(cells["scientific_name"])]
    given = dict(zip(cells["species"].map(words), cells["scientific_name"], strict=True))
    gaps[f"{file}: scientific_name of these species"] = [name for name in species if words(name) not in given]
    return {name: given.get(words(name), "") for name in species}


def read_project(file: Path, gaps: Notes) -> dict[str, str]:
    hints = _QUESTIONS | {field: f"One of: {', '.join(choices.split())}" for field, choices in _CHOICES.items()}
    hints["individualAnimals"] += ". Are animals marked, or told apart one by one?"
    _offer(file, pd.DataFrame({"field": list(hints), "value": "", "hint": list(hints.values())}))
    cells = read_table(file, ["field", "value"])
    given = dict(zip(cells["field"].map(column_key), cells["value"], strict=True))
    answers = {field: given.get(column_key(field), "") for field in hints}
    for field, choices in _CHOICES.items():
        answers[field] = {column_key(choice): choice for choice in choices.split()}.get(column_key(answers[field]), "")
    gaps[f"{file}: a value that fits the hint, for"] = [field for field, answer in answers.items() if not answer]
    return answers
