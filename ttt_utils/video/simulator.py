"""Simulated clips in the DAVIS layout: mottled discs that drift across a panning, mottled ground."""

from pathlib import Path

import numpy as np
from PIL import Image

from ttt_utils.cache import cached
from ttt_utils.data.dataset import About
from ttt_utils.files import write_json
from ttt_utils.video.clips import write_mask

HEIGHT, WIDTH = 72, 112
FRAMES = 10
VIDEOS = {"train": 8, "tune": 1, "val": 3}
ABOUT = About("Simulated clips", simulated=True, credit="Drawn by this study's seeded simulator.")


@cached("simulated")
def simulate_clips(*, scratch: Path) -> Path:
    rng = np.random.default_rng(0)
    root = scratch / "clips"
    lists = root / "ImageSets" / "2017"
    lists.mkdir(parents=True, exist_ok=True)
    for split, count in VIDEOS.items():
        names = [f"{split}-{number}" for number in range(count)]
        (lists / f"{split}.txt").write_text("\n".join(names) + "\n", encoding="utf-8")
        for number, name in enumerate(names):
            _draw_clip(root, name, 1 + number % 2, rng)
    write_json(root / "about.json", vars(ABOUT))
    return root


def _mottled(rng: np.random.Generator) -> np.ndarray:
    patches = (rng.uniform(50, 200, 3) + rng.normal(0, 30, (HEIGHT // 8, WIDTH // 8, 3))).clip(0, 255)
    return np.asarray(Image.fromarray(patches.astype(np.uint8)).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))


def _draw_clip(root: Path, name: str, objects: int, rng: np.random.Generator) -> None:
    images, masks = (root / kind / f"{HEIGHT}p" / name for kind in ("JPEGImages", "Annotations"))
    images.mkdir(parents=True, exist_ok=True)
    masks.mkdir(parents=True, exist_ok=True)
    down, across = np.mgrid[:HEIGHT, :WIDTH]
    layers = [(_mottled(rng), np.ones((HEIGHT, WIDTH), bool), (0, 1))]
    for number in range(objects):
        heading = (-1) ** number
        disc = np.hypot(down - 36 + 14 * heading, across - 56 + 30 * heading) < rng.uniform(15, 19)
        layers.append((_mottled(rng), disc, (heading * rng.integers(2), heading * rng.integers(4, 7))))
    for frame in range(FRAMES):
        picture = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        for number, (texture, shape, speed) in enumerate(layers):
            moved, covered = (np.roll(part, frame * np.array(speed), (0, 1)) for part in (texture, shape))
            picture[covered] = moved[covered]
            mask[covered] = number
        Image.fromarray(picture).save(images / f"{frame:05}.jpg", quality=95)
        write_mask(masks / f"{frame:05}.png", mask)
