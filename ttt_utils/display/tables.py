"""Evaluations as the tables that the notebooks print."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ttt_utils.display.text import percent, points, spread, with_interval
from ttt_utils.evaluation.evaluate import Tuning
from ttt_utils.evaluation.statistics import Runs, as_list, difference


def comparison(pairs: Mapping[str, tuple[Runs, Runs]], heading: str = "method") -> pd.DataFrame:
    """A row for each (runs, their baselines). A row that is its own baseline has no difference."""
    rows = []
    for name, (runs, baselines) in pairs.items():
        row = {heading: name}
        for label, metric in (("accuracy", "accuracy"), ("macro-F1", "macro_f1")):
            gain = difference(runs, baselines, metric)
            row[label] = spread([run.scores[metric] for run in as_list(runs)])
            row[f"Δ {label}"] = "" if runs is baselines else with_interval(gain)
        row["macro-F1 verdict"] = "" if runs is baselines else gain.verdict
        rows.append(row)
    return pd.DataFrame(rows)


def claims(recorded: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    """From a record's `claims`, in points."""
    return pd.DataFrame(
        {
            "claim": statement,
            "published": "" if claim["published"] is None else points(claim["published"]),
            "ours": with_interval(claim["effect"]) if claim["effect"] else "",
            "verdict": claim["verdict"],
        }
        for statement, claim in recorded.items()
    )


def tuning_choices(tunings: Iterable[Tuning]) -> pd.DataFrame:
    rows = [
        (
            tuning.best.name,
            tuning.protocol,
            "; ".join(f"{name} {_short(values)}" for name, values in tuning.grid.items()),
            ", ".join(map(percent, tuning.candidates["macro_f1"])),
            _short(tuning.chosen.values()),
            bool(tuning.edges),
        )
        for tuning in tunings
        if tuning.grid
    ]
    return pd.DataFrame(rows, columns=["method", "protocol", "tried", "validation macro-F1", "chosen", "at edge"])


def _short(values: Iterable[object]) -> str:
    return ", ".join(f"{value:g}" if isinstance(value, float) else str(value) for value in values)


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


def published() -> pd.Series:
    """Every figure that the study quotes, as a fraction, by name. The file gives each one's source."""
    return pd.read_csv(Path(__file__).with_name("published.csv"), index_col="name")["percent"] / 100
