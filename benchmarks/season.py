"""Time and peak memory of `predict --species` on a season: python benchmarks/season.py PHOTOS.

The ranch camera's winter is repeated as one camera, and then cut up among 200. Each frame comes eight times in its
burst, cropped differently, so that the large networks see fewer and their fixed cost hides less. Then a card of a
hundred later photos is added to the last camera. 20,000 photos need 8 GB of disk.
"""

import math
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from cards import one_cameras_photos, species_of, timed_predict, write_cards
from species_list import HERE, apart

import ttt_utils as ttt

CARD = 100
CAMERAS = 200
REPEATS = 8


def main(count: int, scratch: Path) -> None:
    ranch = one_cameras_photos(HERE.parent / "data" / "ranch-camera")
    ranch = ranch.loc[ranch.index.repeat(REPEATS)].reset_index(drop=True)
    ranch["time"] = ranch.groupby("burst")["time"].transform("first") + pd.to_timedelta(
        ranch.groupby("burst").cumcount(), "s"
    )
    length = ranch["time"].max() - ranch["time"].min() + pd.Timedelta(days=1)
    repeats = (
        ranch.assign(time=ranch["time"] + turn * length) for turn in range(math.ceil((count + CARD) / len(ranch)))
    )
    photos = pd.concat(repeats).head(count + CARD)
    photos["camera"] = (np.arange(len(photos)) * CAMERAS // count).clip(max=CAMERAS - 1)
    folder, species = scratch / "photos", species_of(ranch)
    card = [folder / path for path in write_cards(photos, folder)["path"].tail(CARD)]
    apart(ttt.zero_shot, species)
    for cameras, depth in ((1, "0"), (CAMERAS, "1")):
        predict = partial(timed_predict, folder, species, scratch / f"{cameras}.csv", "--camera-depth", depth)
        waiting = [file.rename(scratch / file.name) for file in card]
        seconds, gigabytes = predict()
        for file, place in zip(waiting, card, strict=True):
            file.rename(place)
        print(f"{count:,} photos, {cameras} cameras: {seconds:.0f} s, {gigabytes:.2f} GB", end="; ", flush=True)
        print(f"with another card: {predict()[0]:.0f} s", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]), Path(scratch))
