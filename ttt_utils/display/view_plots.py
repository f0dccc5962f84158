"""Pictures of what averaging over views does, and of the weights learnt for them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from ttt_utils.display.style import colour, panels


def changes_by_class(counts: pd.DataFrame, most: int = 24) -> Figure:
    """From a row per class with its `corrected` and `corrupted` photos; the classes with most changes."""
    shown = counts.loc[(counts["corrected"] + counts["corrupted"]).nlargest(most).index]
    shown = shown.loc[(shown["corrupted"] - shown["corrected"]).sort_values().index]
    figure, (axes,) = panels(height=2.9)
    axes.bar(range(len(shown)), shown["corrected"], color="#0072b2", label="corrected")
    axes.bar(range(len(shown)), -shown["corrupted"], color="#d55e00", label="corrupted")
    axes.set_xticks(range(len(shown)), shown.index, rotation=40, ha="right")
    axes.yaxis.get_major_locator().set_params(integer=True)
    axes.yaxis.set_major_formatter(lambda count, _: f"{abs(count):.0f}")
    axes.set(ylabel="photos")
    figure.legend(loc="outside right center", frameon=False)
    return figure


def weights(by_view: np.ndarray, by_class: np.ndarray, views: Sequence[str], classes: Sequence[str]) -> Figure:
    """Both as multiples of the plain mean's weight."""
    figure, (left, right) = panels(2, 1 + 0.115 * len(views), width_ratios=[1, 2])
    left.barh(np.arange(len(views)) + 0.5, len(views) * by_view / by_view.sum(), color=colour("views-aug"))
    left.axvline(1, color=colour("source"), linewidth=1)
    left.set_yticks(np.arange(len(views)) + 0.5, views, size=6.5)
    left.set(title="AugTTA", xlabel="weight ÷ the mean's", ylim=(len(views), 0))
    names, bar = list(classes) if len(classes) <= 24 else False, {"label": "weight ÷ the mean's"}
    sns.heatmap(
        len(views) * by_class, center=1, cmap="RdBu", xticklabels=names, yticklabels=False, cbar_kws=bar, ax=right
    )
    right.set(title="ClassTTA", xlabel="class")
    return figure


def spread_against_variation(classes: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(height=2.4)
    axes.plot(classes["variation"], classes["spread"], "o", color=colour("views-class"), markersize=4)
    axes.set(xlabel="variation within the class (cosine distance to its centre)", ylabel="spread of its weights")
    return figure
