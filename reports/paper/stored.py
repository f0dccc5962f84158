"""The committed runs, read back as the evaluations that made them."""

from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from ttt_utils.display.tables import published
from ttt_utils.evaluation.evaluate import Evaluation
from ttt_utils.study.runs import read_records

HERE = Path(__file__).parent
QUOTED = published()


class Chapter:
    """One notebook of one run."""

    def __init__(self, run: str, number: str) -> None:
        self.folder = HERE.parent / run
        (self.record,) = (record for record in read_records(self.folder) if record["notebook"].startswith(number))
        self.notes, self.settings = self.record["notes"], self.record["run"]["settings"]

    def runs(self, method: str, variant: str = "", **others: Any) -> list[Evaluation]:
        """By default on the test split: one for each seed, and for each protocol or shift that is left open."""
        wanted = {"method": method, "variant": variant, "split": "test"} | others
        rows = [row for row in self.record["results"] if wanted.items() <= row.items()]
        if not rows:
            raise LookupError(f"{self.record['notebook']} stored no {wanted}")
        names = ("model", "method", "protocol", "shift", "split", "seed", "labels_used")
        return [Evaluation(*map(row.get, names), _table(self.folder / row["predictions"])) for row in rows]

    def variant(self, name: str) -> list[Evaluation]:
        """Where the variant alone names a row."""
        (method,) = {row["method"] for row in self.record["results"] if row["variant"] == name}
        return self.runs(method, name)


_table = cache(pd.read_parquet)

DATA, STEM, JOINT, TTTPP, METHODS, FAILURE, AWARE, NIGHT_STREAM, NIGHT_VIEWS, OWN = (
    Chapter("cct-night", number) for number in ("01", "02", "03", "04", "05", "06", "07", "09", "10", "12")
)
CONTROL, STREAM = Chapter("cifar10", "08"), Chapter("cifar10", "09")
FLOWERS, VIDEO = Chapter("flowers102", "10"), Chapter("davis", "11")
NAMED = {"Caltech": Chapter("cct-night", "13"), "Missouri": Chapter("missouri", "13")}
# J&F by tracker, protocol, shift, method and video. DAVIS weighs a video by its number of objects.
TRACKED = (
    pd.DataFrame(VIDEO.record["tracking"])
    .set_index(["tracker", "protocol", "shift", "method", "video"])
    .mean(axis=1)
    .sort_index()
)
OBJECTS = pd.read_csv(HERE / "davis_objects.csv", index_col="video")["objects"]
