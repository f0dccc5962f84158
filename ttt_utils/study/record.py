"""What a run leaves behind: one folder per notebook, and the files at the top that join them."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import pandas as pd

from ttt_utils.errors import StudyError
from ttt_utils.files import FORMAT_VERSION, atomic, read_json, write_csv, write_json

KEY = ["model", "method", "variant", "protocol", "shift", "split", "seed"]
COLUMNS = ["notebook", *KEY, "labels_used", "photos", "accuracy", "macro_f1", "predictions"]
RUNNING_AS = "TTT_NOTEBOOK"  # set by the runner, so that a renamed copy is recorded under its own name
REPORTS = ("report.pdf", "report.html")


def table_path(notebook: str, kind: str, row: dict[str, Any]) -> str:
    name = re.sub(r"[^\w.-]+", "_", "-".join(str(row[part]) for part in KEY if row[part] != ""))
    return f"record/{notebook}/{kind}/{name}.parquet"


def executed_path(out: Path, notebook: str) -> Path:
    return out / "notebooks" / f"{notebook}.ipynb"


def writable_folder(out: Path) -> Path:
    """A folder with a report is a finished run. The runner removes the report first; anyone else writes beside it."""
    return out / "by-hand" if (out / REPORTS[0]).exists() else out


def write_record(out: Path, notebook: str, record: dict[str, Any], tables: dict[str, pd.DataFrame]) -> None:
    """`record` holds `run` (settings, data and versions), `results`, `notes`, `models` and `tuned`."""
    folder = out / "record" / notebook
    earlier = read_json(folder / "record.json") if (folder / "record.json").exists() else {}
    record = json.loads(json.dumps({"format": FORMAT_VERSION, "notebook": notebook, **record}))
    with atomic(folder) as partial:
        for path, table in tables.items():
            file = partial / Path(path).relative_to(folder.relative_to(out))
            file.parent.mkdir(parents=True, exist_ok=True)
            table.to_parquet(file, index=False, compression="zstd")
        write_json(partial / "record.json", record)
        shutil.rmtree(folder, ignore_errors=True)
    if any(earlier.get(part) != record[part] for part in ("run", "results")):
        # It shows other numbers. The runner writes it anew; a run in JupyterLab cannot.
        executed_path(out, notebook).unlink(missing_ok=True)
    make_latest(out, notebook)


def make_latest(out: Path, notebook: str) -> None:
    """The run's settings become this notebook's."""
    write_json(out / "settings.json", read_json(out / "record" / notebook / "record.json")["run"])
    _join(out)


def files_of(out: Path, notebook: str) -> list[Path]:
    record = read_json(out / "record" / notebook / "record.json")
    models, masks = (out / "models" / name for name in record["models"]), out.glob("masks/**/*.png")
    return [
        executed_path(out, notebook),
        *(out / "record" / notebook).rglob("*"),
        *models,
        *(masks if record["tracking"] else ()),
    ]


def discard_record(out: Path, notebook: str) -> None:
    shutil.rmtree(out / "record" / notebook, ignore_errors=True)
    if (out / "settings.json").exists():
        _join(out)


def discard_report(out: Path) -> None:
    for name in REPORTS:
        (out / name).unlink(missing_ok=True)


def read_records(out: Path) -> tuple[list[dict[str, Any]], list[str]]:
    """The records made with the latest run's settings and data, and the names of the others."""
    if not (out / "settings.json").is_file():
        raise StudyError(f"{out} holds no run. Name the --out folder of a finished `ttt-study run`.")
    latest = read_json(out / "settings.json")
    current, others = [], []
    for record in map(read_json, sorted(out.glob("record/[!.]*/record.json"))):
        # A setting that one release lacks cannot have decided any of that release's results.
        settings = record["run"]["settings"]
        same = all(settings[name] == latest["settings"][name] for name in settings.keys() & latest["settings"].keys())
        if same and record["run"]["data"] == latest["data"]:
            current.append(record)
        else:
            others.append(record["notebook"])
    return current, others


def _join(out: Path) -> None:
    records, _ = read_records(out)
    results = pd.DataFrame([row for record in records for row in record["results"]], columns=COLUMNS)
    write_csv(out / "results.csv", results)
    if tracking := [row for record in records for row in record.get("tracking", ())]:
        write_csv(out / "tracking.csv", pd.DataFrame(tracking))
    else:
        (out / "tracking.csv").unlink(missing_ok=True)
    merged = {
        part: {name: entry for record in records for name, entry in record.get(part, {}).items()}
        for part in ("models", "tuned", "offers")
    }
    write_json(out / "models" / "manifest.json", {"format": FORMAT_VERSION, **merged})
