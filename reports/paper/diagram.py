"""The paper's diagram of `camera-aware`, drawn on simulated photos."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image
from scipy.ndimage import gaussian_filter

from ttt_utils.data.simulator import HEIGHT, WIDTH, Scene
from ttt_utils.display.plots import colour, panels

TITLES = (
    "1. The camera's\nother photos",
    "2. A new\nphoto",
    "3. What differs\nfrom them",
    "4. A window\nfor the classifier",
    "5. The burst\nshares one answer",
)


def _mosaic(photos: list[Image.Image]) -> np.ndarray:
    framed = [np.pad(np.asarray(photo), ((2, 2), (2, 2), (0, 0)), constant_values=255) for photo in photos]
    return np.vstack([np.hstack(framed[:2]), np.hstack(framed[2:])])


def diagram() -> Figure:
    """Pixels stand in for a network's features, so that the paper builds with no model."""
    scene = Scene(np.random.default_rng(3), wear=0)
    others = [next(scene.burst([subject], night=False)) for subject in ("empty", "boar", "empty", "crane")]
    burst = list(scene.burst(["fox"] * 4, night=False))
    photo = np.asarray(burst[1])
    distances = np.linalg.norm(np.array(others, float) - photo, axis=3)
    novelty = gaussian_filter(distances.min(0), 3)
    rows, columns = np.nonzero(novelty > np.mean([novelty.max(), np.median(novelty)]))
    size = 0.6 * np.array([WIDTH, HEIGHT])
    corner = np.clip([columns.mean(), rows.mean()] - size / 2, 0, [WIDTH, HEIGHT] - size)
    window = burst[1].resize((WIDTH, HEIGHT), box=(*corner, *(corner + size)))

    figure, axes = panels(len(TITLES), 1.5)
    for panel, title, picture in zip(
        axes, TITLES, (_mosaic(others), photo, novelty, window, _mosaic(burst)), strict=True
    ):
        panel.imshow(picture, cmap="magma")
        panel.set_title(title, size=8)
        panel.set_axis_off()
    axes[2].add_patch(Rectangle(corner, *size, fill=False, color=colour("camera-aware"), linewidth=2))
    return figure
