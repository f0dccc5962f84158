"""Pictures of results."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from ttt_utils.display.style import colour, panels
from ttt_utils.evaluation.diagnosis import reliability
from ttt_utils.evaluation.intervals import Interval


def gains(by_panel: Mapping[str, Mapping[str, Interval]], metric: str = "macro-F1") -> Figure:
    """Each method's difference from no adaptation, with its interval. Panels share their rows."""
    names = list(next(iter(by_panel.values())))
    figure, axes = panels(len(by_panel), 1 + 0.2 * len(names), sharey=True, sharex=True)
    for panel, (title, intervals) in zip(axes, by_panel.items(), strict=True):
        panel.axvline(0, color=colour("source"), linewidth=1)
        for row, name in enumerate(names):
            value, low, high = 100 * np.array(intervals[name])
            panel.plot([low, high], [row, row], color=colour(name.split()[0]), linewidth=2)
            panel.plot(value, row, "o", color=colour(name.split()[0]))
            if np.isnan(value):
                panel.text(0, row, " diverged", va="center")
        panel.set(title=title, xlabel=f"Δ {metric} (points)", ylim=(len(names) - 0.5, -0.5))
        panel.set_yticks(range(len(names)), names)
    return figure


def change_map(changes: pd.DataFrame, label: str) -> Figure:
    """A table of signed fractions as colours, in points."""
    figure, (axes,) = panels(height=1.3 + 0.19 * min(len(changes), 36))
    reach = max(1.0, 100 * np.nan_to_num(changes.abs().to_numpy()).max())
    whole = (100 * changes).round() + 0.0
    options = {
        "annot": whole if len(changes) <= 24 else False,
        "fmt": ".0f",
        "annot_kws": {"size": 7},
        "cbar_kws": {"label": label},
    }
    sns.heatmap(100 * changes, cmap="RdBu", vmin=-reach, vmax=reach, xticklabels=True, ax=axes, **options)
    axes.tick_params(axis="y", rotation=0)
    axes.grid(False)
    return figure


def confusions(table: pd.DataFrame, classes: Sequence[str], method: str, most: int = 10) -> Figure:
    """From `diagnosis.outcomes`, for the commonest true classes."""
    shown = sorted(table["label"].value_counts().index[:most])
    names = [classes[label] for label in shown]
    figure, axes = panels(2, 3.6, sharey=True)
    for panel, title, column in zip(axes, ("source", method), ("before", "prediction"), strict=True):
        shares = 100 * pd.crosstab(table["label"], table[column], normalize="index").reindex(
            index=shown, columns=shown, fill_value=0
        )
        sns.heatmap(
            shares,
            vmin=0,
            vmax=100,
            cmap="Blues",
            annot=True,
            fmt=".0f",
            annot_kws={"size": 7},
            cbar=False,
            xticklabels=names,
            yticklabels=names,
            ax=panel,
        )
        panel.set(title=title, xlabel="predicted", ylabel="true" if panel is axes[0] else "")
        panel.tick_params(axis="y", rotation=0)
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
