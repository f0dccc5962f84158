"""Photos on a page, and the widgets that browse them. A widget never decides what is stored."""

import html
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence

import ipywidgets as widgets
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from simplejpeg import encode_jpeg

from ttt_utils.data.dataset import Dataset
from ttt_utils.display.plots import WIDTH, colour
from ttt_utils.field.folders import in_number_order

PAGE = 12
Cards = list[tuple[np.ndarray, str]]


def sheet(pixels: Sequence[np.ndarray] | np.ndarray, titles: Sequence[str], columns: int = 6) -> Figure:
    """`pixels` are (height, width, 3) arrays."""
    rows = math.ceil(len(titles) / columns)
    height, width = pixels[0].shape[:2]
    titles = ["\n".join(textwrap.fill(line, 132 // columns) for line in title.splitlines()) for title in titles]
    lines = 1 + max(title.count("\n") for title in titles)
    size = WIDTH, rows * (WIDTH / columns * height / width + 0.15 * lines)
    figure, axes = plt.subplots(rows, columns, figsize=size, squeeze=False)
    for panel in axes.flat:
        panel.set_axis_off()
    for panel, photo, title in zip(axes.flat, pixels, titles, strict=False):
        panel.imshow(photo)
        panel.set_title(title, size=7, pad=2)
    return figure


def with_boxes(figure: Figure, boxes: np.ndarray) -> Figure:
    """A box on each panel of a `sheet`, from shares."""
    for panel, (left, top, width, height) in zip(figure.axes, boxes, strict=False):
        panel.add_patch(
            plt.Rectangle(
                (left, 1 - top), width, -height, fill=False, color=colour("camera-aware"), transform=panel.transAxes
            )
        )
    return figure


def rows_sheet(data: Dataset, rows: pd.DataFrame, title: Callable[[pd.Series], str]) -> Figure:
    return sheet(data.pixels.array[rows.index], [title(row) for _, row in rows.iterrows()])


def browser(
    data: Dataset, groups: Mapping[str, pd.DataFrame], title: Callable[[pd.Series], str], by_camera: bool = False
) -> widgets.VBox:
    """Pages of photos, with a menu of `groups` of catalog rows and, if asked for, one of their cameras."""
    menu = widgets.Dropdown(options=list(groups), description="Show")
    camera = widgets.Dropdown(options=[("all", "")], description="Camera")
    cameras = data.catalog["camera"]
    names = pd.concat(cameras[rows.index] for rows in groups.values()).drop_duplicates()

    def count_cameras(_: object = None) -> None:
        """The camera stays chosen, so that groups can be compared on it."""
        kept = camera.value
        counts = cameras[groups[menu.value].index].value_counts()
        listed = [(f"{name} ({counts.get(name, 0):,})", name) for name in names.sort_values(key=in_number_order)]
        camera.options = [(f"all ({counts.sum():,})", ""), *listed]
        camera.value = kept

    def chosen() -> pd.DataFrame:
        rows = groups[menu.value]
        return rows[cameras[rows.index] == camera.value] if camera.value else rows

    def extent() -> tuple[str, int]:
        count = len(chosen())
        return f"{count:,} photo{'s' * (count != 1)}, page", math.ceil(count / PAGE)

    def page(number: int) -> Cards:
        return [(data.pixels.array[photo], title(row)) for photo, row in chosen()[number * PAGE :][:PAGE].iterrows()]

    if by_camera:
        count_cameras()
        menu.observe(count_cameras, "value")
    return pager([menu, camera] if by_camera else [menu], extent, page)


def pager(
    menus: list[widgets.Dropdown], extent: Callable[[], tuple[str, int]], page: Callable[[int], Cards]
) -> widgets.VBox:
    """Captioned pictures, a `page` at a time from 0. `extent` gives the slider's words and how many pages there are."""
    number = widgets.IntSlider(1, 1, 1, style={"description_width": "initial"}, layout={"width": "400px"})
    cards = [widgets.VBox([widgets.Image(format="jpeg", width=220), widgets.HTML()]) for _ in range(PAGE)]

    def refresh(_: object = None) -> None:
        shown = page(number.value - 1)
        for position, card in enumerate(cards):
            card.layout.display = None if position < len(shown) else "none"
        for card, (picture, caption) in zip(cards, shown, strict=False):
            card.children[0].value = encode_jpeg(np.ascontiguousarray(picture))
            card.children[1].value = html.escape(caption).replace("\n", ",<br>")

    def restart(_: object = None) -> None:
        number.value = 1
        number.description, pages = extent()
        number.max = max(1, pages)
        refresh()

    for menu in menus:
        menu.observe(restart, "value")
    number.observe(refresh, "value")
    restart()
    wrapping = {"flex_flow": "row wrap"}
    return widgets.VBox([widgets.Box([*menus, number], layout=wrapping), widgets.Box(cards, layout=wrapping)])
