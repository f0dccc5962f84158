"""Notebook 05 on local workers, and on a Ray cluster on loopback."""

import os
import secrets
import subprocess
import sys

import pandas as pd
import pytest

# Ray's API server asks cloud metadata hosts where it runs, so this cluster has none.
CLUSTER = """
import sys, ray
from unittest.mock import patch
with patch("ray._private.node.Node.start_api_server"):
    print(ray.init("local", logging_level="ERROR").address_info["gcs_address"], flush=True)
sys.stdin.read()
"""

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
        if "ipykernel" not in sys.modules and state.answers and not mark.exists():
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


@pytest.fixture(scope="module")
def run(folder, offline):
    def study(home, *words):
        (home / "fragile.py").write_text(FRAGILE)
        (home / "profile.yaml").write_text(PROFILE)
        command = [sys.executable, "-m", "ttt_utils", "run", "05", "--profile", "profile.yaml", "--data", folder]
        with offline():
            one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
            return subprocess.run(
                [*command, "--out", "out", *words], cwd=home, env=one_thread, capture_output=True, text=True
            )

    return study


@pytest.fixture(scope="module")
def serial(run, tmp_path_factory):
    home = tmp_path_factory.mktemp("serial")
    assert run(home).returncode == 0 and not (home / "killed").exists()
    return home / "out"


@pytest.fixture(params=["local", "ray"])
def address(request, monkeypatch, offline):
    if request.param == "local":
        yield "local"
        return
    pytest.importorskip("ray")
    closed = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token"}
    for name, value in (closed | {"RAY_AUTH_TOKEN": secrets.token_hex()}).items():
        monkeypatch.setenv(name, value)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with offline(), subprocess.Popen([sys.executable, "-c", CLUSTER], **pipes) as cluster:
        yield cluster.stdout.readline().strip()


def test_a_cluster_gives_the_serial_predictions_though_a_worker_is_killed(run, serial, address, tmp_path):
    done = run(tmp_path, "--ray", address)
    assert done.returncode == 0 and (tmp_path / "killed").exists(), done.stderr
    results = pd.read_csv(serial / "results.csv")
    assert len(results) == 8 and results.equals(pd.read_csv(tmp_path / "out" / "results.csv"))
    for table in results["predictions"]:
        assert pd.read_parquet(serial / table).equals(pd.read_parquet(tmp_path / "out" / table))


def test_a_workers_error_arrives_as_one_line(run, address, tmp_path):
    done = run(tmp_path, "--ray", address, "-p", "training", "{optimiser: sgd, lr: 1e30}")
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1 and "turned NaN" in done.stderr
