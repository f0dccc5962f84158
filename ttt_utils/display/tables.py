"""Evaluations as the tables that the notebooks print."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import mean

import pandas as pd

from ttt_utils.display.text import percent, spread, with_interval
from ttt_utils.evaluation.evaluate import Evaluation
from ttt_utils.evaluation.intervals import difference
from ttt_utils.evaluation.tuning import Tuning

Runs = Sequence[Evaluation]


def mean_score(runs: Runs, metric: str = "macro_f1") -> float:
    return sum(run.scores[metric] for run in runs) / len(runs)


def comparison(pairs: Mapping[str, tuple[Runs, Runs]], heading: str = "method", timed: bool = False) -> pd.DataFrame:
    """A row for each (runs, their baselines)."""
    rows = []
    for name, (runs, baselines) in pairs.items():
        row = {heading: name}
        for label, metric in (("accuracy", "accuracy"), ("macro-F1", "macro_f1")):
            gain = difference(runs, baselines, metric)
            row[label] = spread([run.scores[metric] for run in runs])
            row[f"Δ {label}"] = "" if runs is baselines else with_interval(gain)
        row["macro-F1 verdict"] = "" if runs is baselines else gain.verdict
        if timed:
            row["s/photo"] = f"{mean(run.seconds / len(run.predictions) for run in runs):.4f}"
        rows.append(row)
    return pd.DataFrame(rows)


def tuning_choices(tunings: Iterable[Tuning]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "method": tuning.best.name,
            "protocol": tuning.protocol,
            "tried": "; ".join(f"{name} {', '.join(map(_short, values))}" for name, values in tuning.grid.items()),
            "validation macro-F1": ", ".join(map(percent, tuning.candidates["macro_f1"])),
            "chosen": ", ".join(map(_short, tuning.chosen.values())),
            "at edge": bool(tuning.edges),
        }
        for tuning in tunings
        if tuning.grid
    ).reindex(columns=["method", "protocol", "tried", "validation macro-F1", "chosen", "at edge"])


def _short(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def pretext(per_photo: Mapping[str, pd.DataFrame], heading: str) -> pd.DataFrame:
    """From `rotation_diagnostics`."""
    return pd.DataFrame(
        {
            heading: name,
            "photos": len(table),
            "rotation accuracy (%)": percent(table["rotation_accuracy"].mean()),
            "gradient cosine ± standard error": f"{table['cosine'].mean():.3f} ± {table['cosine'].sem():.3f}",
            "photos with a positive cosine (%)": percent((table["cosine"] > 0).mean()),
        }
        for name, table in per_photo.items()
    )
