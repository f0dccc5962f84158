"""A user's folder of photos as the one catalog: to label, or with labels to train on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import LinearConstraint, milp

from ttt_utils.data.dataset import About, Dataset
from ttt_utils.data.decoding import OK
from ttt_utils.data.pixels import decode_all
from ttt_utils.data.tables import WORKBOOKS
from ttt_utils.errors import StudyError
from ttt_utils.field.clocks import arrange, originals, read_clocks, split_by_serial
from ttt_utils.field.detections import read_detections
from ttt_utils.field.folders import Notes, infer_cameras, list_files, some_of, told
from ttt_utils.field.label_files import read_labels
from ttt_utils.field.labels import class_names, match_rows, single_labels, stated_labels

UNLABELLED = -1


@dataclass(frozen=True, eq=False)
class Survey:
    # Every `file`: `path` and `status`; and `camera`, `time`, catalog `row` and the given `label`, which copies share.
    files: pd.DataFrame
    data: Dataset  # the readable photos, each once, in no split; with `verified` labels and boxes, if given
    notes: list[str]  # what was inferred, and what could not be used


@dataclass(frozen=True, eq=False)
class PhotoFolder:
    root: Path
    files: pd.DataFrame = field(repr=False)
    labels: Path | None
    camera_depth: int | None
    columns: Mapping[str, str]
    detections: Path | None = None
    verified: Path | None = None


def read_photos(
    folder: str | Path,
    labels: str | Path | None = None,
    camera_depth: int | None = None,
    columns: Mapping[Any, str] | None = None,
    detections: str | Path | None = None,
    verified: str | Path | None = None,
) -> PhotoFolder:
    """The files under `folder`. They are decoded once a model says at which size, and which folders name classes.

    `labels` only score, while `verified` labels stand and teach. `columns` gives those files' own names for `path`,
    `label`, `camera` or `time`. `detections` is the file of MegaDetector or SpeciesNet.
    """
    root = Path(folder)
    labels, detections, verified = (Path(file) if file else None for file in (labels, detections, verified))
    return PhotoFolder(root, list_files(root), labels, camera_depth, columns or {}, detections, verified)


def check_apart(photos: PhotoFolder, *written: Path) -> None:
    """Links can lead out of the root, so every folder with a file in it counts."""
    folders = {folder.resolve() for folder in {photos.root, *(file.parent for file in photos.files["file"])}}
    for path in written:
        if folders & {path.resolve(), *path.resolve().parents}:
            raise StudyError(
                f"{path} is inside {photos.root}, and nothing is written among your photos. Choose another --out."
            )


def survey(photos: PhotoFolder, size: tuple[int, int], cache: Path, classes: Sequence[str] | None = None) -> Survey:
    """`classes` default to the labels', whose cameras and times come before the folders' and the photos' own."""
    root, notes = photos.root, Notes()
    table = read_labels(photos.labels, photos.columns, notes) if photos.labels else pd.DataFrame({"label": []})
    verified = read_labels(photos.verified, photos.columns, notes) if photos.verified else table[:0]
    classes = tuple(classes or class_names(table["label"]))
    # Likely photos are indexed by their row of pixels, and remember their `position` among all the files.
    likely = photos.files[photos.files["status"] == OK].reset_index(names="position")
    pixels = decode_all(likely["file"].tolist(), size, cache, refuse_bad=False)
    likely = read_clocks(likely.assign(**pixels.notes), notes)
    if OK not in set(likely["status"]):
        raise StudyError(
            f"No photo in {root} can be read (first: {likely['path'][0]}, {likely['status'][0]}). Copy them again."
        )
    likely["camera"] = infer_cameras(likely, root, classes, photos.camera_depth, notes)
    source = "from the folders"
    if photos.camera_depth is None:
        likely["camera"] = split_by_serial(likely, notes)
        source = "guessed from the folders"
    likely = likely.assign(time=likely["clock"], label=None)
    if photos.labels:
        table = match_rows(table, likely, root, photos.labels, notes)
        likely = _with_table(likely, table)
        source = "from the label file" if table["camera"].notna().any() else source
    if photos.verified:
        verified = match_rows(verified, likely, root, photos.verified, notes, "Verified rows")
        verified = _still_there(verified, likely, notes)
        if verified.empty:
            reasons = " ".join(note for note in told(notes) if "rows" in note)
            raise StudyError(f"{photos.verified} verifies no photo in {root}. Give another file, or none. {reasons}")
        likely = _with_table(likely, verified)
    readable = likely[likely["status"] == OK]
    row = originals(readable, pixels)
    paths, copies = likely["path"], row[row != row.index]
    notes["Copies, which count once"] = paths[copies.index] + " = " + copies.map(paths)
    catalog = readable[row == row.index].copy()
    for column in ("time", "burst", "frame"):  # a table may describe only one of the copies
        catalog[column] = readable[column].sort_values().groupby(row).first()
    if photos.labels:
        catalog["label"] = single_labels(_of_originals(table, row), paths, classes, notes)
        notes["Photos with no usable label, which are not taken for empty"] = catalog["path"][catalog["label"].isna()]
    extras = pd.DataFrame(index=catalog.index)
    if photos.verified:
        extras["verified"] = stated = stated_labels(_of_originals(verified, row), classes)
        notes["Verified labels that are no class of the model, so that they stand but teach nothing"] = stated[
            ~stated.isin(classes)
        ]
    if photos.detections:
        found = read_detections(photos.detections, likely, root, notes).sort_values("detector_confidence")
        extras = extras.join(found.groupby(row).last())
    shared = row.to_frame("row").join(catalog[["camera", "time", "label"]], on="row")
    files = shared.combine_first(likely[["position", "camera", "status"]]).set_index("position")
    files = files.combine_first(photos.files).astype({"row": "Int64"})
    for status, unread in files[files["status"] != OK].groupby("status")["path"]:
        notes[f"Files not read, {status}"] = unread
    numbers = catalog["label"].map({name: number for number, name in enumerate(classes)})
    catalog = arrange(catalog.assign(label=numbers.fillna(UNLABELLED).astype(int)), notes)
    cameras = _counted(catalog.groupby("camera").size())
    said = [
        f"Photos read: {len(catalog):,}. Cameras ({len(cameras):,}), {source}: {some_of(cameras, 30)}.",
        *told(notes),
    ]
    catalog = catalog[["path", "camera", "sequence", "time", "label"]].join(extras)
    data = Dataset(catalog, classes, pixels, About(root.resolve().name), cache)
    return Survey(files[["file", "path", "camera", "time", "status", "row", "label"]], data, said)


