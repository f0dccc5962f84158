"""The study as a reader meets it: in JupyterLab, and by its links."""

import re
import shutil
import sys
from pathlib import Path

import nbformat
import pytest
from lab import (
    BROWSER,
    NOISE,
    SERVE,
    choose,
    expect,
    jupyter_lab,
    move_slider,
    open_alone,
    run_all,
    wait_for_kernel,
    widgets,
)

import ttt_utils as ttt
from ttt_utils.errors import StudyError
from ttt_utils.study.locations import NOTEBOOKS, lay_out
from ttt_utils.study.session import Study
from ttt_utils.study.settings import load_settings

ROOT = Path(__file__).parents[1]
FIRST = "notebooks/01_data_exploration.ipynb"
LONG_WORK = """import time
from ttt_utils.progress import progress

for _ in progress(range(6), "Waiting"):
    time.sleep(0.5)"""


def links(notebook):
    prose = (cell.source for cell in nbformat.read(notebook, as_version=4).cells if cell.cell_type == "markdown")
    return [(notebook.parent / link).resolve() for link in re.findall(r"\]\((?!http)([^)#]+)", " ".join(prose))]


@pytest.fixture
def checkout(tmp_path):
    """The files that the reader opens, since running and saving would change the real ones."""
    for name in ("Makefile", "start.ipynb", "reports/headline.png", FIRST, f"reports/cct-night/{FIRST}"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / ".ttt-study").touch()
    notebook = nbformat.read(tmp_path / FIRST, as_version=4)
    notebook.cells.insert(2, nbformat.v4.new_code_cell(LONG_WORK))
    nbformat.write(notebook, tmp_path / FIRST)
    return tmp_path


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome")
def test_a_reader_finds_real_results_then_runs_saves_and_reloads_a_notebook(checkout, offline):
    make_lab = ["make", "--old-file=.venv/installed", "lab", f'BIN="{Path(sys.executable).parent}"']
    with offline(), jupyter_lab(SERVE if sys.platform == "win32" else make_lab, checkout) as page:
        headline = page.get_by_alt_text("on unseen cameras")
        headline.wait_for()
        page.wait_for_function("picture => picture.naturalWidth > 0", arg=headline.element_handle())
        page.get_by_role("link", name="how the cameras differ").click()
        page.get_by_text("Profile cct-night").wait_for()
        expect(page.locator(".jp-OutputArea-output").filter(has_text="Finding.")).to_be_attached(timeout=60_000)

        open_alone(page, FIRST)
        run_all(page)
        expect(page.get_by_text("Finding. On simulated data: The median unseen camera sees")).to_be_attached()
        expect(page.locator(".noUi-handle")).to_be_attached(timeout=60_000)
        expect(page.locator(NOISE)).to_have_count(0)
        (widget,) = widgets(page)
        picture = widget.locator("img").first
        first = picture.screenshot()
        move_slider(widget)
        assert picture.screenshot() != first
        widget.locator("select").select_option(index=3)
        expect(widget).to_contain_text(widget.locator("select").input_value().partition(" ")[2] + ",", timeout=20_000)

        with page.expect_response(lambda response: response.request.method == "PUT" and FIRST in response.url):
            choose(page, "File", "Save Notebook")
        choose(page, "Kernel", "Shut Down Kernel")
        page.reload()
        wait_for_kernel(page)
        expect(page.get_by_text("Run this cell to bring it back")).to_have_count(1, timeout=60_000)
        expect(page.get_by_text("Error displaying widget")).to_have_count(0)
        page.get_by_role("link", name="on the Caltech night cameras").click()
        page.get_by_text("Profile cct-night").wait_for()
    assert "widget-view" not in (checkout / FIRST).read_text(encoding="utf-8")
    assert (checkout / "reports" / "runs" / "demo" / "record" / "01_data_exploration" / "record.json").exists()


def test_every_notebook_links_to_all_its_published_copies_and_no_link_is_dead():
    for notebook in NOTEBOOKS.glob("*.ipynb"):
        published = {path.resolve() for path in ROOT.glob(f"reports/*/notebooks/{notebook.name}")}
        assert published and published <= set(links(notebook)), notebook.name
    for notebook in [ROOT / "start.ipynb", *NOTEBOOKS.glob("*.ipynb"), *ROOT.glob("reports/*/notebooks/*.ipynb")]:
        assert [link for link in links(notebook) if not link.exists()] == []


def test_copies_to_edit_have_no_links_to_what_they_lack(tmp_path):
    assert [link for notebook in lay_out(tmp_path).iterdir() for link in links(notebook)] == []


@pytest.mark.parametrize("has_report", [False, True])
def test_the_code_that_notebook_12_quotes_runs_from_its_folder(has_report, dataset, folder, tmp_path, monkeypatch):
    prose = " ".join(cell.source for cell in nbformat.read(next(NOTEBOOKS.glob("12_*")), as_version=4).cells)
    (code,) = re.findall(r"```python\n(.*?)```", prose, re.S)
    monkeypatch.chdir(lay_out(tmp_path))
    study = Study(load_settings("demo"), dataset)
    if has_report:
        study.settings.out_folder.mkdir(parents=True)
        (study.settings.out_folder / "report.pdf").touch()
    shutil.copytree(ROOT / "tests" / "format-1", study.record.folder)
    (photos := tmp_path / "data" / "new-photos").mkdir(parents=True)
    shutil.copy(next(folder.glob("train/*.jpg")), photos)
    exec(code, namespace := {"ttt": ttt, "study": study})
    assert namespace["table"]["status"].tolist() == ["ok"]


@pytest.mark.parametrize(
    ("profile", "parameters", "named"),
    [
        ("own", {}, "with `data`"),
        ("own", {"data": "photos"}, 'overrides = {"labels": "FILE"}'),
        ("own", {"data": "photos", "labels": "odd.csv"}, 'overrides = {"columns.path": "NAME"}'),
        ("domains", {"data": "photos"}, 'overrides = {"domains.target": "NAME"}'),
        ("iwildcam", {"data": "photos"}, "`data`"),
    ],
)
def test_errors_in_a_notebook_name_parameters(profile, parameters, named, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    shutil.copy(next(folder.glob("train/*.jpg")), "photos")
    Path("odd.csv").write_text("one,two\n1,2\n")
    with pytest.raises(StudyError) as raised:
        Study(load_settings(profile, parameters | {"out": "run"}))
    (shown,) = raised.value._render_traceback_()
    assert named in shown and not re.search(r" (--\w|-p )", shown)
