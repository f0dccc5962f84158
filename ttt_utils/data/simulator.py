"""A seeded camera-trap simulator that writes the iWildCam layout."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ttt_utils.cache import stored
from ttt_utils.data import iwildcam
from ttt_utils.data.catalog import About
from ttt_utils.data.scenes import SPECIES, Scene
from ttt_utils.fingerprint import fingerprint

CLASSES = ("empty", *SPECIES)
ABOUT = About(
    "Simulated camera traps",
    simulated=True,
    credit="Drawn by this study's seeded simulator.",
    limits="The scenes and animals are cartoons: the results show that the code works, not what happens on real "
    "photos.",
)


@dataclass(frozen=True)
class Simulation:
    train_cameras: int = 24
    val_cameras: int = 5
    test_cameras: int = 8
    photos_per_camera: int = 64  # on average
    appearance_shift: float = 0.5  # 0 to 1: the haze, tint and noise of unseen cameras
    label_shift: float = 0.7  # 0: every camera sees the same mix of species; 1: a mix of its own
    seed: int = 0


def simulate(simulation: Simulation, cache: Path) -> Path:
    """The folder that holds this simulation, drawn if it is not there yet."""
    return stored(cache / "simulated" / fingerprint(simulation, _camera_rows), partial(_draw, simulation))


def _draw(simulation: Simulation, root: Path) -> None:
    (root / "train").mkdir(parents=True)
    cameras = simulation.train_cameras, simulation.val_cameras, simulation.test_cameras
    splits = np.repeat(["train", "val", "test"], cameras)
    catalog = pd.DataFrame([row for pair in enumerate(splits) for row in _camera_rows(simulation, *pair, root)])
    iwildcam.write_tables(root, catalog.assign(sequence=pd.factorize(catalog["sequence"])[0]), CLASSES, ABOUT)


def _camera_rows(simulation: Simulation, camera: int, split: str, root: Path) -> list[dict[str, object]]:
    # Separate generators, so that turning one kind of shift leaves the other as it was.
    events, looks = (np.random.default_rng([simulation.seed, camera, part]) for part in range(2))
    scene = Scene(looks, 0 if split == "train" else simulation.appearance_shift)
    long_tail = 1 / np.arange(1, len(SPECIES) + 1)
    long_tail /= long_tail.sum()
    mix = (1 - simulation.label_shift) * long_tail + simulation.label_shift * events.dirichlet(2 * long_tail)
    wanted = round(simulation.photos_per_camera * events.uniform(0.5, 1.5))
    rows: list[dict[str, object]] = []
    day = 0
    while len(rows) < wanted:
        day += 1
        label = 0 if events.random() < 0.15 else 1 + int(events.choice(len(SPECIES), p=mix))
        if split == "train" and day <= 3:
            label = (3 * camera + day) % len(CLASSES)  # `wilds` refuses a class with no photos
        hour = events.uniform(0, 23.9)
        start = pd.Timestamp("2020-01-01") + pd.Timedelta(days=day, seconds=int(hour * 3600))
        frames = int(events.integers(1, 5))
        # The animal has often left by the end of a burst.
        labels = [label] * frames + [0] * (label > 0 and events.random() < 0.2)
        held_out = {9: "id_val", 4: "id_test"}.get(day % 10, "train") if split == "train" else split
        photos = scene.burst([CLASSES[label] for label in labels], night=not 6 <= hour < 19)
        for frame, (photo, label) in enumerate(zip(photos, labels, strict=True)):
            path = f"train/{camera:03d}-{len(rows):05d}.jpg"
            photo.save(root / path, quality=90)
            time = start + pd.Timedelta(seconds=2 * frame)
            rows.append(
                {"path": path, "camera": camera, "sequence": f"{camera} {day}", "time": time, "label": label}
                | {"split": held_out}
            )
    return rows
