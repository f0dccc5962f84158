import re
import subprocess
import sys
from pathlib import Path

from pypdf import PdfReader

REPORTS = Path(__file__).parents[1] / "reports"


def words(pdf):
    return " ".join(page.extract_text() for page in PdfReader(pdf).pages)


def test_the_committed_paper_follows_from_the_committed_results(tmp_path, offline):
    with offline():
        subprocess.run([sys.executable, REPORTS / "paper" / "build.py", tmp_path], check=True)
    built, committed = (words(folder / "study.pdf") for folder in (tmp_path, REPORTS))
    # Counted, since another release of a library may lay the same text out otherwise.
    assert sorted(filter(str.isdigit, built)) == sorted(filter(str.isdigit, committed)), "Run: make paper"
    assert "same size" in built and not re.search(r"\b(nan|diverged)\b", built)
