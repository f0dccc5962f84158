"""A seeded simulator of camera traps, with cartoon animals, that writes the iWildCam layout."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from ttt_utils.cache import cached
from ttt_utils.data import iwildcam
from ttt_utils.data.dataset import COLUMNS, About
from ttt_utils.errors import STRICT, Count, Share, Whole

HEIGHT, WIDTH = 96, 128


@dataclass(frozen=True)
class Build:
    """Lengths are in pixels, before the animal's distance scales them."""

    length: int
    depth: int
    legs: int
    neck: int
    colour: tuple[int, int, int]
    coat: str = "plain"


SPECIES = {
    "deer": Build(40, 16, 22, 16, (205, 150, 90)),
    "boar": Build(46, 28, 7, 0, (35, 28, 28)),
    "zebra": Build(46, 24, 16, 10, (240, 240, 235), "stripes"),
    "leopard": Build(52, 22, 10, 2, (235, 195, 80), "spots"),
    "fox": Build(44, 12, 7, 3, (230, 105, 40)),
    "crane": Build(20, 14, 26, 24, (235, 235, 245)),
}


class Scene:
    """One camera: a fixed view, and a sensor whose faults grow with `wear`."""

    def __init__(self, rng: np.random.Generator, wear: float) -> None:
        self.rng = rng
        ground = rng.uniform((70, 80, 50), (130, 140, 100))
        patches = Image.fromarray(rng.normal(0, 14, (6, 8)).astype(np.float32))
        shade = np.asarray(patches.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))
        view = ground + shade[..., None] + rng.normal(0, 5, (HEIGHT, WIDTH, 1))
        view[: rng.integers(12, 36)] = rng.uniform((120, 140, 150), (170, 190, 210))
        for left in rng.integers(0, WIDTH, rng.integers(1, 4)):
            view[: rng.integers(35, 70), left : left + rng.integers(3, 8)] = ground * rng.uniform(0.5, 0.8)
        self.view = Image.fromarray(view.clip(0, 255).astype(np.uint8))
        self.haze = wear * rng.uniform(0.6, 0.85)
        self.tint = wear * rng.uniform(-30, 30, 3)
        self.noise = 3 + wear * rng.uniform(2, 8)

    def burst(self, subjects: list[str], night: bool) -> Iterator[Image.Image]:
        x, y, scale = self.rng.uniform((40, 70, 0.9), (88, 90, 1.3))
        heading = int(self.rng.choice([-1, 1]))
        for frame, subject in enumerate(subjects):
            photo = self.view.copy()
            if subject in SPECIES:
                _draw(ImageDraw.Draw(photo), SPECIES[subject], x + heading * 7 * (frame - 1), y, scale, heading)
            yield self._expose(photo, night)

    def _expose(self, photo: Image.Image, night: bool) -> Image.Image:
        light = np.asarray(photo, dtype=np.float32) * self.rng.uniform(0.85, 1.1)
        light = (1 - self.haze) * light + self.haze * 170 + self.tint
        if night:
            light = 0.7 * light.mean(2, keepdims=True).repeat(3, 2)
        light += self.noise * self.rng.standard_normal((HEIGHT, WIDTH, 1), dtype=np.float32)
        return Image.fromarray(light.clip(0, 255).astype(np.uint8))


def _draw(pen: ImageDraw.ImageDraw, build: Build, x: float, feet: float, scale: float, heading: int) -> None:
    half = scale * build.length / 2
    radius = scale * build.depth / 2
    y = feet - scale * build.legs - radius
    for along in (-0.7, -0.4, 0.4, 0.7):
        pen.line([x + along * half, y, x + along * half, feet], build.colour, 3)
    pen.ellipse([x - half, y - radius, x + half, y + radius], build.colour)
    head = x + heading * (half + 3), y - scale * build.neck - 2
    pen.line([(x + heading * 0.7 * half, y), head], build.colour, 5)
    pen.circle(head, 5 * scale, build.colour)
    for index, along in enumerate(np.linspace(-0.7, 0.7, 5)):
        mark = x + along * half
        reach = radius * (1 - along**2) ** 0.5
        if build.coat == "stripes":
            pen.line([mark, y - reach, mark, y + reach], (20, 20, 20), 4)
        elif build.coat == "spots":
            pen.circle((mark, y + (index % 2 - 0.5) * reach), 3 * scale, (30, 20, 10))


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
    __pydantic_config__ = STRICT

    train_cameras: Count = 24
    val_cameras: Count = 5
    test_cameras: Count = 8
    photos_per_camera: Count = 64  # on average
    appearance_shift: Share = 0.5  # the haze, tint and noise of unseen cameras
    label_shift: Share = 0.7  # 0: every camera sees the same mix of species; 1: a mix of its own
    seed: Whole = 0


@cached("simulated")
def simulate(simulation: Simulation, *, scratch: Path) -> Path:
    root = scratch / "photos"
    (root / "train").mkdir(parents=True, exist_ok=True)
    cameras = simulation.train_cameras, simulation.val_cameras, simulation.test_cameras
    splits = np.repeat(["train", "val", "test"], cameras)
    rows = [row for camera, split in enumerate(splits) for row in _camera_rows(simulation, camera, split, root)]
    iwildcam.write_tables(root, pd.DataFrame(rows, columns=COLUMNS), CLASSES, ABOUT)
    return root


def _camera_rows(simulation: Simulation, camera: int, split: str, root: Path) -> list[tuple]:
    # Separate generators, so that turning one kind of shift leaves the other as it was.
    events, looks = (np.random.default_rng([simulation.seed, camera, part]) for part in range(2))
    scene = Scene(looks, 0 if split == "train" else simulation.appearance_shift)
    long_tail = 1 / np.arange(1, len(SPECIES) + 1)
    long_tail /= long_tail.sum()
    mix = (1 - simulation.label_shift) * long_tail + simulation.label_shift * events.dirichlet(2 * long_tail)
    wanted = round(simulation.photos_per_camera * events.uniform(0.5, 1.5))
    rows: list[tuple] = []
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
            rows.append((path, camera, f"{camera} {day}", time, label, held_out))
    return rows
