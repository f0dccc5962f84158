"""A user's folder of photos, with or without labels, as the one catalog."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ttt_utils.data import clocks
from ttt_utils.data.catalog import About
from ttt_utils.data.dataset import Dataset
from ttt_utils.data.decoding import decode_all
from ttt_utils.data.folders import OK, infer_cameras, list_files
from ttt_utils.data.labels import class_names, match_labels, read_labels
from ttt_utils.errors import StudyError

UNLABELLED = -1
_EXAMPLES = 3


@dataclass(frozen=True, eq=False)
class Survey:
    files: pd.DataFrame  # every file: `path`, `camera`, `time` and `status`; a photo's index is that of its catalog row
    data: Dataset  # the readable photos, all in the split `test`
    notes: list[str]  # what was inferred, and what could not be used


def check_apart(root: Path, *written: Path) -> None:
    """Links can lead out of `root`, so every folder with a file in it counts."""
    folders = {folder.resolve() for folder in {root, *(file.parent for file in list_files(root)["file"])}}
    for path in written:
        if folders & {path.resolve(), *path.resolve().parents}:
            raise StudyError(
                f"{path} is inside {root}, and nothing is written among your photos. Choose another --out."
            )


def survey(
    root: Path,
    size: tuple[int, int],
    cache: Path,
    labels: Path | None = None,
    classes: Sequence[str] | None = None,
    camera_depth: int | None = None,
) -> Survey:
    """`classes` default to those in `labels`, whose cameras and times come before the folders' and the photos' own."""
    files = list_files(root)
    # Likely photos first, so that their index is their row of pixels.
    files = files.assign(order=files.index).sort_values(
        "status", key=lambda status: status != OK, kind="stable", ignore_index=True
    )
    likely, table = files[files["status"] == OK], read_labels(labels) if labels else None
    classes = tuple(classes or (class_names(table) if table is not None else ()))
    files = files.assign(camera=infer_cameras(files["path"], root, classes, camera_depth), species=None)
    given, problems = match_labels(labels, table, likely["path"], classes) if labels else (None, {})
    pixels = decode_all(likely["file"].tolist(), size, cache, refuse_bad=False)
    digits = pixels.notes["time"].str[:19].str.replace(r"\D", " ", regex=True)
    times = pd.to_datetime(digits, format="%Y %m %d %H %M %S", errors="coerce").astype("datetime64[us]")
    files = files.assign(status=pixels.notes["status"].combine_first(files["status"]), time=times)
    if given is not None:
        # Photos that the table leaves out stay with the rest of their folder.
        named = given["camera"].groupby(files["camera"]).agg(["first", "nunique"]).query("nunique == 1")["first"]
        files["camera"] = files["camera"].map(named).combine_first(files["camera"])
        files = files.assign(
            species=given["species"], **{name: given[name].combine_first(files[name]) for name in ("camera", "time")}
        )
    readable = files[files["status"] == OK]
    if readable.empty:
        raise StudyError(
            f"No photo in {root} can be read (first: {likely['path'][0]}, {files['status'][0]}). Copy them again."
        )
    catalog = clocks.arrange(readable, classes, pixels.digests)
    numbers = catalog["species"].map({name: number for number, name in enumerate(classes)})
    catalog = catalog.assign(label=numbers.fillna(UNLABELLED).astype(int), split="test")
    files = files.assign(time=clocks.believable(readable)).sort_values("order")[["path", "camera", "time", "status"]]
    for status, paths in files[files["status"] != OK].groupby("status")["path"]:
        problems[f"Files not read, {status}"] = paths.tolist()
    if labels and (bare := catalog["label"] == UNLABELLED).any():
        problems["Photos with no usable label, which are not taken for empty"] = catalog["path"][bare].tolist()
    notes = [
        *_camera_notes(catalog),
        *(f"{problem} ({len(cases):,}): {_some(cases)}." for problem, cases in problems.items()),
    ]
    data = Dataset(
        catalog[["path", "camera", "sequence", "time", "label", "split"]],
        classes,
        pixels,
        About(root.resolve().name),
        cache,
    )
    return Survey(files, data, notes)


def _camera_notes(catalog: pd.DataFrame) -> list[str]:
    cameras = catalog.groupby("camera", sort=False).agg(photos=("path", "size"), ordered_by=("ordered_by", "first"))
    counted = [f"{name} ({count:,})" for name, count in cameras["photos"].items()]
    notes = [f"Photos read: {len(catalog):,}. Cameras ({len(cameras):,}), with their photos: {_some(counted, 30)}."]
    for how, meaning in (
        (clocks.FILE_ORDER, "file order stands in for time"),
        (clocks.NO_ORDER, "files seem sorted by species, so their order is not used either"),
    ):
        if names := cameras.index[cameras["ordered_by"] == how].tolist():
            notes.append(f"Cameras with no usable clock ({len(names):,}), where {meaning}: {_some(names)}.")
    return notes


def _some(cases: Sequence[str], most: int = _EXAMPLES) -> str:
    return ", ".join(cases[:most]) + (f" and {len(cases) - most:,} more" if len(cases) > most else "")
