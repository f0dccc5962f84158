"""The label files of people and their tools, as one table. No machine's answer passes as a label."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from ttt_utils.data.tables import column_key, content_of, read_cells, read_table, read_times
from ttt_utils.errors import StudyError, unknown
from ttt_utils.field.folders import Notes, plain, words

# Our name for a column, and the tools' names for it, of which the first that a table has counts.
_NAMES = {
    "path": "path filepath fullpath imagepath filename file imagename image photo relativepath location",
    "original": "filename",
    "folder": "relativepath directory folder",
    "label": "label commonname species scientificname speciesname species1 labels classname class category animal",
    "camera": "camera deploymentid cameraname cameraid station site",
    "time": "datetimeoriginal datetime timestamp datecaptured time",
    "date": "date",
    "taken": "phototime",  # in our own files: it tells which photo is meant, and sets no time
    "burst": "seqid sequenceid",
    "frame": "framenum",
    "blank": "isblank empty",
    "author": "identifiedby classificationmethod",
}
_KNOWN = {*" ".join(_NAMES.values()).split(), "prediction", "mediaid"}
_COCO_FIELDS = ["id", "file_name", "datetime", "date_captured", "location", "seq_id", "frame_num"]
_MACHINE = r"(?i)^(?:machine|computer.?vision)"
_YES = r"(?i)x|y|yes|ok|1(?:\.0)?|[✓✔☑✅].?|true|wahr|vrai|verdadero|verdadeiro|vero|waar|sant|sann|prawda|истина"
_NO = r"(?i)|n|no|na|0(?:\.0)?|false|falsch|faux|falso|onwaar"
MISSING = r"(?i)^(?:#?n/?a|nan|null|none|-)$"
_BY_MACHINE = "Label rows that a machine classified, which are no labels"


def read_labels(file: Path, columns: Mapping[str, str], notes: Notes) -> pd.DataFrame:
    """By line: `path`, the file's `original` name, `label`, `camera`, `time`, `burst` and `frame`."""
    for name in columns.keys() - _NAMES.keys():
        raise unknown("column", name, _NAMES)
    if file.name == "datapackage.json":
        file = file.parent
    if file.is_dir():
        file /= "observations.csv"
    cells = _coco(file) if file.suffix.lower() == ".json" else _cells(file, columns, notes)
    if "mediaid" in cells and {"observationtype", "filemediatype"} & set(cells):
        cells = _camtrap(file.parent, notes)
    if {"modelprediction", "unadaptedprediction"} & set(cells):
        cells, columns = _checked(file, cells, columns, notes), {}
    table = _named(file, cells, columns, notes)
    machine = table["author"].str.contains(_MACHINE)
    notes.setdefault(_BY_MACHINE, "line " + table.index[machine])
    blank = (table["label"] == "") & is_ticked(table["blank"], notes)
    # Beside a date, a time may be that of the day alone; and a spreadsheet gives either the other's zero.
    day = table["date"].str.replace(r"[ T]00:00(:00)?$", "", regex=True)
    written = table["time"].str.replace(r"^1899-12-3\d ", "", regex=True)
    written = written.mask(written.str.match(r"\d\d?:|$"), day + " " + written).str.strip()
    times = read_times(written)
    times = times.mask(times == times.dt.normalize())  # a spreadsheet gives a date alone as midnight
    unread = written[times.isna() & written.str.contains(r"\d")]
    notes["Times that are malformed or ambiguous, and not used (write them as 2021-06-01 15:40:00)"] = _with_lines(
        unread
    )
    cameras = table["camera"].mask(table["camera"] == "")
    if "deploymentid" in cells and "camera" not in columns:
        cameras = cameras.replace(_places(file.with_name("deployments.csv")))
    bare = ~table["path"].str.contains(r"[\\/]") & (table["folder"] != "") & (table["folder"] != table["path"])
    paths = table["path"].mask(bare, table["folder"] + "/" + table["path"])
    return table.assign(
        path=paths,
        case=_with_lines(paths),
        label=table["label"].mask(blank, "empty").mask(machine, ""),
        deployment=table["camera"],
        camera=cameras.groupby(table["camera"].map(plain)).transform("first"),
        time=times,
        taken=read_times(table["taken"]),
        burst=table["burst"].replace("", None),
        frame=pd.to_numeric(table["frame"], errors="coerce").astype(float),
    )


