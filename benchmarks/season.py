"""Time and peak memory of `predict --species` on a season: python benchmarks/season.py PHOTOS CAMERAS.

The ranch camera's winter is repeated and dealt out to the cameras in runs. Each frame comes four times in its burst, so
that the large networks, whose cost is the same for every window, hide less. No two are cropped alike. Then a card of a
hundred later photos is added to the first camera. 20,000 photos need 8 GB of disk.
"""

import math
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from cards import one_cameras_photos, species_of, timed_predict, write_cards
from species_list import HERE, apart

import ttt_utils as ttt

CARD = 100
REPEATS = 4


def main(count: int, cameras: int, scratch: Path) -> None:
    ranch = one_cameras_photos(HERE.parent / "data" / "ranch-camera")
    ranch = ranch.loc[ranch.index.repeat(REPEATS)].reset_index(drop=True)
    ranch["time"] = ranch.groupby("burst")["time"].transform("first") + pd.to_timedelta(
        ranch.groupby("burst").cumcount(), "s"
    )
    length = ranch["time"].max() - ranch["time"].min() + pd.Timedelta(days=1)
    repeats = (
        ranch.assign(time=ranch["time"] + turn * length) for turn in range(math.ceil((count + CARD) / len(ranch)))
    )
    photos = pd.concat(repeats).head(count + CARD).assign(camera=np.r_[np.arange(count) * cameras // count, [0] * CARD])
    folder, species = scratch / "photos", species_of(ranch)
    card = write_cards(photos, folder)["path"].tail(CARD)
    waiting = {path: (folder / path).rename(scratch / Path(path).name) for path in card}
    apart(ttt.zero_shot, species)
    seconds, gigabytes = timed_predict(folder, species, scratch / "out.csv")
    for path, file in waiting.items():
        file.rename(folder / path)
    added, _ = timed_predict(folder, species, scratch / "out.csv")
    print(f"{count:,} photos, {cameras} cameras: {seconds:.0f} s, {gigabytes:.2f} GB; another card: {added:.0f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]), int(sys.argv[2]), Path(scratch))
