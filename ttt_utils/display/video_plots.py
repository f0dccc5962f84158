"""Masks over frames, as a film strip and behind a slider, and the curves of the tracking experiments."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ttt_utils.display.photo_plots import Cards, sheet, viewer
from ttt_utils.display.style import panels
from ttt_utils.video.clips import Video
from ttt_utils.video.masks import PALETTE, read_mask

Tracked = tuple[Video, Path]  # and its folder of predicted masks


def overlay(tracked: Tracked, frame: int, photos: bool = True) -> np.ndarray:
    video, folder = tracked
    mask = read_mask(folder / video.mask_files[frame].name, video.frames.size)
    picture = video.data.pixels.array[frame] if photos else np.full((*mask.shape, 3), 235, np.uint8)
    colours = (2 * PALETTE.astype(int)).clip(max=255)[mask]
    return np.where(mask[..., None] > 0, 0.4 * picture + 0.6 * colours, picture).astype(np.uint8)


def film_strip(rows: Mapping[str, Tracked], photos: bool, columns: int = 5) -> Figure:
    cells = [
        (overlay(tracked, frame, photos), f"{name}\nframe {frame}")
        for name, tracked in rows.items()
        for frame in np.linspace(1, len(tracked[0]) - 1, columns).astype(int)  # the first mask is given, not tracked
    ]
    pictures, titles = zip(*cells, strict=True)
    return sheet(pictures, titles, columns)


def player(videos: Mapping[str, Mapping[str, Tracked]]) -> widgets.VBox:
    """A menu of videos and a frame slider, over one picture per run."""

    def page(video: str, frame: int) -> Cards:
        return [(overlay(tracked, frame), name) for name, tracked in videos[video].items()]

    return viewer(videos, "Frame", lambda video: len(next(iter(videos[video].values()))[0]), page)


def losses(histories: Mapping[str, Sequence[Mapping[str, Any]]]) -> Figure:
    figure, axes = panels(len(histories), 2.2)
    for panel, (name, history) in zip(axes, histories.items(), strict=True):
        table = pd.DataFrame(history).astype(float)
        panel.plot(table["step"], table["loss"], ".-", color="#8c8c8c", label="train")
        panel.plot(table["step"], table["held_out_loss"], ".-", color="#e69f00", label="tune")
        panel.set(title=name, xlabel="step", ylabel="self-supervised loss")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def momentum_sweeps(by_tracker: Mapping[str, pd.DataFrame]) -> Figure:
    """From tables of J&F with a row per momentum and a column per condition."""
    figure, axes = panels(len(by_tracker), 2.5, sharey=True)
    for panel, (name, table) in zip(axes, by_tracker.items(), strict=True):
        for condition in table:
            panel.plot(table.index, 100 * table[condition], ".-", label=condition.replace("_", " "), linewidth=1)
        panel.set(title=name, xlabel="momentum α", ylabel="J&F (%)")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
