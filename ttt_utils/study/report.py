"""The report: the prose, tables and figures of a run's executed notebooks, without their code."""

import base64
import itertools
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import nbformat
import pandas as pd
import pypandoc
import typst
from filelock import FileLock

from ttt_utils.display.text import escape
from ttt_utils.errors import StudyError
from ttt_utils.files import delivering, read_json
from ttt_utils.study.runs import Stored, disagreements, read_records

TEMPLATES = Path(__file__).with_name("templates")
# In pandoc's own dialect an @word would be a citation.
MARKDOWN = "gfm+tex_math_dollars+fenced_divs+implicit_figures+smart-raw_html-emoji-autolink_bare_uris"
_FOR_HTML = [f"--lua-filter={TEMPLATES / 'web.lua'}", "--embed-resources", "--number-sections", "--toc"]
_FILES = {
    "settings.json": "every setting",
    "results.csv": "every score",
    "tracking.csv": "every video's scores",
    "comparisons.csv": "every difference",
    "record": "what lies behind them",
}


def build_report(out: Path) -> Path:
    read_records(out)  # so that a wrong folder is not made for the lock
    with FileLock(out / ".lock"), tempfile.TemporaryDirectory() as scratch, delivering(out, "tables/*") as new:
        folder = Path(scratch)
        text, titles = _compose(out, folder, new / "tables")

        def convert(to: str, template: str, *options: str) -> Any:  # bytes, which typst's hints do not mix with a path
            shared = [f"--lua-filter={TEMPLATES / 'captions.lua'}", f"--template={TEMPLATES / template}", *titles]
            return pypandoc.convert_text(text, to, MARKDOWN, [*shared, *options], verify_format=False).encode()

        typst.compile(convert("typst", "report.typ"), new / "report.pdf", root=folder)
        formulas = convert("typst", "formulas.typ", f"--lua-filter={TEMPLATES / 'formulas.lua'}")
        typst.compile(formulas, folder / "formula-{p}.svg", ignore_system_fonts=True)
        (new / "report.html").write_bytes(convert("html", "report.html", f"--resource-path={folder}", *_FOR_HTML))
    return out / "report.pdf"


def _compose(out: Path, figures: Path, tables: Path) -> tuple[str, list[str]]:
    """The report as Markdown, and pandoc's options for its titles."""
    stored = read_records(out)
    executed = {path.stem: path for path in out.glob("notebooks/*.ipynb")}
    records = [record for record in stored if record["notebook"] in executed]
    if not records:
        raise StudyError(f"{out} has no notebook that `ttt-study run` finished. Run one.")
    notices = list(_notices(stored, records))
    for notice in notices:
        print(notice, file=sys.stderr)
    run = read_json(out / "settings.json")
    data = run["data"]
    settings = run["settings"]
    subject = data["name"] if data.get("group") == "domain" else "camera traps"
    titles = [
        f"--metadata=title:{settings.get('title') or f'Test-time adaptation on {subject}'}",
        f"--metadata=subtitle:{data['name']}, profile {settings['profile']}",
        f"--metadata=simulated:{any(record['run']['data']['simulated'] for record in records)}",
    ]
    notebooks = [executed[record["notebook"]] for record in records]
    chapters = [block for notebook in notebooks for block in _chapter(notebook, figures, tables)]
    return "\n\n".join([*_opening(records, notices), *chapters, *_closing(run, records, out, notebooks)]), titles


def _notices(stored: list[Stored], shown: list[Stored]) -> Iterator[str]:
    differing = pd.Series(disagreements(shown)).loc[lambda settings: settings != ""]
    if len(differing):
        yield "The chapters were not all run with the same settings."
    for settings, names in differing.groupby(differing):
        yield f"Run with {settings}: {', '.join(names.index)}."
    if by_hand := [record["notebook"] for record in stored if record not in shown]:
        yield f"Left out, as run by hand: {', '.join(by_hand)}."


def _opening(records: list[Stored], notices: list[str]) -> Iterator[str]:
    origins = {}
    for data in (record["run"]["data"] for record in records):
        kind = "**simulated**" if data["simulated"] else "measured"
        origins[f"{kind}, on {escape(data['name'])} ({data['photos']:,} photos)"] = escape(data["limits"])
    yield f"::: summary\n**Summary.** Unless it is marked as quoted, every number here is {' or '.join(origins)}."
    yield " ".join(origins.values())
    yield escape(" ".join(notices))
    yield "\n".join(f"{number}. {record['finding'].partition('\n')[0]}" for number, record in enumerate(records, 1))
    yield ":::"


def _chapter(executed: Path, figures: Path, tables: Path) -> Iterator[str]:
    """Its figures and LaTeX tables go into those folders. Prose tagged `optional` needs an output to follow it."""
    try:
        cells = nbformat.read(executed, as_version=4).cells
    except ValueError:
        raise StudyError(f"{executed} is damaged. Run that notebook again.") from None
    waiting = ""
    numbers = itertools.count(1)
    for cell in cells:
        tags = cell.metadata.get("tags", ())
        if cell.cell_type == "markdown" and "notebook-only" not in tags:
            waiting = cell.source if "optional" in tags else ""
            yield "" if waiting else cell.source
        for output in cell.get("outputs", ()):
            content = output.get("data", {})
            marks = output.get("metadata", {}).get("report", {})
            if "image/png" in content:
                name = f"{len(list(figures.iterdir()))}.png"
                (figures / name).write_bytes(base64.b64decode(content["image/png"]))
                block = f"![{marks.get('caption', '')}]({name})"
            elif "text/markdown" in content and not marks.get("skip"):
                block = content["text/markdown"]
            else:
                continue
            if marks.get("table"):
                block = f"::: captioned\n{block}\n:::"
            if "latex" in marks:
                tables.mkdir(exist_ok=True)
                (tables / f"{executed.stem}-{next(numbers)}.tex").write_text(marks["latex"], encoding="utf-8")
            yield from ("" if marks.get("finding") else waiting, block)
            waiting = ""


def _machines(records: list[Stored]) -> Iterator[str]:
    sections: dict[str, list[str]] = {}
    for number, record in enumerate(records, 1):
        versions = ", ".join(f"{name} {version}" for name, version in record["run"]["versions"].items())
        sections.setdefault(f"Hardware: {record['run']['hardware']}. Versions: {versions}.", []).append(str(number))
    for machine, numbers in sections.items():
        yield escape(machine if len(sections) == 1 else f"Section {', '.join(numbers)}. {machine}")


def _closing(run: Stored, records: list[Stored], out: Path, notebooks: list[Path]) -> Iterator[str]:
    settings = run["settings"]
    model = (
        f"Checkpoint: {Path(settings['checkpoint']).name}"
        if settings.get("checkpoint")
        else f"Backbone: {settings['backbone']}"
    )
    backbone = f"{model} at {settings['width']} × {settings['height']} pixels. "
    yield "# How this run was made"
    yield escape(
        f"Data: {run['data']['credit'] or run['data']['name'] + '.'} "
        f"{backbone if settings['dataset'] != 'davis' else ''}Seed numbers: {', '.join(map(str, run['seeds']))}."
    )
    yield from _machines(records)
    files = ", ".join(f"{content} ([{name}]({name}))" for name, content in _FILES.items() if (out / name).exists())
    code = ", ".join(f"[{escape(path.stem)}](notebooks/{quote(path.name)})" for path in notebooks)
    yield f"The run's folder holds {files}, and each section with its code: {code}."
