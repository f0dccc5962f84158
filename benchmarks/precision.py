"""How often bfloat16 gives float32's answer: python benchmarks/precision.py PROFILE MODELS_FOLDER [METHOD...]

The folder's checkpoints label all the photos outside `train`, per camera, in both precisions. A method takes the
settings that the profile's published run chose.
"""

import os
import sys
import tempfile
from pathlib import Path

from ttt_utils import device
from ttt_utils.evaluation.evaluate import evaluate
from ttt_utils.evaluation.protocols import PER_CAMERA
from ttt_utils.files import read_json
from ttt_utils.methods import METHODS
from ttt_utils.models.checkpoint import Checkpoint
from ttt_utils.study.settings import load_settings
from ttt_utils.study.sources import open_dataset


def main(profile: str, folder: Path, names: list[str], scratch: str) -> None:
    device.tune_process()
    data = open_dataset(load_settings(profile, {"out": scratch}))
    data = data.keeping(data.catalog.query("split != 'train'").assign(split="test"))
    offers = read_json(Path(__file__).parents[1] / "reports" / profile / "models" / "manifest.json").get("offers", {})
    checkpoints = [file for file in map(Checkpoint, sorted(folder.glob("*.safetensors"))) if "spec" in file.details]
    for name in names:
        method = METHODS[name](**offers.get(name, {}).get("settings", {}))
        for checkpoint in checkpoints:
            if checkpoint.task != method.needs and (name != "source" or checkpoint.task == "pretrained"):
                continue
            answers = []
            for precision in ("auto", "float32"):
                os.environ["TTT_PRECISION"] = precision
                device.precision.cache_clear()
                answers.append(evaluate(data, checkpoint, method, PER_CAMERA).predictions["prediction"])
            same = answers[0] == answers[1]
            print(f"{name}, {checkpoint.name}: {same.sum():,} of {len(same):,} ({same.mean():.1%})", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:] or ["source"], scratch)
