"""Flowers-102, stored as centre squares in `train/<class number>/` and `test/<class number>/`."""

from pathlib import Path

import pandas as pd
from PIL import Image, ImageOps
from torchvision.datasets import Flowers102

from ttt_utils.data.catalog import About
from ttt_utils.data.dataset import Dataset, decoded
from ttt_utils.data.fetch import from_torchvision, installing
from ttt_utils.errors import StudyError
from ttt_utils.progress import progress

SIDE = 256
PARTS = ("train", "test")
OFFICIAL_TEST_PHOTOS = 6149


def read_flowers(folder: Path) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """By file name, the first half of each class's test photos becomes `val` and the second half `test`."""
    paths = [path.relative_to(folder) for part in PARTS for path in sorted(folder.glob(f"{part}/[0-9]*/[!.]*.jpg"))]
    table = pd.DataFrame([(path.as_posix(), *path.parts[:2]) for path in paths], columns=["path", "split", "number"])
    known = {f"{number:03}": name for number, name in enumerate(Flowers102.classes, 1)}
    counts = pd.crosstab(table["number"], table["split"]).reindex(columns=PARTS, fill_value=0)
    short = counts.index[(counts["train"] < 1) | (counts["test"] < 4) | ~counts.index.isin(known)]
    if len(counts) < 2 or len(short):
        which = f" (class {short[0]} falls short)" if len(short) else ""
        raise StudyError(
            f"{folder} needs train/ and test/, each with the same class folders from 001 to 102, and four test photos "
            f"or more in each{which}. Run `ttt-study data flowers102`."
        )
    of_class = table.groupby(["split", "number"])["path"]
    first_half = (table["split"] == "test") & (of_class.cumcount() < of_class.transform("size") // 2)
    labels, numbers = pd.factorize(table["number"], sort=True)
    catalog = table[["path"]].assign(
        camera="flowers", sequence=table.index, time=pd.NaT, label=labels, split=table["split"].mask(first_half, "val")
    )
    return catalog, tuple(known[number] for number in numbers)


def load_flowers(folder: Path, size: tuple[int, int], cache: Path) -> Dataset:
    catalog, classes = read_flowers(folder)
    held_out = int((catalog["split"] != "train").sum())
    subset = f"A subset: {held_out:,} of the {OFFICIAL_TEST_PHOTOS:,} official test photos, half of them scored."
    about = About(
        "Flowers-102", credit="Nilsback and Zisserman 2008.", limits=subset if held_out < OFFICIAL_TEST_PHOTOS else ""
    )
    return decoded(folder, catalog, classes, about, size, cache)


def install_flowers(target: Path, source: Path | None = None) -> None:
    """`source` is a folder that torchvision reads, or one in the stored layout."""
    with installing(target, source) as (partial, scratch):
        if source is not None and (source / "train").is_dir():
            for path in read_flowers(source)[0]["path"]:
                (partial / path).parent.mkdir(parents=True, exist_ok=True)
                (partial / path).write_bytes((source / path).read_bytes())
            return
        for part in PARTS:
            official = from_torchvision(Flowers102, source, source or scratch, part, loader=Path)
            for file, label in progress(official, f"Cutting squares ({part})", len(official)):
                (folder := partial / part / f"{label + 1:03}").mkdir(parents=True, exist_ok=True)
                with Image.open(file) as photo:
                    ImageOps.fit(photo.convert("RGB"), (SIDE, SIDE)).save(folder / file.name, quality=95)
