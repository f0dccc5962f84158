"""The positive controls: CIFAR as `train.npz` and `test.npz`, and Flowers-102 as centre squares in class folders."""

import shutil
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from torchvision import datasets
from torchvision.datasets import Flowers102

from ttt_utils.data.dataset import COLUMNS, About, Dataset, decoded
from ttt_utils.data.fetch import download, from_torchvision, installing, unpack
from ttt_utils.data.loading import read_class_folders, unrelated
from ttt_utils.data.pixels import store
from ttt_utils.errors import StudyError
from ttt_utils.progress import progress

TORCHVISION_CLASSES = {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}
PARTS = ("train", "test")


def read_part(folder: Path, part: str) -> dict[str, np.ndarray]:
    path = folder / f"{part}.npz"
    try:
        with np.load(path) as file:
            arrays = {name: file[name] for name in ("images", "labels", "classes")}
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile):
        raise StudyError(
            f"{path} is missing, damaged, or lacks images, labels and classes. Run `ttt-study data` to fetch it."
        ) from None
    images = arrays["images"]
    labels = arrays["labels"]
    if images.dtype != np.uint8 or images.shape != (len(labels), 32, 32, 3):
        raise StudyError(f"{path} has {images.dtype} images of shape {images.shape}. Save (labels, 32, 32, 3) bytes.")
    if not np.isin(labels, range(len(arrays["classes"]))).all():
        raise StudyError(f"{path} has labels outside its {len(arrays['classes'])} classes. Number them from 0.")
    return arrays


def load_cifar(folder: Path, cache: Path) -> Dataset:
    """The last sixth of the training images is held out: four fifths of it as `val`, the rest as `id_val`."""
    train = read_part(folder, "train")
    test = read_part(folder, "test")
    trained = len(train["labels"])
    tested = len(test["labels"])
    sizes = [trained - trained // 6, trained // 30, trained // 6 - trained // 30, tested]
    catalog = unrelated(
        path=[f"train/{row}" for row in range(trained)] + [f"test/{row}" for row in range(tested)],
        camera="cifar",
        label=np.append(train["labels"], test["labels"]).astype("int64"),
        split=np.repeat(["train", "id_val", "val", "test"], sizes),
    )
    images = np.concatenate([train["images"], test["images"]])
    pixels = store(cache, len(images), (32, 32), lambda rows: {"photo": images[rows]})
    subset = f"A subset: {trained:,} of the 50,000 training and {tested:,} of the 10,000 test images."
    classes = tuple(train["classes"].tolist())
    about = About(f"CIFAR-{len(classes)}", credit="Krizhevsky 2009.", limits=subset if len(images) < 60_000 else "")
    return Dataset(catalog, classes, pixels, about, cache)


def install_cifar(name: str, target: Path, source: Path | None = None) -> None:
    """`source` is the official archive, a folder that torchvision reads, or a folder with the two .npz files."""
    with installing(target, source) as (partial, scratch):
        partial.mkdir()
        kind = TORCHVISION_CLASSES[name]
        source = source or download(kind.url, target, f"md5:{kind.tgz_md5}")
        root = source if source.is_dir() else unpack(source, scratch)
        for part in PARTS:
            if (root / "train.npz").exists():
                arrays: dict[str, Any] = read_part(root, part)
            else:
                official = from_torchvision(kind, root, part == "train")
                arrays = {"images": official.data, "labels": official.targets, "classes": official.classes}
            if f"cifar{len(arrays['classes'])}" != name:
                raise StudyError(f"{source} has {len(arrays['classes'])} classes, so it is not {name}. Check --from.")
            np.savez(partial / f"{part}.npz", **arrays)


SIDE = 256
OFFICIAL_TEST_PHOTOS = 6149


def read_flowers(folder: Path) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """By file name, the first half of each class's test photos becomes `val` and the second half `test`."""
    table = read_class_folders(folder, *(f"{part}/[0-9]*/[!.]*.jpg" for part in PARTS))
    part = table["camera"]
    known = {f"{number:03}": name for number, name in enumerate(Flowers102.classes, 1)}
    counts = pd.crosstab(table["class"], part).reindex(columns=PARTS, fill_value=0)
    short = counts.index[(counts["train"] < 1) | (counts["test"] < 4) | ~counts.index.isin(known)]
    if len(counts) < 2 or len(short):
        which = f" (class {short[0]} falls short)" if len(short) else ""
        raise StudyError(
            f"{folder} needs train/ and test/, each with the same class folders from 001 to 102, and four test photos "
            f"or more in each{which}. Run `ttt-study data flowers102`."
        )
    first_half = table.groupby(["camera", "class"])["sequence"].rank(pct=True) <= 0.5
    catalog = table.assign(camera="flowers", split=part.mask(first_half & (part == "test"), "val"))
    return catalog[COLUMNS], tuple(counts.index.map(known))


def load_flowers(folder: Path, size: tuple[int, int], cache: Path) -> Dataset:
    catalog, classes = read_flowers(folder)
    held_out = sum(catalog["split"] != "train")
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
        for name, md5 in () if source else Flowers102._file_dict.values():
            fetched = download(Flowers102._download_url_prefix + name, target, f"md5:{md5}")
            (scratch / "flowers-102").mkdir(exist_ok=True)
            (unpack if name.endswith(".tgz") else shutil.copy)(fetched, scratch / "flowers-102")
        for part in PARTS:
            official = from_torchvision(Flowers102, source or scratch, part, loader=Path)
            for file, label in progress(official, f"Cutting squares ({part})", len(official)):
                (folder := partial / part / f"{label + 1:03}").mkdir(parents=True, exist_ok=True)
                with Image.open(file) as photo:
                    ImageOps.fit(photo.convert("RGB"), (SIDE, SIDE)).save(folder / file.name, quality=95)
