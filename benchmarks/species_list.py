"""`ttt-study predict --species` against a plain `open_clip` loop in float32, which makes one pass a photo.

Ours is timed as a whole command, start-up included, once its names have been read; the loop is timed without its
start-up. The full pipeline is `CameraAware(quick=False)` in float32.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from cards import one_cameras_photos, species_of, timed_predict, validation_photos, write_cards
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import ttt_utils as ttt
from ttt_utils.device import hardware
from ttt_utils.metrics import scores
from ttt_utils.models.towers import SIGLIP

HERE = Path(__file__).parent
PEER_PHOTOS = 64
SETS = {
    "missouri": validation_photos,
    "ranch-camera": lambda folder: one_cameras_photos(folder).query("burst % 4 == 1"),
    "cct-night": validation_photos,
}


@torch.no_grad()
def peer_per_second(folder: Path) -> float:
    import open_clip

    model, preprocess = open_clip.create_model_from_pretrained(SIGLIP)
    photos = ImageFolder(folder, preprocess)
    model.encode_image(photos[0][0][None])
    started = time.perf_counter()
    for images, _ in DataLoader(photos, 32, sampler=range(PEER_PHOTOS)):
        model.encode_image(images, normalize=True)
    return PEER_PHOTOS / (time.perf_counter() - started)


def full_pipeline(folder: Path, species: list[str]) -> pd.DataFrame:
    os.environ["TTT_PRECISION"] = "float32"
    return ttt.predict(ttt.zero_shot(species), ttt.read_photos(folder), ttt.CameraAware(quick=False), say=len)


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """In a process of its own, whose memory and settings end with it."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def macro_f1s(photos: pd.DataFrame, answers: pd.DataFrame, whose: str) -> dict[str, float]:
    """`species` is scored on the frames with an animal, and `prediction` on all."""
    both = photos[["path", "label"]].merge(answers[["path", "species", "prediction"]])
    found = {}
    for column, rows in {"species": both[both["label"].isin(species_of(photos))], "prediction": both}.items():
        truth, answer = pd.factorize(pd.concat([rows["label"], rows[column]]))[0].reshape(2, -1)
        found[f"{whose}_{column}_f1"] = 100 * scores(truth, answer)["macro_f1"]
    return found


def measure(data: Path, full: bool, scratch: Path) -> Iterator[dict[str, object]]:
    for name, read in SETS.items():
        if not (data / name).exists():
            print(f"{data / name} is missing, so it gets no row.")
            continue
        folder, out = scratch / name, scratch / f"{name}.csv"
        photos = write_cards(read(data / name), folder)
        species = species_of(photos)
        apart(ttt.zero_shot, species)
        seconds, gigabytes = timed_predict(folder, species, out)
        ours, peer = len(photos) / seconds, apart(peer_per_second, folder)
        row = {"set": name, "photos": len(photos), "ours_per_s": ours, "peer_per_s": peer, "ratio": ours / peer}
        row |= {"peak_gb": gigabytes, **macro_f1s(photos, pd.read_csv(out), "ours")}
        row["other_list_seconds"], _ = timed_predict(folder, species[1:], out)
        if full:
            row |= macro_f1s(photos, apart(full_pipeline, folder, species), "full")
        print(row, flush=True)
        yield row | {"hardware": hardware()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=HERE.parent / "data", help=f"it holds any of {', '.join(SETS)}")
    parser.add_argument("--full", action=argparse.BooleanOptionalAction, default=True, help="score the full pipeline")
    parser.add_argument("--out", type=Path, default=HERE / "species.csv")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if rows := list(measure(options.data, options.full, Path(scratch))):
            pd.DataFrame(rows).round(2).to_csv(options.out, index=False)
