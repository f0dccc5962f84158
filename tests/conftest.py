import ast
import itertools
import os
import warnings
from contextlib import chdir, contextmanager
from pathlib import Path
from subprocess import CompletedProcess
from types import ModuleType
from unittest.mock import patch

import nbformat
import numpy as np
import pytest
import torch
from hypothesis import settings

from ttt_utils.data.loading import load_dataset
from ttt_utils.data.simulator import Simulation, simulate
from ttt_utils.methods import METHODS
from ttt_utils.models.model import Architecture
from ttt_utils.models.training import Recipe, pretrained, train
from ttt_utils.study.cli import main
from ttt_utils.study.locations import NOTEBOOKS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# The appearance shifts and the species do not: the case that adaptation is designed for.
SIMULATION = Simulation(12, 2, 4, photos_per_camera=64, appearance_shift=0.7, label_shift=0)
SIZE = (48, 64)
LONGEST = ("test_study.py", "test_manual.py")


def pytest_collection_modifyitems(items):
    """Workers take whole files, in this order. A long one that came last would leave the others idle."""
    items.sort(key=lambda item: item.path.name not in LONGEST)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("simulated"), SIMULATION)


@pytest.fixture(scope="session")
def dataset(folder, tmp_path_factory):
    return load_dataset(folder, SIZE, tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def models(dataset):
    """By training task."""
    supervised = train(dataset, Architecture("resnet10_slim"), Recipe(epochs=10, lr=3e-3, views="shift"), 0)
    return {"supervised": supervised} | {
        "pretrained": pretrained(dataset, Architecture("resnet10_slim", standardise="photo"), 0),
        "simclr": train(dataset, supervised, Recipe("simclr", 6, lr=1e-3, views="gentle", keep="last"), 0),
        "rotation": train(dataset, supervised, Recipe("rotation", 3, views="shift", freeze_statistics=True), 0),
    }


@pytest.fixture(scope="session")
def real_data():
    if "TTT_TEST_DATA" not in os.environ:
        pytest.skip("TTT_TEST_DATA does not name a folder of real data")
    return Path(os.environ["TTT_TEST_DATA"])


@pytest.fixture(scope="session")
def generated_cifar(tmp_path_factory):
    """100 classes, each a colour."""
    folder, rng = tmp_path_factory.mktemp("cifar100"), np.random.default_rng(0)
    colours = rng.integers(30, 200, (100, 1, 1, 3))
    for part, count in (("train", 300), ("test", 60)):
        labels = rng.integers(100, size=count)
        images = (colours[labels] + rng.integers(50, size=(count, 32, 32, 3))).astype(np.uint8)
        np.savez(folder / f"{part}.npz", images=images, labels=labels, classes=[f"class {n}" for n in range(100)])
    return folder


@pytest.fixture(scope="session")
def imagecorruptions():
    return pytest.importorskip("imagecorruptions", reason="its OpenCV needs libGL", exc_type=ImportError)


@pytest.fixture(scope="session")
def definitions():
    """A notebook's imports, constants, functions and classes as a module, without its experiments.

    `given` stands in for the notebook's other variables, and those named in `also` are computed as it computes them.
    """

    def is_wanted(statement, also):
        if isinstance(statement, ast.Assign):
            names = [node.id for node in ast.walk(statement.targets[0]) if isinstance(node, ast.Name)]
            return any(name.isupper() or name in also for name in names)
        return isinstance(statement, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef)

    def load(number, also=(), **given):
        (path,) = NOTEBOOKS.glob(f"{number}_*.ipynb")
        notebook = ModuleType("__main__")
        vars(notebook).update(given)
        for cell in nbformat.read(path, as_version=4).cells:
            if cell.cell_type == "code":
                code = ast.parse(cell.source)
                code.body = [statement for statement in code.body if is_wanted(statement, also)]
                exec(compile(code, path.name, "exec"), vars(notebook))
        return notebook

    return load


@pytest.fixture
def stopped_at_save(monkeypatch):
    """A context in which the run is interrupted once it has saved its progress so many times."""

    @contextmanager
    def stopping(saves):
        save, counter = torch.save, itertools.count(1)

        def counted(content, file):
            if file.name.endswith("progress.pt") and next(counter) > saves:
                raise KeyboardInterrupt
            save(content, file)

        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(torch, "save", counted)
            yield

    return stopping


OFFLINE = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo") and "OFFLINE_LOG" in os.environ:
        address = arguments[1] if event == "socket.connect" else arguments
        if isinstance(address, tuple) and address[0] not in (None, "localhost", "127.0.0.1", "::1"):
            with open(os.environ["OFFLINE_LOG"], "a") as log:
                print(address, file=log)
            raise OSError("offline")

sys.addaudithook(refuse)
"""


@pytest.fixture(scope="session")
def offline(tmp_path_factory):
    """A context that stops this Python and its children from reaching another machine, and fails if one tried."""
    folder = tmp_path_factory.mktemp("offline")
    (folder / "sitecustomize.py").write_text(OFFLINE)
    exec(OFFLINE, {})

    @contextmanager
    def guarded():
        with pytest.MonkeyPatch.context() as patched:
            patched.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
            patched.setenv("OFFLINE_LOG", str(folder / "attempts.log"))
            yield
        assert [log.read_text() for log in folder.glob("*.log")] == []

    return guarded


@pytest.fixture
def ttt_study(offline, capsys):
    """The command, offline and in this process, so that neither it nor its kernels spend seconds on imports."""

    def command(*words, cwd="."):
        capsys.readouterr()
        with offline(), chdir(cwd), patch.dict(os.environ), patch.dict(METHODS):
            with warnings.catch_warnings(record=True) as warned:
                status = main(list(map(str, words)))
            printed = capsys.readouterr()
        stderr = printed.err + "".join(f"{warning.message}\n" for warning in warned)
        return CompletedProcess(words, status, printed.out, stderr)

    return command
