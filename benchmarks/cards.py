"""Real photos laid out as cameras save them: three megapixels, a clock in the tags, and a folder for each camera."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import ExifTags, Image

from ttt_utils.data import iwildcam
from ttt_utils.data.photos import kind_of
from ttt_utils.data.pixels import in_threads

SIZE = 2048, 1536
SPARE = 64  # pixels, by which the uses of one photo differ at most
BURST = 5


def validation_photos(folder: Path) -> pd.DataFrame:
    """`file`, `camera`, `time` and `label`, of the photos that are neither for training nor for testing."""
    root, catalog, classes, _ = iwildcam.read(folder)
    photos = catalog[catalog["split"].isin(["val", "id_val", "id_test"])]
    return photos.assign(file=root / photos["path"], label=np.take(classes, photos["label"]))


def one_cameras_photos(folder: Path) -> pd.DataFrame:
    """It has a `labels.csv` and no clock, so five files in a row with one label become a `burst`."""
    photos = pd.read_csv(folder / "labels.csv").query("~label.str.contains('[0-9]')")  # no species is called so
    frame = photos.groupby((photos["label"] != photos["label"].shift()).cumsum()).cumcount() % BURST
    burst = (frame == 0).cumsum()
    clock = pd.Timestamp("2015") + pd.to_timedelta(3600 * burst + frame, "s")
    return photos.assign(
        file=folder / photos["path"], label=photos["label"].str.replace("_", " "), burst=burst, time=clock
    )


def write_cards(photos: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """With each one's new `path`. A file that is used several times is cropped differently, so that none is a copy."""
    photos = photos.reset_index(drop=True)
    photos["path"] = "camera " + photos["camera"].astype(str) + photos.index.map("/{:05}.jpg".format)

    def write(uses: pd.DataFrame) -> None:
        source = Image.open(uses["file"].iloc[0]).convert("RGB")
        enlarged = source.resize(np.add(SIZE, SPARE * (len(uses) > 1)).tolist(), Image.Resampling.BICUBIC)
        for use, photo in enumerate(uses.itertuples()):
            tags = Image.Exif()
            tags[ExifTags.Base.DateTime] = f"{photo.time:%Y:%m:%d %H:%M:%S}"
            corner = use * SPARE // len(uses)
            (folder / photo.path).parent.mkdir(parents=True, exist_ok=True)
            cropped = enlarged.crop((corner, corner, corner + SIZE[0], corner + SIZE[1]))
            cropped.save(folder / photo.path, quality=90, exif=tags)

    in_threads(write, (uses for _, uses in photos.groupby("file")))
    return photos


def species_of(photos: pd.DataFrame) -> list[str]:
    return sorted(name for name in set(photos["label"]) if kind_of(name) == "animal")


def timed_predict(folder: Path, species: list[str], out: Path, *options: str) -> tuple[float, float]:
    """The whole command's seconds, and its peak memory in GB."""
    words = "predict", folder, "--species", ",".join(species), "--out", out, *options
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "ttt_utils", *words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("predict failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1e6
