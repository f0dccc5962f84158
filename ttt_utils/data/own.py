"""A user's labelled cameras as a data set, split by whole cameras."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ttt_utils.data.survey import UNLABELLED, Survey, survey
from ttt_utils.errors import StudyError

LEAST_CAMERAS = 6  # two for each split: one camera gives no interval
_TURNS = ("train", "val", "test", "train", "val", "test", "train", "train", "train", "train")


def load_own(folder: Path, size: tuple[int, int], cache: Path, labels: Path | None, camera_depth: int | None) -> Survey:
    """Cameras are dealt out from the largest down, three fifths to `train`. Photos without one label are left out."""
    found = survey(folder, size, cache, labels or _only_table(folder), camera_depth=camera_depth)
    catalog = found.data.catalog[found.data.catalog["label"] != UNLABELLED]
    sizes = catalog.groupby("camera", sort=False).size().sort_values(ascending=False, kind="stable")
    if len(sizes) < LEAST_CAMERAS:
        raise StudyError(
            f"The labelled photos are from too few cameras ({len(sizes)}). A fair split needs {LEAST_CAMERAS}: "
            "two each to train, tune and test on. Label more cameras, check `camera_depth` or give the labels a "
            "`camera` column, or use `ttt-study predict` with a model trained elsewhere. " + " ".join(found.notes)
        )
    if (catalog.groupby("camera")["label"].nunique() == 1).all():
        raise StudyError(
            f"Every camera, such as {sizes.index[0]}, shows one class only, so the folders seem to be species. Set "
            "`camera_depth`, or give the labels a `camera` column."
        )
    present = np.unique(catalog["label"])
    split = catalog["camera"].map(dict(zip(sizes.index, np.resize(_TURNS, len(sizes)).tolist(), strict=True)))
    catalog = catalog.assign(label=present.searchsorted(catalog["label"]), split=split)
    classes, trained = tuple(found.data.classes[label] for label in present), set(catalog["label"][split == "train"])
    if len(trained) < 2:
        raise StudyError("The training cameras show one class only, so there is nothing to tell apart. Label more.")
    counts = catalog["label"].value_counts()
    notes = [*found.notes, f"Classes: {', '.join(f'{classes[label]} ({count:,})' for label, count in counts.items())}."]
    splits_of_folder = split.groupby(catalog["camera"].str.rpartition("/")[0]).nunique().drop("", errors="ignore")
    if (splits_of_folder > 1).any():
        notes.append(
            f"The folders in {splits_of_folder.idxmax()} are taken for separate cameras, in different splits. If "
            "they are visits to one camera, the scores are too high: set `camera_depth`."
        )
    if unseen := [name for label, name in enumerate(classes) if label not in trained]:
        notes.append(f"No training camera shows {', '.join(unseen)}, so the model never predicts that.")
    return Survey(found.files, replace(found.data, catalog=catalog, classes=classes), notes)


def _only_table(folder: Path) -> Path:
    if not folder.is_dir():
        raise StudyError(f"There is no folder at {folder}. Name your photos' folder with --data.")
    tables = [path for path in folder.glob("[!.]*") if path.suffix.lower() in (".csv", ".tsv", ".json")]
    if len(tables) != 1:
        raise StudyError(
            f"Training needs labels, and {folder} holds {len(tables)} tables. Name a CSV with `path` and `label`, or a "
            "COCO Camera Traps JSON file, with -p labels FILE."
        )
    return tables[0]
