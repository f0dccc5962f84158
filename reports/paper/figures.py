"""The paper's figures."""

import numpy as np
import pandas as pd
import seaborn as sns
from diagram import diagram
from gains import RIVALS, by_limit, of_aware, on_cameras, under_corruption
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from stored import CONTROL, DATA, FAILURE, JOINT, NIGHT_STREAM, STREAM, TTTPP

from ttt_utils.display.plots import colour, gain_curves, panels
from ttt_utils.evaluation.statistics import Interval, mean_score


def _bar(axes: Axes, row: float, name: str, gain: Interval) -> None:
    value, low, high = 100 * np.array(gain)
    axes.plot([low, high], [row, row], color=colour(name), linewidth=2)
    axes.plot(value, row, "o", color=colour(name), markersize=5)


def headline() -> Figure:
    names = [*RIVALS, "camera-aware"]
    by_panel = {
        "Corrupted CIFAR-10": {name: under_corruption(name) for name in CONTROL.notes["gains"]},
        **{
            f"Unseen cameras, {title}": {name: on_cameras(name, protocol) for name in RIVALS}
            for protocol, title in (("pooled", "pooled"), ("per-camera", "one by one"))
        },
    }
    by_panel["Unseen cameras, one by one"]["camera-aware"] = of_aware("test")
    figure, axes = panels(3, 3.1, sharex=True, sharey=True)
    for panel, (title, gains) in zip(axes, by_panel.items(), strict=True):
        panel.axvline(0, color=colour("source"), linewidth=1)
        for name, gain in gains.items():
            _bar(panel, names.index(name), name, gain)
        panel.set(title=title, xlabel=f"Δ {'accuracy' if panel is axes[0] else 'macro-F1'} (points)")
    axes[0].set_yticks(range(len(names)), [*names[:-1], "camera-aware (ours)"])
    axes[0].invert_yaxis()
    return figure


def species_by_camera() -> Figure:
    photos, classes = JOINT.runs("source")[0].predictions, DATA.record["run"]["data"]["classes"]
    shares = 100 * pd.crosstab(photos["label"].map(classes.__getitem__), photos["camera"], normalize="columns")
    figure, (axes,) = panels(height=1.9)
    sns.heatmap(
        shares[list(FAILURE.notes["cameras"])], annot=True, fmt=".0f", cmap="rocket_r", vmax=100, cbar=False, ax=axes
    )
    axes.set(xlabel="test camera", ylabel="")
    axes.tick_params(axis="y", rotation=0)
    return figure


def ladder() -> Figure:
    scores = 100 * pd.DataFrame(TTTPP.notes["ladder"]).T[["source", "tttpp"]]
    figure, (axes,) = panels(height=2.6)
    rows = range(len(scores))
    axes.hlines(rows, scores["source"], scores["tttpp"], color="#bdbdbd")
    for name in scores:
        axes.plot(scores[name], rows, "o", color=colour(name), label=name)
    axes.set_yticks(rows, scores.index.str.replace("a fine-tuning rate", "a lower learning rate"))
    axes.set(xlabel="test macro-F1 (%)", ylim=(len(scores) - 0.5, -0.5))
    figure.legend(loc="outside right center", frameon=False)
    return figure


def mechanism() -> Figure:
    figure, (streams, spreads) = panels(2, 2.5)
    rng = np.random.default_rng(0)
    for place, (name, gains) in enumerate(FAILURE.notes["stream_gains"].items()):
        points = 100 * pd.DataFrame(gains).T
        across = 2 * place + np.arange(2)[:, None] + rng.uniform(-0.08, 0.08, points.shape[1])
        streams.plot(across, points, ".-", color=colour(name), linewidth=0.6, alpha=0.7)
    streams.set_xticks(
        range(4), [f"{name}\n{kind}" for name, of in FAILURE.notes["stream_gains"].items() for kind in of]
    )
    streams.set(title="Streams built with labels", ylabel="Δ accuracy (points)")
    for name in ("source", "bn", "tent", "shot", "tttpp"):
        effect = FAILURE.notes["effects"][name]
        place = effect["spread"], 100 * (effect["corrected"] - effect["corrupted"])
        spreads.plot(*place, "o", color=colour(name), markersize=5)
        spreads.annotate(name, place, (4, 3), textcoords="offset points", size=8)
    spreads.margins(0.15)
    spreads.axvline(FAILURE.notes["true_spread"], color="grey", linestyle=":", label="true labels")
    spreads.set(title="Real cameras", xlabel="effective classes in a camera's predictions")
    for axes in (streams, spreads):
        axes.axhline(0, color=colour("source"), linewidth=1)
    spreads.legend(frameon=False)
    return figure


def few_photos() -> Figure:
    return gain_curves(
        {split: by_limit(split) for split in ("held-out", "test")}, "photos that the method may look at, per camera"
    )


def streams() -> Figure:
    figure, axes = panels(2, 2.4, sharey=True)
    chapters = {"Corrupted CIFAR-10": STREAM, "Night cameras": NIGHT_STREAM}
    for panel, (title, chapter) in zip(axes, chapters.items(), strict=True):
        levels = list(chapter.notes["gains"]["bn"])
        for name in ("source", "bn", "cotta", "noise-robust"):
            scores = [100 * mean_score(chapter.runs(name, shift=f"noise {level}"), "accuracy") for level in levels]
            panel.plot(levels, scores, "o-", color=colour(name), label=name, linewidth=1, markersize=3)
        labels = chapter.runs("source", shift="noise 0")[0].predictions["label"]
        panel.axhline(100 * labels.value_counts(normalize=True).max(), color="grey", linestyle=":", label="chance")
        panel.set(title=title, xlabel="variance of the added noise")
    axes[0].set_ylabel("accuracy (%)")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


FIGURES = (headline, species_by_camera, ladder, mechanism, diagram, few_photos, streams)
