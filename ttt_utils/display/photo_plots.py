"""Photos on a page, and the widgets that browse them. A widget never decides what is stored."""

import io
import math
from collections.abc import Callable, Mapping, Sequence

import ipywidgets as widgets
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from IPython.display import display
from matplotlib.figure import Figure
from PIL import Image

from ttt_utils.data.dataset import Dataset
from ttt_utils.display.style import WIDTH

PAGE = 12


def sheet(pixels: Sequence[np.ndarray] | np.ndarray, titles: Sequence[str], columns: int = 6) -> Figure:
    """`pixels` are (height, width, 3) arrays."""
    rows, (height, width) = math.ceil(len(titles) / columns), pixels[0].shape[:2]
    lines = 1 + max(title.count("\n") for title in titles)
    size = WIDTH, rows * (WIDTH / columns * height / width + 0.15 * lines)
    figure, axes = plt.subplots(rows, columns, figsize=size, squeeze=False)
    for panel in axes.flat:
        panel.set_axis_off()
    for panel, photo, title in zip(axes.flat, pixels, titles, strict=False):
        panel.imshow(photo)
        panel.set_title(title, size=7, pad=2)
    return figure


def rows_sheet(data: Dataset, rows: pd.DataFrame, title: Callable[[pd.Series], str]) -> Figure:
    return sheet(data.pixels.array[rows.index], [title(row) for _, row in rows.iterrows()])


def browser(data: Dataset, groups: Mapping[str, pd.DataFrame], title: Callable[[pd.Series], str]) -> widgets.VBox:
    """Pages of photos, with a menu of `groups` of catalog rows."""
    menu, page = (
        widgets.Dropdown(options=list(groups), description="Show"),
        widgets.IntSlider(1, 1, 1, description="Page"),
    )
    cards = [widgets.VBox([widgets.Image(format="jpeg", width=220), widgets.Label()]) for _ in range(PAGE)]

    def refresh(_: object = None) -> None:
        rows = groups[menu.value]
        page.max = max(1, math.ceil(len(rows) / PAGE))
        shown = list(rows.iloc[(page.value - 1) * PAGE :].head(PAGE).iterrows())
        for position, card in enumerate(cards):
            card.layout.display = None if position < len(shown) else "none"
        for card, (photo, row) in zip(cards, shown, strict=False):
            content = io.BytesIO()
            Image.fromarray(data.pixels.array[photo]).save(content, "jpeg", quality=90)
            card.children[0].value, card.children[1].value = (
                content.getvalue(),
                title(row).replace("\n", ", "),
            )

    menu.observe(refresh, "value")
    page.observe(refresh, "value")
    refresh()
    return widgets.VBox([widgets.HBox([menu, page]), widgets.Box(cards, layout={"flex_flow": "row wrap"})])


def browse(data: Dataset, groups: Mapping[str, pd.DataFrame], title: Callable[[pd.Series], str]) -> None:
    display(browser(data, groups, title))
