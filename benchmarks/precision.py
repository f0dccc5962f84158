"""How often bfloat16 gives float32's answer: python benchmarks/precision.py PROFILE MODELS_FOLDER [METHOD...]

Every checkpoint in the folder labels all the profile's photos outside `train`, in both precisions.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import pandas as pd

from ttt_utils import device
from ttt_utils.evaluation.evaluate import evaluate
from ttt_utils.evaluation.protocols import PER_CAMERA
from ttt_utils.models.checkpoint import Checkpoint
from ttt_utils.study.bench import open_dataset
from ttt_utils.study.profile import load_settings


def main(profile: str, folder: Path, methods: list[str], scratch: str) -> None:
    settings, rows = load_settings(profile, {"out": scratch}), []
    data, models = open_dataset(settings), json.loads((folder / "manifest.json").read_bytes())["models"]
    data = data.keeping(data.catalog.query("split != 'train'").assign(split="test"))
    for checkpoint in (Checkpoint(folder / name) for name, entry in models.items() if "recipe" in entry):
        for method in map(settings.method, methods):
            if (checkpoint.task == "pretrained") != (method.needs == "pretrained"):
                continue
            answers = []
            for precision in ("auto", "float32"):
                os.environ["TTT_PRECISION"] = precision
                device.precision.cache_clear()
                answers.append(evaluate(data, checkpoint, method, PER_CAMERA).predictions["prediction"])
            same = int((answers[0] == answers[1]).sum())
            rows.append(
                {
                    "model": f"{checkpoint.name} {checkpoint.seed}",
                    "method": method.name,
                    "photos": len(answers[0]),
                    "same": same,
                }
            )
    table = pd.DataFrame(rows)
    print(
        table.to_string(index=False),
        table.groupby("method")[["photos", "same"]].sum().eval("share = same / photos"),
        sep="\n",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:] or ["source"], scratch)
