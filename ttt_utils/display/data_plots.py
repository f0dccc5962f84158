"""Pictures of a data set."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from ttt_utils.data.catalog import AS_TRAINING
from ttt_utils.data.dataset import Dataset
from ttt_utils.display.style import SPLIT_COLOURS, panels

MOST_TICKS = 30


def overview(data: Dataset) -> Figure:
    catalog = data.catalog.replace({"split": AS_TRAINING})
    figure, (cameras, classes, hours) = panels(3)
    sizes = catalog.groupby(["split", "camera"]).size().sort_values(ascending=False).reset_index(name="photos")
    cameras.bar(sizes.index + 1, sizes["photos"], 1, color=sizes["split"].map(SPLIT_COLOURS), linewidth=0, log=True)
    cameras.set(xlabel="camera, by size", ylabel="photos")
    counts = catalog["label"].value_counts()
    classes.bar(np.arange(len(counts)) + 1, counts, color="#525252", linewidth=0, log=counts.max() > 30 * counts.min())
    classes.set(xlabel="class, by size", ylabel="photos")
    if len(counts) <= 12:
        classes.set_xticks(
            np.arange(len(counts)) + 1, [data.classes[label] for label in counts.index], rotation=60, ha="right"
        )
    for split, rows in catalog.groupby("split"):
        shares = np.bincount(rows["time"].dt.hour, minlength=24) / len(rows)
        hours.stairs(100 * shares, color=SPLIT_COLOURS[str(split)], label=split, linewidth=1.4)
    hours.set(xlabel="hour of the day", ylabel="share of the split (%)", xticks=range(0, 25, 6))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    for axes in (cameras, classes):
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_minor_formatter("")
    return figure


def classes_by_camera(data: Dataset) -> Figure:
    catalog = data.catalog.replace({"split": AS_TRAINING})
    commonest = catalog["label"].value_counts().index[:MOST_TICKS]
    figure, axes = panels(3, 1.3 + 0.15 * len(commonest), sharey=True, width_ratios=[3, 1, 2])
    for panel, split in zip(axes, ("train", "val", "test"), strict=True):
        rows = catalog[catalog["split"] == split]
        shares = 100 * pd.crosstab(rows["label"], rows["camera"], normalize="columns").reindex(commonest, fill_value=0)
        shares = shares[rows["camera"].value_counts().index].rename(index=dict(enumerate(data.classes)))
        bar = {"label": "share of the camera (%)"}
        sns.heatmap(
            shares,
            vmin=0,
            vmax=100,
            cmap="rocket_r",
            cbar=split == "test",
            cbar_kws=bar,
            ax=panel,
            yticklabels=True,
            xticklabels=shares.shape[1] <= 12,
        )
        panel.set(xlabel=f"{shares.shape[1]} {split} cameras", ylabel="")
        panel.tick_params(axis="y", rotation=0)
    return figure


def shift_map(shift: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(height=3)
    shift = shift.assign(split=shift["split"].replace({"id_test": "training cameras, other days"}))
    palette = SPLIT_COLOURS | {"training cameras, other days": "#333333"}
    sns.scatterplot(shift, x="looks", y="species", hue="split", style="split", palette=palette, s=50, ax=axes)
    axes.axhline(shift["chance"].median(), color="grey", linestyle=":", label="species distance by chance")
    axes.set(
        xlabel="looks: distance to the nearest training photo (grey levels)",
        ylabel="species: distance from the training mix",
        xlim=0,
        ylim=(0, 1),
    )
    axes.legend()
    return figure


def memory_profile(by_stem: dict[str, pd.Series]) -> Figure:
    figure, (by_layer, running) = panels(2)
    for (stem, gib), shade in zip(by_stem.items(), ("#d62728", "#0072b2"), strict=True):
        kept = gib[gib > 0.01].to_numpy()
        by_layer.plot(kept, label=f"{stem} stem", color=shade)
        running.plot(kept.cumsum(), color=shade)
    by_layer.set(xlabel="layer, in order", ylabel="kept by the layer (GiB)", yscale="log")
    by_layer.yaxis.set_major_formatter("{x:g}")
    running.set(xlabel="layer, in order", ylabel="kept so far (GiB)")
    by_layer.legend()
    return figure
