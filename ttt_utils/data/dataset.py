"""The one table that every reader returns, joined to its pixels."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ttt_utils.data.photos import BOX, Labelled, Photos
from ttt_utils.data.pixels import Pixels, decode_all
from ttt_utils.errors import StudyError

COLUMNS = ["path", "camera", "sequence", "time", "label", "split"]
SPLITS = ["train", "id_val", "id_test", "val", "test"]
AS_TRAINING = {"id_val": "train", "id_test": "train"}  # other days at the training cameras


@dataclass(frozen=True)
class About:
    """What a report must say about its data."""

    name: str
    simulated: bool = False
    credit: str = ""
    limits: str = ""
    group: str = "camera"  # what the catalog's column `camera` holds: or "domain"


def read_about(root: Path) -> About | None:
    file = root / "about.json"
    try:
        return About(**json.loads(file.read_bytes())) if file.exists() else None
    except (ValueError, TypeError) as error:
        raise StudyError(f"{file} is not a valid description ({error}). Mend or delete it.") from None


def check_splits(catalog: pd.DataFrame, where: object) -> None:
    """Settings are chosen on `val`, so without it there is no honest result. A zero-shot model needs no `train`."""
    for split in ("val", "test"):
        if not (catalog["split"] == split).any():
            raise StudyError(
                f"{where} has no photos in the '{split}' split. Give whole cameras or domains to each of val and "
                "test: settings are chosen on val, never on test."
            )


@dataclass(frozen=True, eq=False)
class SourceData:
    """The labels that training and `prepare` may read."""

    train: Labelled
    id_val: Labelled
    val: Labelled


@dataclass(frozen=True, eq=False)
class Dataset:
    """The catalog's index is each photo's row in `pixels`. What is computed from it is kept in `cache`."""

    catalog: pd.DataFrame
    classes: tuple[str, ...]
    pixels: Pixels
    about: About
    cache: Path
    shift: str = "clean"
    unshifted: "Dataset | None" = None  # what a corrupted split or a selection was made from

    def split(self, name: str) -> pd.DataFrame:
        return self.catalog[self.catalog["split"] == name]

    def keeping(self, rows: pd.DataFrame) -> "Dataset":
        """Only these catalog rows, to evaluate on; methods still prepare on the whole source."""
        return replace(self, catalog=rows, unshifted=self.unshifted or self)

    def folds(self, count: int) -> list["Dataset"]:
        """Each camera is tested in one, validates in the one before it, and trains in the others."""
        sizes = self.catalog["camera"].value_counts(sort=False)
        if not 3 <= count <= len(sizes):
            raise StudyError(f"Folds must number from 3 to the {len(sizes)} {self.about.group}s. Change `folds`.")
        fold = self.catalog["camera"].map(sizes.rank(method="first")) % count
        splits = (np.select([fold == n, fold == (n + 1) % count], ["test", "val"], "train") for n in range(count))
        return [replace(self, catalog=self.catalog.assign(split=split), unshifted=None) for split in splits]

    def photos(self, rows: pd.DataFrame) -> Photos:
        return Photos(
            self.pixels,
            rows.index.to_numpy(),
            np.array(rows["camera"].tolist(), dtype=str),
            rows["sequence"].to_numpy(),
            rows["time"].to_numpy(),
            self.cache,
            rows[BOX].to_numpy(float) if BOX[0] in rows else None,
        )

    def labelled(self, name: str) -> Labelled:
        rows = self.split(name)
        return Labelled(self.photos(rows), rows["label"].to_numpy())

    def source(self) -> SourceData:
        if self.unshifted:
            return self.unshifted.source()
        return SourceData(self.labelled("train"), self.labelled("id_val"), self.labelled("val"))


def decoded(
    root: Path, catalog: pd.DataFrame, classes: Sequence[str], about: About, size: tuple[int, int], cache: Path
) -> Dataset:
    pixels = decode_all([root / path for path in catalog["path"]], size, cache)
    return Dataset(catalog, tuple(classes), pixels, about, cache)
