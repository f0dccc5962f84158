"""Draws a simulated camera's scene and the cartoon animals that cross it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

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
        heading = self.rng.choice([-1, 1])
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
    half, radius = scale * build.length / 2, scale * build.depth / 2
    y = feet - scale * build.legs - radius
    for along in (-0.7, -0.4, 0.4, 0.7):
        pen.line([x + along * half, y, x + along * half, feet], build.colour, 3)
    pen.ellipse([x - half, y - radius, x + half, y + radius], build.colour)
    head = (x + heading * (half + 3), y - scale * build.neck - 2)
    pen.line([(x + heading * 0.7 * half, y), head], build.colour, 5)
    pen.circle(head, 5 * scale, build.colour)
    for index, along in enumerate(np.linspace(-0.7, 0.7, 5)):
        mark, reach = x + along * half, radius * (1 - along**2) ** 0.5
        if build.coat == "stripes":
            pen.line([mark, y - reach, mark, y + reach], (20, 20, 20), 4)
        elif build.coat == "spots":
            pen.circle((mark, y + (index % 2 - 0.5) * reach), 3 * scale, (30, 20, 10))
