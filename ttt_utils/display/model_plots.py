"""Pictures of training and adaptation as they go."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.decomposition import PCA

from ttt_utils.display.style import colour, panels
from ttt_utils.evaluation.evaluate import Evaluation
from ttt_utils.evaluation.moons import STAGES, Moons
from ttt_utils.models.checkpoint import Checkpoint


def training_curves(models: Mapping[str, Sequence[Checkpoint]]) -> Figure:
    """Second stages are drawn after the first; dots mark the epochs that were kept."""
    figure, axes = panels(3)
    first_stage = len(models["supervised"][0].history)
    labels = {
        "class_loss": "cross-entropy",
        "auxiliary_loss": "contrastive loss",
        "val_macro_f1": "validation macro-F1 (%)",
    }
    for (task, checkpoints), shade in zip(models.items(), sns.color_palette("colorblind"), strict=False):
        for checkpoint in checkpoints:
            history = checkpoint.history.eval("val_macro_f1 = 100 * val_macro_f1")
            history["epoch"] += 0 if task == "supervised" else first_stage
            for panel, column in zip(axes, labels, strict=True):
                if history[column].any():
                    name = task if checkpoint is checkpoints[0] else None
                    panel.plot(history["epoch"], history[column], ".-", color=shade, label=name, markersize=3)
            axes[2].scatter(*history.query("chosen")[["epoch", "val_macro_f1"]].T.to_numpy(), color=shade, zorder=3)
    for panel, label in zip(axes, labels.values(), strict=True):
        panel.set(xlabel="epoch", ylabel=label)
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes[0].legend()
    return figure


def adaptation_curves(runs: Mapping[str, Evaluation], unadapted: Evaluation) -> Figure:
    figure, axes = panels(3, 2.9)
    labels = {"contrastive": "contrastive loss", "alignment": "alignment loss", "macro_f1": "test macro-F1 (%)"}
    start = pd.DataFrame([{"step": 0, **unadapted.scores}])
    for (name, run), shade in zip(
        runs.items(), [colour("tttpp"), "#0072b2", "#e69f00", "#009e73", "#7b3294"], strict=False
    ):
        trace = pd.concat([start, run.trace]).eval("macro_f1 = 100 * macro_f1")
        for panel, column in zip(axes, labels, strict=True):
            if column in trace:
                steps = trace.dropna(subset=column)
                panel.plot(
                    steps["step"], steps[column], color=shade, linewidth=1, label=name if panel is axes[2] else None
                )
    axes[2].axhline(100 * unadapted.scores["macro_f1"], color=colour("source"), linestyle=":", label="no adaptation")
    for panel, label in zip(axes, labels.values(), strict=True):
        panel.set(xlabel="step", ylabel=label)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def feature_maps(reference: np.ndarray, stages: Mapping[str, np.ndarray], names: Sequence[str]) -> Figure:
    """Each of `stages` on the first two principal components of the `reference` features."""
    figure, axes = panels(len(stages), 3.2, sharex=True, sharey=True)
    plane = PCA(2, random_state=0).fit(reference)
    commonest = pd.Series(names).value_counts().index[:9]
    hue = [name if name in commonest else "other" for name in names]
    for panel, (title, features) in zip(axes, stages.items(), strict=True):
        panel.scatter(*plane.transform(reference).T, color="#d0d0d0", s=6, label="training photos")
        x, y = plane.transform(np.nan_to_num(features)).T
        sns.scatterplot(
            x=x, y=y, hue=hue, hue_order=sorted(set(hue)), palette="colorblind", s=10, linewidth=0, ax=panel
        )
        panel.set(title=title, xlabel="first component", ylabel="second component")
        panel.get_legend().remove()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def moon_boundaries(moons: Moons, seed: int) -> Figure:
    figure, axes = panels(len(STAGES), 2.6, sharey=True)
    side = torch.linspace(-3, 3, 150)
    plane = torch.cartesian_prod(side, side)
    shades = np.array(["#0072b2", "#e69f00"])[moons.tensors["labels"][seed].long()]
    accuracy = moons.scores().query("seed == @seed").set_index("method")["last"]
    for panel, stage in zip(axes, STAGES, strict=True):
        decided = (moons.logits(stage, plane)[seed] > 0).view(len(side), -1).T.float()
        panel.contourf(side, side, decided, [-0.5, 0.5, 1.5], colors=["#d6e9f5", "#fbefd5"])
        panel.scatter(*moons.tensors["target"][seed].T, c=shades, s=4)
        if stage == "source":
            panel.scatter(*moons.tensors["source"][seed].T, c=shades, s=2, alpha=0.2)
        panel.set(title=f"{stage}: {accuracy[stage]:.0%}", xlabel="x", aspect="equal")
    axes[0].set_ylabel("y")
    return figure


def along_the_stream(runs: Mapping[str, Sequence[Evaluation]], parts: int = 10) -> Figure:
    """Accuracy by position in the stream, as a mean over each method's runs."""
    figure, (axes,) = panels()
    for name, of_method in runs.items():
        photos = pd.concat(run.predictions for run in of_method)
        size = photos["position"].max() + 1
        right = 100.0 * (photos["prediction"] == photos["label"]).astype(float)
        seen = (photos["position"] * parts // size + 0.5) * size / parts
        # The same photo recurs under each shift, so the interval is over photos, not rows.
        per_photo = pd.DataFrame({"seen": seen, "right": right}).groupby([photos["path"], "seen"]).mean().reset_index()
        style = "--" if name.startswith("source") else "-"
        sns.lineplot(
            per_photo,
            x="seen",
            y="right",
            errorbar=("se", 1.96),
            color=colour(name.split()[0]),
            linestyle=style,
            label=name,
            ax=axes,
        )
    axes.set(xlabel="photos seen", ylabel="accuracy (%)")
    return figure
