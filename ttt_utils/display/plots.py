"""The plots that several notebooks share, with one colour per method and figures as wide as the report's page."""

import zlib
from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from ttt_utils.evaluation.statistics import Interval, reliability

WIDTH = 7.2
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
    "rotta": "#556b2f",
    "roid": "#fb9a99",
    "deyo": "#005f6b",
    "lame": "#bcbd22",
    "t3a": "#8c564b",
    "label-shift": "#8c8c8c",
    "transclip": "#e7298a",
    "stata": "#3b3b98",
    "camera-aware": "#009e73",
    "our order": "#009e73",
    "at random": "#8c8c8c",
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


def gains(by_panel: Mapping[str, Mapping[str, Interval]], metric: str = "macro-F1") -> Figure:
    """Each method's difference from no adaptation, with its interval. Panels share their rows."""
    names = list(next(iter(by_panel.values())))
    figure, axes = panels(len(by_panel), 1 + 0.2 * len(names), sharey=True, sharex=True)
    for panel, (title, intervals) in zip(axes, by_panel.items(), strict=True):
        panel.axvline(0, color=colour("source"), linewidth=1)
        for row, name in enumerate(names):
            value, low, high = 100 * np.array(intervals[name])
            method_colour = colour(name.split()[0])
            panel.plot([low, high], [row, row], color=method_colour, linewidth=2)
            panel.plot(value, row, "o", color=method_colour)
            if np.isnan(value):
                panel.text(0, row, " diverged", va="center")
        panel.set(title=title, xlabel=f"Δ {metric} (points)", ylim=(len(names) - 0.5, -0.5))
        panel.set_yticks(range(len(names)), names)
    return figure


def change_map(changes: pd.DataFrame, label: str) -> Figure:
    """A table of signed fractions as colours, in points."""
    figure, (axes,) = panels(height=1.3 + 0.19 * min(len(changes), 36))
    reach = max(1.0, 100 * np.nan_to_num(changes.abs().to_numpy()).max())
    sns.heatmap(
        100 * changes,
        cmap="RdBu",
        vmin=-reach,
        vmax=reach,
        annot=len(changes) <= 24,
        fmt="z.0f",
        annot_kws={"size": 7},
        cbar_kws={"label": label},
        xticklabels=True,
        ax=axes,
    )
    axes.tick_params(axis="y", rotation=0)
    axes.grid(False)
    return figure


def reliability_curves(tables: Mapping[str, pd.DataFrame]) -> Figure:
    figure, (axes,) = panels(height=3)
    axes.plot([0, 100], [0, 100], ":", color="grey", label="ideal")
    for name, table in tables.items():
        binned = 100 * reliability(table)
        axes.plot(binned["confidence"], binned["accuracy"], ".-", color=colour(name), label=name, linewidth=1)
    axes.set(xlabel="confidence (%)", ylabel="accuracy (%)")
    figure.legend(loc="outside right center", frameon=False)
    return figure


def gain_curves(curves: Mapping[str, Mapping[str, Interval]], condition: str, metric: str = "macro-F1") -> Figure:
    """For each method, its gain at each level of `condition`. All have the same levels."""
    figure, (axes,) = panels(height=2.3)
    axes.axhline(0, color=colour("source"), linewidth=1)
    for number, (name, gains) in enumerate(curves.items()):
        value, low, high = 100 * np.array(list(gains.values())).T
        places = np.arange(len(gains)) + 0.06 * (number - (len(curves) - 1) / 2)
        axes.vlines(places, low, high, color=colour(name), linewidth=1.5)
        axes.plot(places, value, "o-", color=colour(name), label=name, linewidth=1)
        axes.set_xticks(range(len(gains)), list(gains))
    axes.set(xlabel=condition, ylabel=f"Δ {metric} (points)")
    figure.legend(loc="outside right center", frameon=False)
    return figure
