"""Pictures of a result as one condition is turned."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from ttt_utils.display.style import colour, panels
from ttt_utils.evaluation.intervals import Interval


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


def ladder(scores: pd.DataFrame) -> Figure:
    """A row per rung, with its macro-F1 under `source` and `tttpp`."""
    figure, (axes,) = panels(height=2.6)
    rows = range(len(scores))
    axes.hlines(rows, 100 * scores["source"], 100 * scores["tttpp"], color="#bdbdbd")
    for name in ("source", "tttpp"):
        axes.plot(100 * scores[name], rows, "o", color=colour(name), label=name)
    axes.set_yticks(rows, scores.index)
    axes.set(xlabel="test macro-F1 (%)", ylim=(len(scores) - 0.5, -0.5))
    figure.legend(loc="outside right center", frameon=False)
    return figure


def shift_maps(cells: pd.DataFrame) -> Figure:
    """From rows of `method`, `looks`, `species`, `gain` and `verdict`."""
    figure, axes = panels(cells["method"].nunique(), 2.3, sharey=True)
    reach = max(1.0, 100 * cells["gain"].abs().max())
    stars = cells["verdict"].map({"helps": "*", "harms": "*"}).fillna("")
    cells = cells.assign(points=100 * cells["gain"], text=(100 * cells["gain"]).map("{:+z.0f}".format) + stars)
    for panel, (name, rows) in zip(axes, cells.groupby("method", sort=False), strict=True):
        points, text = (rows.pivot(index="species", columns="looks", values=part)[::-1] for part in ("points", "text"))
        sns.heatmap(points, annot=text, fmt="", cmap="RdBu", vmin=-reach, vmax=reach, cbar=False, ax=panel)
        panel.set(title=name, xlabel="appearance shift", ylabel="label shift" if panel is axes[0] else "")
    figure.text(1, 0, "simulated data", ha="right", va="top", color="#b3261e", size=7)
    return figure
