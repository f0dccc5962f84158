"""Notebooks that run at the same time: their order, their failures and Ctrl-C."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import nbformat
import psutil
import pytest

from ttt_utils.study.runs import read_records

pytestmark = pytest.mark.skipif(os.cpu_count() < 2, reason="one core runs one notebook at a time")

START = """
import os, sys, time, torch
from pathlib import Path
from ttt_utils.study.session import Study
from ttt_utils.study.settings import load_settings

def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.05)

def finish(name):
    Study(load_settings(profile, {"out": out})).finish(f"Threads: {torch.get_num_threads()}.")
    print(f"{name} speaks", file=sys.stderr, flush=True)
    Path(name).touch()
"""
PROFILE = """
extends: demo
notebooks: [first.ipynb, second.ipynb]
state_cost: false
simulation: {train_cameras: 2, val_cameras: 1, test_cameras: 1, photos_per_camera: 20}
"""
ENDLESS = "Path('pid').write_text(str(os.getpid())); Path('second').touch(); wait_for('nothing')"


@contextmanager
def running(home, **cells):
    (home / "two.yaml").write_text(PROFILE)
    for name, cell in cells.items():
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in ("", START, cell)])
        notebook.cells[0].metadata.tags = ["parameters"]
        nbformat.write(notebook, home / f"{name}.ipynb")
    words = [sys.executable, "-m", "ttt_utils", "run", "--profile", "two.yaml", "--out", "out"]
    environment = os.environ | {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on "ignore"
    command = subprocess.Popen(
        words, cwd=home, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    signal.signal(signal.SIGINT, before)
    try:
        yield command
    finally:
        command.kill()


def left_in(out):
    return {path.relative_to(out).as_posix() for path in out.rglob("*") if "cache" not in path.relative_to(out).parts}


def test_they_share_the_threads_and_report_in_order_though_the_second_ends_first(tmp_path):
    with running(tmp_path, first="wait_for('second'); finish('first')", second="finish('second')") as command:
        lines = command.communicate(timeout=600)[0].splitlines()
    assert command.returncode == 0, lines
    expected = [[name, word] for name in ("first", "second") for word in ("...", "speaks", "took")]
    assert [line.split()[:2] for line in lines[:-1]] == expected
    assert [record["finding"].split()[-1] for record in read_records(tmp_path / "out")] == ["1.", "1."]


def test_a_failure_stops_the_later_notebooks(tmp_path):
    with running(tmp_path, first="wait_for('second'); 1 / 0", second=ENDLESS) as command:
        _, line = command.communicate(timeout=600)[0].splitlines()
    assert command.returncode == 1 and "first failed: ZeroDivisionError" in line
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
    assert left_in(tmp_path / "out") == {"unfinished", "unfinished/first.ipynb"}


@pytest.mark.skipif(sys.platform == "win32", reason="SIGINT cannot be sent there")
def test_ctrl_c_stops_them_all(tmp_path):
    first = "wait_for('second'); print('both run', file=sys.stderr, flush=True); wait_for('nothing')"
    with running(tmp_path, first=first, second=ENDLESS) as command:
        assert [command.stdout.readline() for _ in range(2)] == ["first ...\n", "both run\n"]
        kernels = psutil.Process(command.pid).children(recursive=True)
        command.send_signal(signal.SIGINT)
        (line,) = command.communicate(timeout=600)[0].strip().splitlines()
    assert command.returncode == 130 and line.startswith("Stopped.")
    _, left = psutil.wait_procs(kernels, timeout=2)
    assert len(kernels) >= 2 and all(kernel.status() == psutil.STATUS_ZOMBIE for kernel in left)
    assert left_in(tmp_path / "out") == {"unfinished", "unfinished/first.ipynb"}
