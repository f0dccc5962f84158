"""A run's folder: one record per notebook, and the files at the top that join them. Nothing finished is removed."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from ttt_utils.errors import StudyError
from ttt_utils.files import (
    FORMAT_VERSION,
    deliver,
    delivering,
    json_if_whole,
    move,
    read_json,
    scratch_in,
    write_csv,
    write_json,
)

KEY = ["model", "method", "variant", "protocol", "shift", "split", "seed"]
RESULT_COLUMNS = ["notebook", *KEY, "labels_used", "photos", "accuracy", "macro_f1", "predictions"]
COMPARISON_COLUMNS = [
    "notebook",
    *KEY[:-1],
    "baseline",
    "metric",
    "difference",
    "low",
    "high",
    "verdict",
    "update_steps",
    "seconds",
]
STAGE = "TTT_STAGE"  # set by the runner: the folder that a notebook stores into, named after it
BY_HAND = "by-hand"
_RECORDS = "record/[!.]*/record.json"
Stored = dict[str, Any]  # a record, or a part of one, as JSON holds it


@contextmanager
def staging(out: Path, notebook: str) -> Iterator[Path]:
    """A folder for a notebook to store into. It joins the run only if the block ends well."""
    with scratch_in(out.absolute()) as scratch:
        yield (stage := scratch / notebook)
        publish(stage, out)


def publish(stage: Path, out: Path) -> None:
    """What it replaces, if that differs, moves to `earlier`, with a copy of the report."""
    notebook = stage.name
    with FileLock(out / ".lock"):
        old, new = (json_if_whole(folder / "record" / notebook / "record.json") for folder in (out, stage))
        if new:
            with delivering(out) as joined:
                for file in stage.glob("models/*"):
                    move(file, joined / "models" / file.name)
                _join(out, new, joined)
        if any(old.get(part) != new.get(part) for part in ("run", "results", "tracking", "finding")):
            earlier = out / "earlier" / f"{datetime.now():%Y-%m-%d-%H%M%S-%f}-{notebook}"
            for part in [f"record/{notebook}", f"notebooks/{notebook}.ipynb", *["masks"] * bool(new.get("tracking"))]:
                if (out / part).exists():
                    move(out / part, earlier / part)
            for report in out.glob("report.*") if earlier.exists() else ():
                shutil.copy(report, earlier)
        deliver(stage, out)


def read_records(out: Path) -> list[Stored]:
    if not (files := sorted(out.glob(_RECORDS))):
        raise StudyError(f"{out} holds no run. Name the --out folder of a finished `ttt-study run`.")
    return [read_json(file, f"Run {file.parent.name} again.") for file in files]


def disagreements(records: list[Stored]) -> dict[str, str]:
    """By notebook, the settings that it read and another notebook read with another value."""

    def read(record: Stored) -> dict[str, str]:
        run = record["run"]
        settings = {
            name: json.dumps(run["settings"][name]) for name in record.get("read", run["settings"]) if name != "profile"
        }
        return settings | {"data": f"{run['data']['name']} ({run['data']['digest'][:6]})"}

    table = pd.DataFrame({record["notebook"]: read(record) for record in records})
    differing = table[table.nunique(axis="columns") > 1]
    return {
        str(notebook): "; ".join(f"{name} = {value}" for name, value in values.dropna().items())
        for notebook, values in differing.items()
    }


def _join(out: Path, latest: Stored, joined: Path) -> None:
    """A damaged record is left out until its notebook runs again, which the report asks for."""
    from ttt_utils.field.offers import default_model  # with torch, which `ttt-study report` does without

    stored = {file.parent.name: json_if_whole(file) for file in out.glob(_RECORDS)} | {latest["notebook"]: latest}
    records = [stored[notebook] for notebook in sorted(stored) if stored[notebook]]
    write_json(joined / "settings.json", latest["run"])
    differing = disagreements(records)
    for name, columns in (("results", RESULT_COLUMNS), ("comparisons", COMPARISON_COLUMNS)):
        table = pd.DataFrame([row for record in records for row in record.get(name, ())], columns=columns)
        write_csv(joined / f"{name}.csv", table.assign(differing_settings=table["notebook"].map(differing)))
    if tracking := [row for record in records for row in record.get("tracking", ())]:
        write_csv(joined / "tracking.csv", pd.DataFrame(tracking))
    before = json_if_whole(out / "models" / "manifest.json")
    models, tuned = (
        {name: entry for record in records for name, entry in record[part].items()} for part in ("models", "tuned")
    )
    offers: Any = next((source["offers"] for source in (latest, before, *records[::-1]) if source.get("offers")), {})
    manifest = {
        "format": FORMAT_VERSION,
        "models": models | before.get("models", {}) | models,  # the current ones come first, and their entries stand
        "tuned": tuned,
        "offers": offers,
        "default": default_model(before),
    }
    write_json(joined / "models" / "manifest.json", manifest | {"default": default_model(manifest)})
