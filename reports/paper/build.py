"""Build the paper and the README's figure from the committed results: python reports/paper/build.py [FOLDER]"""

import shutil
import sys
import tempfile
from pathlib import Path

import seaborn as sns
import typst
from claims import claims
from facts import facts
from figures import FIGURES, headline
from stored import HERE
from tables import TABLES

from ttt_utils.files import write_json


def build(out: Path) -> Path:
    sns.set_theme("paper", "whitegrid", rc={"figure.constrained_layout.use": True, "svg.hashsalt": ""})
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(HERE, scratch, dirs_exist_ok=True))
        for figure in FIGURES:
            figure().savefig(folder / f"{figure.__name__}.svg", bbox_inches="tight")
        tables = {table.__name__: table().astype(str).to_dict("split") for table in TABLES}
        write_json(folder / "results.json", {"facts": facts(), "tables": tables, "claims": claims()})
        typst.compile(folder / "paper.typ", out / "study.pdf", ignore_system_fonts=True)
    headline().savefig(out / "headline.png", dpi=130)
    return out / "study.pdf"


if __name__ == "__main__":
    print(build(Path(sys.argv[1]) if sys.argv[1:] else HERE.parent))
