"""One labelled camera without a clock, split in time: a sanity check, and no evidence of transfer."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ttt_utils.data.catalog import About
from ttt_utils.data.dataset import Dataset, decoded
from ttt_utils.data.folders import in_number_order
from ttt_utils.data.tables import read_table, require
from ttt_utils.errors import StudyError

TRAINING_SHARE = 0.7


def load_one_camera(folder: Path, size: tuple[int, int], cache: Path) -> Dataset:
    """`labels.csv` has `path` and `label`. File names give the order, and each is taken to be a minute later.

    The cut falls where the label changes, so never inside a burst. `val` repeats training photos: choose nothing on it.
    """
    labels = folder / "labels.csv"
    table = read_table(labels, ["path", "label"])
    require(labels, table["path"], table["path"].map(lambda path: (folder / path).is_file()), f"a photo in {folder}")
    require(labels, table["path"], ~table["path"].duplicated(), "a file that no other row names")
    require(labels, table["label"], table["label"] != "", "a class, such as empty")
    table = table.sort_values("path", key=in_number_order).reset_index(drop=True)
    numbers, classes = pd.factorize(table["label"].str.lower(), sort=True)
    changes = np.flatnonzero(np.diff(numbers)) + 1
    if len(changes) < max(1, len(classes)):
        raise StudyError(
            f"In {labels}, no class comes back after another one. List several bursts, named in time order."
        )
    cut = changes[np.abs(changes - TRAINING_SHARE * len(table)).argmin()]
    catalog = table.assign(
        camera=folder.name,
        sequence=table.index,
        time=pd.Timestamp("2000-01-01") + pd.to_timedelta(table.index, "min"),
        label=numbers,
        split=np.where(table.index < cut, "train", "test"),
    )
    data = decoded(folder, catalog, classes.tolist(), About(folder.name), size, cache)
    return replace(data, catalog=pd.concat([catalog, catalog[:cut].head(16).assign(split="val")]))