def _with_lines(cells: pd.Series) -> pd.Series:
    return "line " + cells.index + ": " + cells


def _cells(file: Path, columns: Mapping[str, str], notes: Notes) -> pd.DataFrame:
    known = {*_KNOWN, *map(column_key, columns.values())}
    sheets, broken = read_cells(file, known, lambda names: {"path", "label"} <= _found(names, columns).keys())
    notes["Label rows with an open quote or too many cells, which are left out"] = [f"line {line}" for line in broken]
    # Each sheet may have its own name for a column.
    shared = _found([name for sheet in sheets for name in sheet], columns)
    return pd.concat(
        sheet.assign(**{shared[ours]: sheet[name] for ours, name in _found(sheet, columns).items()}) for sheet in sheets
    ).fillna("")


def _found(heading: Collection[str], columns: Mapping[str, str]) -> dict[str, str]:
    found = {ours: next((name for name in names.split() if name in heading), "?") for ours, names in _NAMES.items()}
    if {"deploymentid", "location", "isblank"} <= set(heading):
        found["path"] = "location"  # Wildlife Insights names its downloads anew
    found |= {ours: column_key(name) for ours, name in columns.items()}
    return {ours: name for ours, name in found.items() if name in heading}


def _named(file: Path, cells: pd.DataFrame, columns: Mapping[str, str], notes: Notes) -> pd.DataFrame:
    found = _found(cells, columns)
    for name in ("path", "label", *columns):
        if name not in found:
            raise StudyError(
                f"{file} has no column {columns.get(name, name)}, only: {', '.join(cells)}. Rename one, or say "
                f"which it is with --column {name} NAME (in a run, -p columns.{name} NAME)."
            )
    notes["Columns read from the label file"] = [
        f"{found[ours]} as {ours}" for ours in ("label", "camera", "time") if found.get(ours, ours) != ours
    ]
    table = pd.DataFrame({ours: cells.get(found.get(ours), "") for ours in _NAMES})
    for further in cells.filter(regex=rf"^{found['label'].rstrip('1')}[2-9]$"):
        table["label"] += ";" + cells[further].replace(f"{MISSING}|^0$", "", regex=True)
    table["label"] = table["label"].str.replace(r" *\(\d+\)", "", regex=True).str.strip(";")  # `deer (2)` is a count
    ticked = table["label"].str.fullmatch(_YES)
    if found["label"] == "animal" and (ticked | table["label"].str.fullmatch(_NO)).all():
        table["label"] = ticked.map({True: "?", False: ""}).astype(str)  # a tick box names no species
    table[["camera", "burst"]] = table[["camera", "burst"]].replace(MISSING, "", regex=True)
    for place in ("station", "site"):  # each may count its cameras from one
        if place in cells and found.get("camera") not in (place, "deploymentid") and "camera" not in columns:
            places = cells[place].replace(MISSING, "", regex=True).mask(cells[place] == table["camera"], "")
            table["camera"] = (places + "/" + table["camera"]).str.strip("/")
    return table[table["path"] + table["original"] != ""]


def _places(deployments: Path) -> dict[str, str]:
    """Deployments at one place see one scene, so they are one camera."""
    if not deployments.exists():
        return {}
    (table,), _ = read_cells(deployments, ["deploymentid"])
    places = table.reindex(columns=["deploymentid", "locationname", "placename", "locationid"]).replace("", None)
    return places.melt("deploymentid").groupby("deploymentid")["value"].first().dropna().to_dict()


def is_ticked(marks: pd.Series, notes: Notes) -> pd.Series:
    unclear = marks[~marks.str.fullmatch(_YES) & ~marks.str.fullmatch(_NO)]
    notes[f"Marks for {marks.name} that are not understood, and count as no (write x for yes)"] = _with_lines(unclear)
    return marks.str.fullmatch(_YES)


