"""The iWildCam2020-WILDS layout, which the simulator and the Caltech sample are also stored in."""

import dataclasses
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from ttt_utils.data.dataset import AS_TRAINING, COLUMNS, SPLITS, About, check_splits, read_about
from ttt_utils.data.tables import read_table, read_times, require
from ttt_utils.errors import StudyError
from ttt_utils.files import write_json

_COLUMNS = ["filename", "location_remapped", "sequence_remapped", "datetime", "y", "split"]  # as in `COLUMNS`
_PHOTOS = "train"  # holds the photos of all five splits
_FETCH = "Run `ttt-study data` to fetch it, or point --data at a folder in the iWildCam layout."


def import_wilds() -> Any:
    """Without its online version check."""
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]
    import wilds.datasets.iwildcam_dataset

    return wilds


def find_root(folder: Path) -> Path:
    """The folder that holds `metadata.csv`: archives unpack flat or nested."""
    if folder.is_file():
        raise StudyError(f"{folder} is a file, not a folder. Unpack an archive with `ttt-study data iwildcam --from`.")
    if not folder.is_dir():
        raise StudyError(f"There is no data folder at {folder}. {_FETCH}")
    for depth in range(3):
        found = [file.parent for file in sorted(folder.glob("[!.]*/" * depth + "metadata.csv"))]
        if len(found) > 1:
            raise StudyError(f"{folder} holds several data sets ({', '.join(map(str, found))}). Name one of them.")
        if found:
            return found[0]
    raise StudyError(f"{folder} has no metadata.csv; if it came from an archive, extract it again. {_FETCH}")


def read(folder: Path) -> tuple[Path, pd.DataFrame, tuple[str, ...], About]:
    """The root folder, the catalog (in the file's order), the class names and the description."""
    root = find_root(folder)
    metadata = root / "metadata.csv"
    table = read_table(metadata, _COLUMNS)
    paths, splits = table["filename"], table["split"]
    require(metadata, splits, splits.isin(SPLITS), f"one of {', '.join(SPLITS)}")
    outside = paths.str.contains(r"^$|^/|(?:^|/)\.\.(?:/|$)")
    require(metadata, paths, ~(outside | paths.duplicated()), f"a file inside {_PHOTOS}/ that no other row names")
    times = read_times(table["datetime"])
    if len(unread := table["datetime"][times.isna()]):
        print(
            f"{metadata} gives {len(unread):,} photos no time such as 2013-06-01 15:40:00, so they have no neighbours "
            f"(first: line {unread.index[0]}, {unread.iloc[0]!r}).",
            file=sys.stderr,
        )
    names = read_categories(root / "categories.csv")
    labels = _whole_numbers(metadata, table["y"])
    require(metadata, table["y"], labels.isin(names), "a class that categories.csv lists")
    # Ids without gaps, which is all that `wilds` opens, keep their numbers.
    numbers, ids = pd.factorize(labels, sort=True)
    catalog = pd.DataFrame(
        {
            "path": f"{_PHOTOS}/" + paths,
            "camera": _whole_numbers(metadata, table["location_remapped"]).astype(str),
            "sequence": _whole_numbers(metadata, table["sequence_remapped"]),
            "time": times,
            "label": numbers,
            "split": splits,
        }
    ).reset_index(drop=True)
    check_splits(catalog, metadata)
    _check_unseen(catalog, metadata)
    if missing := [path for path in catalog["path"] if not (root / path).is_file()]:
        raise StudyError(
            f"{root} lacks {len(missing):,} of its {len(catalog):,} photos (first: {missing[0]}), so it is only "
            "partly extracted. Extract it again."
        )
    return root, catalog, tuple(ids.map(names)), read_about(root) or _about(root)


def write_tables(root: Path, catalog: pd.DataFrame, classes: tuple[str, ...], about: About) -> None:
    """Everything but the photos, which belong at `root / path`. Sequences are numbered as they come."""
    table = catalog[COLUMNS].assign(
        path=catalog["path"].str.removeprefix(f"{_PHOTOS}/"),
        sequence=pd.factorize(catalog["sequence"])[0],
        time=catalog["time"].dt.strftime("%Y-%m-%d %H:%M:%S.000"),
    )
    table.to_csv(root / "metadata.csv", header=_COLUMNS)
    pd.Series(classes, name="name").to_csv(root / "categories.csv", index_label="y")
    (root / "RELEASE_v2.0.txt").write_text(f"{about.name}, in the iWildCam v2.0 layout.\n", encoding="utf-8")
    write_json(root / "about.json", dataclasses.asdict(about))


def true_boxes(folder: Path) -> pd.DataFrame:
    """The boxes that a data set has, as shares, by the catalog's `path`. For oracles only."""
    file = find_root(Path(folder)) / "boxes.csv"
    return pd.read_csv(file, index_col="path") if file.exists() else pd.DataFrame()


def _whole_numbers(path: Path, cells: pd.Series) -> pd.Series:
    require(path, cells, cells.str.fullmatch(r"[0-9]{1,15}(?:\.0)?"), "a whole number, 0 or more")
    return cells.astype(float).astype("int64")


def read_categories(path: Path) -> dict[int, str]:
    table = read_table(path, ["y", "name"])
    ids = _whole_numbers(path, table["y"])
    used = ids != 99999  # the official file's mark for a species with no photos
    require(path, table["y"], ~(ids.duplicated() & used), "an id that no other row has")
    return dict(zip(ids[used], table["name"][used], strict=True))


def _check_unseen(catalog: pd.DataFrame, path: Path) -> None:
    roles = catalog["split"].replace(AS_TRAINING).groupby(catalog["camera"]).unique()
    for camera, splits in roles[roles.map(len) > 1].items():
        raise StudyError(
            f"{path}: camera {camera} is in {' and '.join(sorted(splits))}, so it is not unseen. "
            "Give each val or test camera to that split alone."
        )


def _about(root: Path) -> About:
    release = root / "RELEASE_v2.0.txt"
    if release.exists() and b"iWildCam2020" in release.read_bytes():
        return About(
            "iWildCam2020-WILDS",
            credit="Wildlife Conservation Society, through WILDS (Beery et al. 2020; Koh et al. 2021); "
            "CDLA-Permissive.",
            limits="Adapted results use unlabelled test photos, so they are not standard leaderboard entries.",
        )
    return About(root.resolve().name)
