"""Pictures of a stream that never resets."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ttt_utils.display.style import colour, panels
from ttt_utils.evaluation.continual import ContinualRun
from ttt_utils.evaluation.evaluate import Evaluation

MOST_NAMES = 20


def _wrong(run: Evaluation) -> pd.Series:
    return 100 * (run.predictions["prediction"] != run.predictions["label"]).astype(float)


def error_by_segment(by_panel: Mapping[str, Mapping[str, Evaluation]], segment: str) -> Figure:
    figure, axes = panels(len(by_panel), 3.2)
    for panel, (title, runs) in zip(axes, by_panel.items(), strict=True):
        for name, run in runs.items():
            errors = _wrong(run).groupby(run.predictions["segment"], sort=False).mean()
            panel.plot(errors.to_numpy(), ".-", color=colour(name), linewidth=1, label=name)
        if len(errors) <= MOST_NAMES:
            panel.set_xticks(range(len(errors)), errors.index.str.replace("_", " "), rotation=90)
        panel.set(title=title, xlabel=f"{segment}, in the stream's order", ylabel="error (%)")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def over_passes(runs: Mapping[str, ContinualRun]) -> Figure:
    figure, (stream, probe) = panels(2)
    for name, run in runs.items():
        for panel, evaluations, first in ((stream, run.passes, 1), (probe, run.probes, 0)):
            passes, errors = first + np.arange(len(evaluations)), [_wrong(one).mean() for one in evaluations]
            panel.plot(passes, errors, ".-", color=colour(name), linewidth=1, label=name)
            panel.set_xticks(passes)
    stream.set(title="on the stream", xlabel="pass", ylabel="error (%)")
    probe.set(title="on clean photos", xlabel="passes finished", ylabel="error (%)")
    figure.legend(*stream.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