def _still_there(rows: pd.DataFrame, photos: pd.DataFrame, notes: Notes) -> pd.DataFrame:
    """The next card in the same folder has the same file names. Spreadsheets drop the seconds."""
    apart = [(rows["photo"].map(photos[column]) - rows["taken"]).abs() for column in ("clock", "time")]
    replaced = pd.concat(apart, axis="columns").min(axis="columns") >= pd.Timedelta(minutes=1)
    notes["Verified rows whose photo now has another time, so is another (if not, delete their times)"] = rows["path"][
        replaced
    ]
    return rows[~replaced]


def _of_originals(table: pd.DataFrame, originals: pd.Series) -> pd.DataFrame:
    """What is said of a copy holds for the photo that is kept."""
    return table.assign(photo=table["photo"].map(originals)).dropna(subset="photo").astype({"photo": int})


def _with_table(photos: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    given = table.groupby("photo")[["camera", "time", "burst", "frame"]].first().reindex(photos.index)
    # Photos that the table leaves out stay with the rest of their folder.
    named = given["camera"].groupby(photos["camera"])
    given["camera"] = given["camera"].combine_first(named.transform("first")[named.transform("nunique") == 1])
    # Spreadsheets drop the seconds, which the photo still has.
    rounded = (given["time"].dt.second == 0) & ((given["time"] - photos["clock"]).abs() < pd.Timedelta(minutes=1))
    given["time"] = given["time"].mask(rounded)
    return photos.assign(**{name: cells.where(cells.notna(), photos[name]) for name, cells in given.items()})


def _counted(counts: pd.Series) -> list[str]:
    return [f"{name} ({count:,})" for name, count in counts.items()]


LEAST_CAMERAS = 6  # two for each split: one camera gives no interval
_TURNS = ("train", "val", "test", "train", "val", "test", "train", "train", "train", "train")


def load_own(photos: PhotoFolder, size: tuple[int, int], cache: Path) -> Survey:
    """Whole cameras are dealt into splits. Photos without one label are left out."""
    found = survey(replace(photos, labels=photos.labels or _only_table(photos.root)), size, cache)
    catalog = found.data.catalog[found.data.catalog["label"] != UNLABELLED]
    sizes = catalog.groupby("camera", sort=False).size().sort_values(ascending=False, kind="stable")
    if len(sizes) < LEAST_CAMERAS:
        raise StudyError(
            f"The labelled photos are from too few cameras ({len(sizes)}). A fair split needs {LEAST_CAMERAS}: "
            "two each to train, tune and test on. Label more cameras, check `camera_depth` or give the labels a "
            "`camera` column, or use `ttt-study predict` with a model trained elsewhere. " + " ".join(found.notes)
        )
    labels, present = pd.factorize(catalog["label"], sort=True)
    classes = tuple(found.data.classes[label] for label in present)
    counts = pd.crosstab(catalog["camera"], labels).set_axis(classes, axis="columns").loc[sizes.index]
    if (counts.max(axis="columns") == sizes).all():
        raise StudyError(
            f"Every camera, such as {sizes.index[0]}, shows one class only, so the folders seem to be species. Set "
            "`camera_depth`, or give the labels a `camera` column."
        )
    splits = _deal(counts > 0)
    trained = counts[splits == "train"].any()
    if trained.sum() < 2:
        raise StudyError("The training cameras show one class only, so there is nothing to tell apart. Label more.")
    notes = [*found.notes, f"Classes: {', '.join(_counted(counts.sum().sort_values(ascending=False)))}."]
    for pattern, kin in (("(.+)/", "in"), ("([^/]+)$", "named")):
        spread = splits.groupby(splits.index.str.extract(pattern, expand=False)).nunique()
        if (spread > 1).any():
            notes.append(
                f"The folders {kin} {spread.idxmax()} are taken for separate cameras, in different splits. If they are "
                "visits to one camera, the scores are too high: add a `camera` column, or set `camera_depth`."
            )
    if not trained.all():
        notes.append(
            f"No training camera shows {', '.join(trained.index[~trained])}, so the model never predicts that."
        )
    catalog = catalog.assign(label=labels, split=catalog["camera"].map(splits))
    return Survey(found.files, replace(found.data, catalog=catalog, classes=classes), notes)


def _deal(shows: pd.DataFrame) -> pd.Series:
    """Each camera's split, from which classes it `shows`. The largest camera comes first.

    They go by turns, with the fewest changes that bring as many classes to `train` as can be.
    """
    cameras, classes = shows.shape
    by_turns = np.resize(_TURNS, cameras) == "train"
    # The unknowns: whether each camera trains, then whether each class is trained on.
    cost = np.r_[np.where(by_turns, 1, 2 + np.arange(cameras) / cameras), np.full(classes, -3 * cameras)]
    shown = LinearConstraint(np.c_[shows.to_numpy(float).T, -np.eye(classes)], 0)
    enough = LinearConstraint(np.r_[np.ones(cameras), np.zeros(classes)], by_turns.sum(), cameras - 4)
    best = milp(cost, integrality=1, bounds=(0, 1), constraints=[shown, enough], options={"mip_rel_gap": 0})
    trains = best.x[:cameras] > 0.5
    return pd.Series(np.where((~trains).cumsum() % 2, "val", "test"), shows.index).mask(trains, "train")


def _only_table(folder: Path) -> Path:
    tables = [path for path in folder.glob("[!.~]*") if path.suffix.lower() in (".csv", ".tsv", ".json", *WORKBOOKS)]
    tables = list(folder.glob("datapackage.json")) or tables
    if len(tables) != 1:
        raise StudyError(
            f"Training needs labels, and {folder} holds {len(tables)} tables. Name the label file with -p labels FILE."
        )
    return tables[0]
