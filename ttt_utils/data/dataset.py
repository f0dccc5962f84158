"""A catalog joined to its pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ttt_utils.data import iwildcam
from ttt_utils.data.catalog import About
from ttt_utils.data.decoding import decode_all
from ttt_utils.data.photos import Labelled, Photos
from ttt_utils.data.pixels import Pixels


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

    def photos(self, rows: pd.DataFrame) -> Photos:
        return Photos(
            self.pixels,
            rows.index.to_numpy(),
            np.array(rows["camera"].tolist(), dtype=str),
            rows["sequence"].to_numpy(),
            rows["time"].to_numpy(),
        )

    def labelled(self, name: str) -> Labelled:
        rows = self.split(name)
        return Labelled(self.photos(rows), rows["label"].to_numpy())

    def source(self) -> SourceData:
        if self.unshifted:
            return self.unshifted.source()
        return SourceData(self.labelled("train"), self.labelled("id_val"), self.labelled("val"))


def load_dataset(folder: Path, size: tuple[int, int], cache: Path) -> Dataset:
    """A folder in the iWildCam layout, at (height, width) `size`."""
    root, catalog, classes, about = iwildcam.read(folder)
    return decoded(root, catalog, classes, about, size, cache)


def decoded(
    root: Path, catalog: pd.DataFrame, classes: Sequence[str], about: About, size: tuple[int, int], cache: Path
) -> Dataset:
    pixels = decode_all([root / path for path in catalog["path"]], size, cache)
    return Dataset(catalog, tuple(classes), pixels, about, cache)
