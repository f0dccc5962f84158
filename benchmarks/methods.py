"""Every method's milliseconds a photo, on a short and a long stream, beside what its count of passes predicts."""

import tempfile
import time

import pandas as pd

from ttt_utils.evaluation.adaptation import prepare
from ttt_utils.evaluation.evaluate import evaluate
from ttt_utils.methods import METHODS
from ttt_utils.study.bench import Bench
from ttt_utils.study.profile import load_settings

SETTINGS = {
    "backbone": "resnet18_slim",
    "height": 72,
    "width": 96,
    "epochs": 1,
    "simulation": {"train_cameras": 6, "val_cameras": 2, "test_cameras": 12},
}
COUNTS = (40, 400)


def main(scratch: str) -> None:
    bench, rows = Bench(load_settings("demo", SETTINGS | {"out": scratch})), []
    for name in METHODS:
        method = bench.settings.method(name)
        model, row = bench.model(method.needs), {"method": name, "passes": method.cost()}
        prepare(bench.dataset, model, method)
        for count in COUNTS:
            data, started = bench.dataset.keeping(bench.dataset.split("test").head(count)), time.perf_counter()
            evaluate(data, model, method)
            row[f"ms of {count}"] = 1e3 * (time.perf_counter() - started) / count
        rows.append(row)
    print(pd.DataFrame(rows).round(2).to_string(index=False))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
