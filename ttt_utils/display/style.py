"""One colour per method and per split, and figures as wide as the report's page."""

import zlib
from typing import Any

import matplotlib.pyplot as plt
import seaborn as sns
from matplotlib.figure import Figure

WIDTH = 7.2
SPLIT_COLOURS = {"train": "#8c8c8c", "id_val": "#bdbdbd", "id_test": "#525252", "val": "#e69f00", "test": "#0072b2"}
_METHOD_COLOURS = {
    "source": "#333333",
    "bn": "#56b4e9",
    "tent": "#0072b2",
    "shot": "#e69f00",
    "shot-partial": "#a6761d",
    "tttpp": "#d62728",
    "ttt": "#cc79a7",
    "ttt-online": "#7b3294",
    "eata": "#17becf",
    "sar": "#6a7fdb",
    "lame": "#bcbd22",
    "t3a": "#8c564b",
    "label-shift": "#8c8c8c",
    "camera-aware": "#009e73",
    "cotta": "#f08a24",
    "noise-robust": "#b0175f",
    "views-mean": "#56b4e9",
    "views-gps": "#a6761d",
    "views-aug": "#7b3294",
    "views-class": "#e69f00",
    "views-learned": "#009e73",
}


def colour(method: str) -> Any:
    return _METHOD_COLOURS.get(method, sns.color_palette("dark")[zlib.crc32(method.encode()) % 10])


def panels(columns: int = 1, height: float = 2.6, **options: Any) -> tuple[Figure, Any]:
    """A row of axes; always a sequence of them."""
    figure, axes = plt.subplots(1, columns, figsize=(WIDTH, height), squeeze=False, **options)
    return figure, axes[0]
