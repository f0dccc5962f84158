"""CIFAR-10 and CIFAR-100, stored as `train.npz` and `test.npz` with `images`, `labels` and `classes`."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torchvision import datasets

from ttt_utils.data.catalog import About
from ttt_utils.data.dataset import Dataset
from ttt_utils.data.fetch import from_torchvision, installing, unpack
from ttt_utils.data.pixels import store
from ttt_utils.errors import StudyError
from ttt_utils.fingerprint import fingerprint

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
    images, labels = arrays["images"], arrays["labels"]
    if images.dtype != np.uint8 or images.shape != (len(labels), 32, 32, 3):
        raise StudyError(f"{path} has {images.dtype} images of shape {images.shape}. Save (labels, 32, 32, 3) bytes.")
    if not np.isin(labels, range(len(arrays["classes"]))).all():
        raise StudyError(f"{path} has labels outside its {len(arrays['classes'])} classes. Number them from 0.")
    return arrays


def load_cifar(folder: Path, cache: Path) -> Dataset:
    """The last sixth of the training images is held out: four fifths of it as `val`, the rest as `id_val`."""
    train, test = (read_part(folder, part) for part in PARTS)
    images, count = np.concatenate([train["images"], test["images"]]), len(train["labels"])
    sizes = {"train": count - count // 6, "id_val": count // 30, "val": count // 6 - count // 30}
    catalog = pd.DataFrame(
        {
            "path": [
                f"{name}/{row}"
                for name, part in zip(PARTS, (train, test), strict=True)
                for row in range(len(part["labels"]))
            ],
            "camera": "cifar",
            "sequence": range(len(images)),
            "time": pd.NaT,
            "label": np.concatenate([train["labels"], test["labels"]]).astype("int64"),
            "split": np.repeat([*sizes, "test"], [*sizes.values(), len(test["labels"])]),
        }
    )
    pixels = store(cache / "pixels" / fingerprint(images), len(images), (32, 32), lambda rows: {"photo": images[rows]})
    partial = f"A subset: {count:,} of the 50,000 training and {len(test['labels']):,} of the 10,000 test images."
    about = About(
        f"CIFAR-{len(train['classes'])}", credit="Krizhevsky 2009.", limits=partial if len(images) < 60_000 else ""
    )
    return Dataset(catalog, tuple(train["classes"].tolist()), pixels, about, cache)


def install_cifar(name: str, target: Path, source: Path | None = None) -> None:
    """`source` is the official archive, a folder that torchvision reads, or a folder with the two .npz files."""
    with installing(target, source) as (partial, scratch):
        partial.mkdir()
        root = scratch if source is None else source if source.is_dir() else unpack(source, scratch)
        for part in PARTS:
            if (root / "train.npz").exists():
                arrays: dict[str, Any] = read_part(root, part)
            else:
                official = from_torchvision(TORCHVISION_CLASSES[name], source, root, part == "train")
                arrays = {"images": official.data, "labels": official.targets, "classes": official.classes}
            if f"cifar{len(arrays['classes'])}" != name:
                raise StudyError(f"{source} has {len(arrays['classes'])} classes, so it is not {name}. Check --from.")
            np.savez(partial / f"{part}.npz", **arrays)
