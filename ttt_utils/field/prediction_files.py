"""The table of `predict`, read back after a person and a spreadsheet may have changed it."""

import functools
from pathlib import Path

import pandas as pd

from ttt_utils.data.decoding import OK
from ttt_utils.data.tables import read_table, read_times, require
from ttt_utils.errors import StudyError
from ttt_utils.field.clocks import EARLIEST, bursts_by_time
from ttt_utils.field.events import UNKNOWN
from ttt_utils.field.folders import Notes, words
from ttt_utils.field.label_files import MISSING, is_ticked
from ttt_utils.field.labels import DOUBTFUL, by_spelling, class_names, species_in

_NEEDED = ["path", "camera", "time", "prediction", "confidence", "status"]
_OPTIONAL = ["label", "verified", "copy_of", "burst"]


def filled(cells: pd.Series) -> pd.Series:
    return cells.replace(MISSING, "", regex=True) != ""


def numbers(cells: pd.Series) -> pd.Series:
    """For values below a thousand, in which a comma can only be the decimal mark."""
    return pd.to_numeric(cells.str.replace(",", ".").str.replace("−", "-"), errors="coerce").astype(float)


def read_predictions(file: Path, notes: Notes) -> pd.DataFrame:
    """A row for each photo that was read and each name that it was given, as `sightings` takes them."""
    cells = read_table(file, _NEEDED, [*_OPTIONAL, "model_prediction"])
    cells["model"] = cells.get("model_prediction", cells["prediction"])
    cells = cells.reindex(columns=[*_NEEDED, *_OPTIONAL, "model"], fill_value="")
    changed = cells["prediction"].map(words) != cells["model"].map(words)
    cells["verified"] = is_ticked(cells["verified"], notes) | changed
    status = cells["status"].str.casefold()
    for reason, paths in cells["path"][status != OK].groupby(status):
        notes[f"Rows left out, with the status '{reason}'"] = paths
    is_copy = cells["copy_of"].isin(set(cells["path"]) - {""})
    notes["Copies, which count once"] = cells["path"][is_copy]
    said_of_copies = cells[cells["verified"] & filled(cells["prediction"])].groupby("copy_of")["prediction"].first()
    cells = cells[(status == OK) & ~is_copy]
    if cells.empty:
        raise StudyError(f"{file} has no row with the status {OK}. Give the table that `ttt-study predict` wrote.")
    for name in ("path", "camera", "prediction"):
        require(file, cells[name], cells[name] != "", "filled in")
    time = read_times(cells["time"])
    require(file, cells["time"], time.notna() | ~filled(cells["time"]), "empty, or written as 2021-06-01 15:40:00")
    confidence = numbers(cells["confidence"].str.rstrip(" %"))
    confidence = confidence.mask(cells["confidence"].str.endswith("%"), confidence / 100)
    require(file, cells["confidence"], confidence.between(0, 1) | ~filled(cells["confidence"]), "between 0 and 1")

    # What a person said of a copy holds for the photo that is kept, unless they also checked that.
    given = cells["prediction"].where(cells["verified"], cells["path"].map(said_of_copies))
    verified, model = given.notna(), cells["model"]
    known = by_spelling(class_names(given[verified])) | by_spelling(set(model) - {""})

    @functools.cache
    def names(label: str) -> list[str]:
        return sorted(species_in(label, known)) or [UNKNOWN]

    prediction = given.map(names, na_action="ignore").combine_first(model)
    unused = filled(cells["label"]) & ~verified
    notes["Photos whose `label` is not used here (give it to `predict --verified`)"] = cells["path"][unused]
    notes["Cameras whose clock was reset, so that its dates and hours are wrong"] = cells["camera"][time < EARLIEST]
    photos = cells[["path", "camera"]].assign(time=time, prediction=prediction, confidence=confidence)
    by_time = bursts_by_time(photos.sort_values(["camera", "time"]))
    burst = cells["burst"].where(filled(cells["burst"]), "by time " + by_time.astype(str))
    photos = photos.assign(burst=burst, verified=verified).explode("prediction")
    return photos.replace({"prediction": {DOUBTFUL: UNKNOWN}})
