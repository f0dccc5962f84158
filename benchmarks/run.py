"""Ours against stock PyTorch, in alternating rounds with each side in its own process."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import torch
from setting import lay_out, peak_feeding, peak_gflops
from torch.utils.flop_counter import FlopCounterMode
from work import MORE, ON_GPU, PHOTOS, SHOT

from ttt_utils.data import iwildcam
from ttt_utils.device import hardware, tune_process
from ttt_utils.models.model import build_encoder
from ttt_utils.study.settings import Settings, load_settings

HERE = Path(__file__).parent
FORWARD_GFLOP = 8.2
# In forward passes of one photo. Backward takes one for the activations and one for the weights.
PASSES = {"inference": 1, "training": 3, "tent": 2, "shot": 4 * SHOT["epochs"] + 1, "tttpp": 3 * (2 + 3) + 1}
PASSES |= {"adapt-tent": 2, "adapt-eata": 2}  # EATA needs fewer where it keeps no photo of a batch
TASKS = [*PASSES, "feeding", "comparison"]


def measure(script: str, *arguments: object) -> dict[str, float]:
    return json.loads(subprocess.check_output([sys.executable, HERE / script, *map(str, arguments)]))


def both_sides(task: str, home: Path, workers: int) -> dict[str, dict[str, float]]:
    if task.startswith("adapt"):
        return {side: measure("own_module.py", task, home, side) for side in ("ours", "peer")}
    return {"ours": measure("ours.py", task, home), "peer": measure("stock.py", task, home, workers)}


def best_workers(task: str, home: Path) -> int:
    cores = os.cpu_count() or 1
    if ON_GPU:
        return cores  # which have nothing else to do
    if task == "inference":
        return 0  # its loaders are too short to get any
    return min({0, cores // 2, cores}, key=lambda workers: measure("stock.py", task, home, workers)["seconds"])


def forward_gflop(settings: Settings) -> float:
    size = settings.height, settings.width
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        build_encoder(settings.architecture(), size).eval()(torch.empty(1, 3, *size))
    return counter.get_total_flops() / 1e9


def comparison_passes(settings: Settings, catalog: pd.DataFrame) -> float:
    """All of notebook 05, in forward passes of one photo."""
    photos = catalog["split"].value_counts()
    shot = settings.method("shot")
    tttpp = settings.method("tttpp")
    learning_epochs = tttpp.epochs - tttpp.refresh_epochs
    per_photo = {
        "source": 1,
        "bn": 1,
        "tent": 2.4,
        "shot": 4 * shot.epochs + 1,
        "tttpp": 3 * (tttpp.refresh_epochs + 3 * learning_epochs) + 1,
    }
    passes = 0.0
    for task, views in (("supervised", 1), ("simclr", 2)):
        passes += settings.recipe(task).epochs * (3 * views * photos["train"] + photos["val"])
    for name in settings.methods:
        candidates = math.prod(map(len, settings.grid(name).values()))
        passes += per_photo[name] * (candidates * photos["val"] + photos["test"])
    return passes


def main(options: argparse.Namespace, home: Path) -> None:
    tune_process()  # our cache and the limits are timed in this process
    deadline, caching = time.monotonic() + 60 * options.minutes, lay_out(home)
    catalog, settings, peak = (
        iwildcam.read(home / "data")[1],
        load_settings(str(home / "comparison.yaml")),
        peak_gflops(),
    )
    photos = {task: count * MORE for task, count in PHOTOS.items()} | {"comparison": len(catalog)}
    limits = {task: peak / (FORWARD_GFLOP * passes) for task, passes in PASSES.items()} | {"feeding": peak_feeding()}
    limits["comparison"] = len(catalog) * peak / (forward_gflop(settings) * comparison_passes(settings, catalog))
    trials = {task: {"feeding": "feeding", "comparison": "epoch"}.get(task, "inference") for task in options.tasks}
    workers, runs = {trial: best_workers(trial, home) for trial in set(trials.values())}, []
    for number in range(options.rounds):
        started = time.monotonic()
        for task in (task for task in options.tasks if task != "comparison" or number < options.comparisons):
            sides = both_sides(task, home, workers[trials[task]])
            runs.append(
                {"task": task} | {f"{side}_{name}": value for side in sides for name, value in sides[side].items()}
            )
            print(runs[-1], flush=True)
        if 2 * time.monotonic() - started > deadline:
            break
    rounds = pd.DataFrame(runs).eval("ratio = peer_seconds / ours_seconds").groupby("task", sort=False)
    medians = rounds.median()
    ours, peer = (medians.index.map(photos) / medians[f"{side}_seconds"] for side in ("ours", "peer"))
    results = pd.DataFrame({"ours_per_s": ours, "peer_per_s": peer, "ratio": ours / peer}).assign(
        share_of_limit=ours / medians.index.map(limits),
        lowest_ratio=rounds["ratio"].min(),
        highest_ratio=rounds["ratio"].max(),
        rounds=rounds.size(),
        **medians[["ours_score", "peer_score", "ours_warm_up", "peer_warm_up"]],
        peer_workers=medians.index.map(trials).map(workers),
        caching_per_s=caching,
        peak_gflops=peak,
        hardware=hardware(),
    )
    results.round(2).to_csv(options.out)
    print(results.round(2).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--comparisons", type=int, default=1, help="rounds that include the long last task")
    parser.add_argument("--minutes", type=float, default=28, help="no further round starts that would end later")
    parser.add_argument("--out", type=Path, default=HERE / "results.csv")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
