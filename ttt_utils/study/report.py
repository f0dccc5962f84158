"""The report: the prose, tables and figures of a run's executed notebooks, without their code."""

import base64
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nbformat
import pypandoc
import typst

from ttt_utils.display.text import escape
from ttt_utils.errors import StudyError
from ttt_utils.files import atomic
from ttt_utils.study.record import executed_path, read_records

TEMPLATES = Path(__file__).with_name("templates")
# In pandoc's own dialect an @word would be a citation.
MARKDOWN = "gfm+tex_math_dollars+fenced_divs+implicit_figures+smart-raw_html-emoji-autolink_bare_uris"


def build_report(out: Path) -> Path:
    records, others = read_records(out)
    present = {
        *others,
        *(record["notebook"] for record in records),
        *(path.stem for path in out.glob("notebooks/*.ipynb")),
    }
    records = [record for record in records if executed_path(out, record["notebook"]).exists()]
    if not records:
        raise StudyError(f"{out} has no notebook that `ttt-study run` finished with its latest settings. Run one.")
    left_out = ", ".join(sorted(present - {record["notebook"] for record in records}))
    notice = left_out and f"Left out, as unfinished, run by hand or run with other settings: {left_out}."
    if notice:
        print(notice, file=sys.stderr)
    run = records[-1]["run"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        chapters = [block for record in records for block in _chapter(executed_path(out, record["notebook"]), folder)]
        text = "\n\n".join([*_opening(records), *chapters, *_closing(run), escape(notice)])
        options = [
            "--standalone",
            f"--lua-filter={TEMPLATES / 'captions.lua'}",
            f"--resource-path={folder}",
            "--metadata=title:Test-time adaptation on camera traps",
            f"--metadata=subtitle:{run['data']['name']}, profile {run['settings']['profile']}",
            f"--metadata=simulated:{str(run['data']['simulated']).lower()}",
        ]
        for_html = ["--mathml", "--embed-resources", "--number-sections", f"--template={TEMPLATES / 'report.html'}"]
        html = pypandoc.convert_text(text, "html", MARKDOWN, [*options, *for_html], verify_format=False)
        source = pypandoc.convert_text(
            text, "typst", MARKDOWN, [*options, f"--template={TEMPLATES / 'report.typ'}"], verify_format=False
        )
        (folder / "report.typ").write_text(source, encoding="utf-8")
        with atomic(out / "report.pdf") as pdf, atomic(out / "report.html") as page:
            typst.compile(folder / "report.typ", pdf)
            page.write_text(html, encoding="utf-8")
    return out / "report.pdf"


def _opening(records: list[dict[str, Any]]) -> Iterator[str]:
    data = records[-1]["run"]["data"]
    origin = "**simulated**" if data["simulated"] else "measured"
    yield (
        f"::: summary\n**Summary.** Unless it is marked as quoted, every number here is {origin}, on "
        f"{escape(data['name'])} ({data['photos']:,} photos). {escape(data['limits'])}"
    )
    yield "\n".join(f"{number}. {record['finding'].partition(chr(10))[0]}" for number, record in enumerate(records, 1))
    yield ":::"


def _chapter(executed: Path, folder: Path) -> Iterator[str]:
    try:
        cells = nbformat.read(executed, as_version=4).cells
    except ValueError:
        raise StudyError(f"{executed} is damaged. Run that notebook again.") from None
    for cell in cells:
        if cell.cell_type == "markdown" and "notebook-only" not in cell.metadata.get("tags", ()):
            yield cell.source
        for output in cell.get("outputs", ()):
            content, marks = output.get("data", {}), output.get("metadata", {}).get("report", {})
            if "image/png" in content:
                name = f"{len(list(folder.iterdir()))}.png"
                (folder / name).write_bytes(base64.b64decode(content["image/png"]))
                yield f"![{marks.get('caption', '')}]({name})"
            elif "text/markdown" in content and not marks.get("skip"):
                yield (
                    f"::: captioned\n{content['text/markdown']}\n:::"
                    if marks.get("table")
                    else content["text/markdown"]
                )


def _closing(run: dict[str, Any]) -> Iterator[str]:
    settings, versions = (run["settings"], ", ".join(f"{name} {number}" for name, number in run["versions"].items()))
    backbone = f"Backbone: {settings['backbone']} at {settings['width']} × {settings['height']} pixels. "
    yield "# How this run was made"
    yield escape(
        f"Data: {run['data']['credit'] or run['data']['name'] + '.'} "
        f"{backbone if settings['dataset'] != 'davis' else ''}Seed numbers: {', '.join(map(str, run['seeds']))}. "
        f"Hardware: {run['hardware']}. Versions: {versions}. The run's folder holds every setting "
        "(settings.json), every score (results.csv, or tracking.csv for videos) and what lies behind them (record)."
    )