def _checked(file: Path, cells: pd.DataFrame, columns: Mapping[str, str], notes: Notes) -> pd.DataFrame:
    """Of a table that `predict` wrote, what a person changed, marked or labelled."""
    if "prediction" not in column_key(columns.get("label", "prediction")):
        cells = cells.assign(label=_named(file, cells, columns, notes)["label"]).fillna("")
    if not {"modelprediction", "label", "verified"} & set(cells):
        raise StudyError(
            f"{file} holds a model's predictions, and does not show which a person checked. Add a column `label` "
            "with the true species, or a column `verified` with an x in each row whose prediction is right."
        )
    if "modelprediction" not in cells:
        notes["Tables without `model_prediction`, in which a corrected prediction needs an x in `verified`"] = [
            file.name
        ]
    table = cells.reindex(columns=["path", "prediction", "label", "verified"], fill_value="")
    table["phototime"] = cells.get("time", "")
    prediction, label = table["prediction"], table["label"]
    changed = prediction.map(words) != cells.get("modelprediction", prediction).map(words)
    marked = is_ticked(table["verified"], notes) & (label == "")
    return table.assign(label=label.mask((changed | marked) & (prediction != ""), prediction)).query("label != ''")


def _camtrap(folder: Path, notes: Notes) -> pd.DataFrame:
    """A photo's own observations or, if it has none, those of the event that it lies in."""
    media = read_table(folder / "media.csv", ["mediaid", "deploymentid", "timestamp", "filepath", "filename"])
    event = ["deploymentid", "eventstart", "eventend"]
    seen = read_table(
        folder / "observations.csv", ["mediaid", *event, "observationtype", "scientificname", "classificationmethod"]
    )
    machine = seen["classificationmethod"].str.contains(_MACHINE)
    notes[_BY_MACHINE] = "line " + seen.index[machine]
    label = seen["scientificname"].mask(seen["scientificname"] == "", seen["observationtype"].replace("animal", "?"))
    seen = seen.assign(label=label)[~machine & (label != "unclassified")]
    own = seen.groupby("mediaid")["label"].agg(_listed)
    events = seen[seen["mediaid"] == ""].groupby(event, as_index=False)["label"].agg(_listed)
    photos = media.assign(instant=_instants(media["timestamp"])).dropna().sort_values("instant")
    starts = events.assign(instant=_instants(events["eventstart"])).dropna().sort_values("instant")
    latest = pd.merge_asof(photos, starts, on="instant", by="deploymentid").set_axis(photos.index)
    of_event = latest["label"][latest["instant"] <= _instants(latest["eventend"])]
    return media.assign(label=media["mediaid"].map(own).combine_first(of_event).fillna("").astype(str))


def _instants(times: pd.Series) -> pd.Series:
    return pd.to_datetime(times, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")


def _listed(labels: pd.Series) -> str:
    return ";".join(labels.unique())


def _coco(file: Path) -> pd.DataFrame:
    try:
        content = json.loads(content_of(file), parse_int=str)
        names = {category["id"]: category["name"] for category in content["categories"]}
        seen = pd.DataFrame(content.get("annotations"), columns=["image_id", "category_id"])
        labels = seen["category_id"].map(names).fillna("?").groupby(seen["image_id"]).agg(_listed)
        images = pd.DataFrame(list(content["images"]), columns=_COCO_FIELDS, dtype=object)
        images["label"] = images["id"].map(labels)
        images["datetime"] = images["datetime"].combine_first(images["date_captured"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise StudyError(
            f"{file} is not COCO Camera Traps JSON ({type(error).__name__}: {error}). It needs `images`, `categories` "
            "and `annotations`."
        ) from None
    images.index = (images.index + 1).astype(str) + " of images"
    cells = images.astype("string").fillna({"file_name": "?"}).fillna("").astype(str)
    return cells.rename(columns=column_key).rename(columns={"location": "camera"})
