"""report.html, as it is built and as it is published."""

import re
import shutil
from pathlib import Path

import pytest
from lab import BROWSER, sync_playwright

from ttt_utils.study.report import _machines, build_report

REPORTS = Path(__file__).parents[1] / "reports"
PUBLISHED = sorted(REPORTS.glob("*/report.html"))
TOO_WIDE = """[document.documentElement, ...document.querySelectorAll(".table")]
    .filter(part => part.scrollWidth > part.clientWidth).map(part => part.innerText.slice(0, 60))"""


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    run = shutil.copytree(REPORTS / "missouri", tmp_path_factory.mktemp("report") / "run")
    return [build_report(run).with_suffix(".html"), *PUBLISHED]


def test_its_links_lead_somewhere_and_it_names_no_notebook_that_it_lacks(pages):
    for page in pages:
        html = " ".join(page.read_text(encoding="utf-8").split())
        targets = re.findall(r'<a href="([^"]*)"', html)
        sections = set(re.findall(r'<h[12] [^>]*\bid="([^"]*)"', html))
        assert (
            sections and sections <= {target[1:] for target in targets} and "Section\u00a01" in page.read_text("utf-8")
        )
        for target in targets:
            assert f'id="{target[1:]}"' in html if target.startswith("#") else (page.parent / target).exists(), target
        assert not re.search(r"[Nn]otebook \d", html), page


def test_each_section_is_credited_to_the_machine_that_ran_it():
    records = [{"run": {"hardware": name, "versions": {"torch": "2"}}} for name in ("one", "other", "one")]
    assert [line.partition(". Versions")[0] for line in _machines(records)] == [
        "Section 1, 3. Hardware: one",
        "Section 2. Hardware: other",
    ]


def test_its_formulas_are_drawn_and_keep_their_source_as_text(pages):
    html = pages[0].read_text(encoding="utf-8")
    formulas = re.findall(r"<img[^>]*InlineMath[^>]*>", html)
    assert "<math" not in html and any('alt="1 + m"' in formula for formula in formulas)
    assert all('src="data:image/svg+xml' in formula for formula in formulas)


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome")
def test_it_fits_a_phone_and_a_laptop(pages):
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=BROWSER).new_page()
        for page in pages:
            tab.goto(page.as_uri())
            for width in (390, 1280):
                tab.set_viewport_size({"width": width, "height": 800})
                assert tab.evaluate(TOO_WIDE) == [], (page, width)
