"""When each photo was taken, as far as its camera's clock can be believed, and the bursts that follow from that."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from ttt_utils.data.folders import words

BURST_GAP = pd.Timedelta(seconds=5)
MOST_AT_ONE_INSTANT = 10
EARLIEST = pd.Timestamp("2001-01-01")  # a clock that lost its power restarts in 1970, 1980 or 2000
LEAST_PER_BLOCK = 5  # labels, on average: a few are in blocks by chance
OWN_CLOCK, FILE_ORDER, NO_ORDER = "its clock", "file order", "no order"


def believable(photos: pd.DataFrame) -> pd.Series:
    """The `time` of each photo, less those from a reset or a stopped clock."""
    crowd = photos.groupby(["camera", "time"])["path"].transform("size")
    return photos["time"].where((photos["time"] >= EARLIEST) & (crowd <= MOST_AT_ONE_INSTANT))


def arrange(photos: pd.DataFrame, classes: Collection[str], digests: np.ndarray) -> pd.DataFrame:
    """Readable photos, given in file order, by camera and time, with a `sequence` and what they are `ordered_by`.

    Where most of a camera's times are missing, its photos are taken to be a minute apart in file order. If that
    order follows the species, they get no time, and are arranged by their `digests`, which say nothing of it.
    """
    cameras, photos = [], photos.assign(time=believable(photos), place=range(len(photos)))
    for _, rows in photos.groupby("camera", sort=False):
        if rows["time"].notna().mean() >= 0.5:
            rows = rows.assign(ordered_by=OWN_CLOCK)
        elif _sorted_by_species(rows, classes):
            no_time, by_digest = rows["time"].where(np.zeros(len(rows), bool)), digests[rows.index].argsort().argsort()
            rows = rows.assign(ordered_by=NO_ORDER, time=no_time, place=by_digest)
        else:
            rows = rows.assign(ordered_by=FILE_ORDER, time=EARLIEST + pd.to_timedelta(np.arange(len(rows)), "min"))
        rows = rows.sort_values(["time", "place"])
        cameras.append(rows.assign(starts_burst=~(rows["time"].diff() <= BURST_GAP)))
    arranged = pd.concat(cameras)
    return arranged.assign(sequence=arranged["starts_burst"].cumsum()).drop(columns=["place", "starts_burst"])


def _sorted_by_species(rows: pd.DataFrame, classes: Collection[str]) -> bool:
    """If paths name different classes, or the known labels, in file order, never come back to an earlier one."""
    # A class that is a bare number would match the frame numbers.
    names = [re.escape(words(name)) for name in classes if re.search(r"[^\W\d_]", name)]
    pattern = re.compile(rf"\b(?:{'|'.join(names)})(?=(?:e?s)?\b)")
    if names and len({frozenset(pattern.findall(words(path))) for path in rows["path"]}) > 1:
        return True
    labels = rows["species"].dropna()
    blocks = (labels != labels.shift()).sum()
    return 1 < labels.nunique() == blocks <= len(labels) / LEAST_PER_BLOCK
