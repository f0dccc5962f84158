"""Notebook 05 on a Ray cluster on loopback."""

import subprocess
import sys

import pandas as pd
import pytest

pytest.importorskip("ray")

# Kills its own worker once, in the middle of a stream.
FRAGILE = """
import os, signal, sys
from dataclasses import dataclass
from pathlib import Path
from ttt_utils.methods import Tent

@dataclass(frozen=True)
class Fragile(Tent):
    name = "fragile"

    def step(self, state, batch):
        mark = Path(__file__).with_name("killed")
        if "ray" in sys.modules and state.answers and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(state, batch)
"""
PROFILE = """
extends: demo
seeds: 2
epochs: 2
methods: [source, lame, tttpp, fragile.py]
protocols: [per-camera]
tuning: {fragile: {batch_size: 16, lr: [1e-3, 1e-2]}, tttpp: {epochs: 4, lr: 1e-3}}
"""


@pytest.fixture
def run(folder, tmp_path, monkeypatch, offline):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    (tmp_path / "fragile.py").write_text(FRAGILE)
    (tmp_path / "profile.yaml").write_text(PROFILE)

    def study(*words):
        command = [sys.executable, "-m", "ttt_utils", "run", "05", "--profile", "profile.yaml", "--data", folder]
        with offline():
            return subprocess.run([*command, *words], cwd=tmp_path, capture_output=True, text=True)

    return study


def test_a_cluster_gives_the_serial_predictions_though_a_worker_is_killed(run, tmp_path):
    assert run("--out", "serial").returncode == 0 and not (tmp_path / "killed").exists()
    done = run("--out", "spread", "--ray", "local")
    assert done.returncode == 0 and (tmp_path / "killed").exists(), done.stderr
    serial, spread = (pd.read_csv(tmp_path / out / "results.csv") for out in ("serial", "spread"))
    assert len(serial) == 8 and serial.equals(spread)
    for table in serial["predictions"]:
        assert pd.read_parquet(tmp_path / "serial" / table).equals(pd.read_parquet(tmp_path / "spread" / table))


def test_a_workers_error_arrives_as_one_line(run):
    done = run("--out", "out", "--ray", "local", "-p", "training", "{optimiser: sgd, lr: 1e30}")
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1 and "turned NaN" in done.stderr
