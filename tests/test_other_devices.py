"""Apple's GPU, CUDA and Ray, as far as they can be tested without them."""

import os
import sys
from dataclasses import fields, replace
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
import torchvision
from pretend import Refused, forget_device, pretend_mps

import ttt_utils as ttt
from ttt_utils import cluster
from ttt_utils.device import device
from ttt_utils.errors import StudyError
from ttt_utils.methods import METHODS
from ttt_utils.methods.ttt import WARM_UP_CALLS, Replayed
from ttt_utils.models.training import Recipe, probed, train
from ttt_utils.video.adaptation import Adaptation
from ttt_utils.video.clips import load_videos
from ttt_utils.video.simulator import simulate_clips
from ttt_utils.video.tracking import score
from ttt_utils.video.training import TrackerRecipe, train_tracker
from ttt_utils.video.weights import TRACKERS

QUICK = {"epochs": 4, "batch_size": 8, "queue": 16, "copies": 2, "steps": 1, "fisher_photos": 16, "views": 2}


@pytest.fixture
def small(dataset, tmp_path):
    rows = dataset.catalog.groupby(["split", "label"]).head(3)
    return replace(dataset.keeping(rows), cache=tmp_path)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda there: there + torch.ones(3), "mixes"),
        (lambda there: torch.ones(3)[there.long()], "mixes"),
        (lambda there: torch.nn.Linear(3, 1)(there), "mixes"),
        (lambda there: there.double(), "float64"),
        (lambda there: there.numpy(), "NumPy"),
        (lambda there: torch.batch_norm_update_stats(there[:, None], None, None, 0), "no MPS kernel"),
    ],
)
def test_the_pretend_device_refuses_what_a_real_one_does(fault, message):
    with pretend_mps(), pytest.raises(Refused, match=message):
        fault(torch.ones(3).to(device()))


@pytest.mark.parametrize("name", METHODS)
def test_each_method_runs_on_mps(name, small, models):
    numbers = {field.name: field.default for field in fields(METHODS[name]) if isinstance(field.default, int)}
    method = METHODS[name](**{key: min(numbers[key], QUICK[key]) for key in numbers.keys() & QUICK.keys()})
    with pretend_mps() as kernels:
        assert not ttt.evaluate(small, models[method.needs], method, ttt.POOLED, watch=2).diverged
    assert kernels.seen > 20


@pytest.mark.parametrize("optimiser", ["adamw", "sgd"])
@pytest.mark.parametrize("task", ["supervised", "simclr", "supcon", "rotation"])
def test_each_training_task_runs_on_mps(task, optimiser, small, models):
    views = "simclr-blur" if optimiser == "sgd" else "gentle"
    with pretend_mps():
        trained = train(small, models["supervised"], Recipe(task, 1, optimiser=optimiser, views=views, balance=True))
        assert trained.load().classifier.weight.is_mps


def test_a_probe_and_a_users_module_run_on_mps(small, models):
    with pretend_mps():
        assert probed(small, models["pretrained"]).task == "probe"
        module, images = torchvision.models.resnet18(num_classes=3), torch.rand(6, 3, 32, 32)
        assert ttt.adapt(module, images, ttt.Tent(), mean=0.5, std=0.25).shape == (6, 3)
        assert ttt.wrap(module, size=(32, 32), mean=0.5, std=0.25).classifier.weight.is_mps


@pytest.mark.parametrize("kind", TRACKERS)
def test_each_tracker_trains_adapts_and_tracks_on_mps(kind, tmp_path):
    videos = load_videos(simulate_clips(tmp_path), "val", tmp_path)[:1]
    frames = [video.frames for video in videos]
    with pretend_mps():
        tracker = train_tracker(kind, TrackerRecipe((8, 8), pretrained=False, steps=1), frames, frames)
        assert score(videos[0], tracker, Adaptation(0.5, "all", 1e-3, steps=1))["j"].between(0, 1).all()


@pytest.fixture
def undecided(monkeypatch):
    monkeypatch.delenv("TTT_DEVICE", raising=False)
    forget_device()
    yield
    forget_device()


def test_a_card_without_kernels_is_not_chosen(undecided, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", MagicMock(side_effect=RuntimeError("CUDA error: no kernel image\nSearch for")))
    assert device().type == "cpu"
    (line,) = capsys.readouterr().err.splitlines()
    assert "no kernel image" in line and "Using the CPU" in line


@pytest.mark.parametrize("name", ["gpu", "cuda:99", ""])
def test_a_device_that_is_not_there_is_refused(name, undecided, monkeypatch):
    monkeypatch.setenv("TTT_DEVICE", name)
    with pytest.raises(StudyError, match="Set TTT_DEVICE to cpu"):
        device()


def test_a_graph_is_recorded_on_the_chosen_card(monkeypatch):
    card, pretended = torch.device("cuda:1"), MagicMock()
    monkeypatch.setattr("ttt_utils.methods.ttt.device", lambda: card)
    monkeypatch.setattr("ttt_utils.methods.ttt.torch", pretended)
    replayed = Replayed(MagicMock())
    for _ in range(WARM_UP_CALLS + 1):
        replayed(MagicMock())
    pretended.cuda.device.assert_called_once_with(card)
    pretended.cuda.Stream.assert_called_once_with(card)
    assert pretended.cuda.graph.call_args.kwargs == {"stream": pretended.cuda.Stream.return_value}


@pytest.fixture
def ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", pretended := MagicMock())
    return pretended


def test_a_ray_task_asks_for_its_own_card_and_carries_the_precision(ray, monkeypatch):
    monkeypatch.setattr(os, "environ", {"TTT_RAY": "auto", "TTT_DEVICE": "cuda:1", "TTT_PRECISION": "float32"})
    monkeypatch.setattr(cluster, "device", lambda: SimpleNamespace(type="cuda"))
    monkeypatch.setattr(cluster, "hardware", lambda: "a card")
    cluster.run(print)
    ray.remote.assert_called_once_with(num_cpus=1, num_gpus=1)
    assert {"TTT_DEVICE": "cuda", "TTT_PRECISION": "float32"} in ray.remote()().remote.call_args.args


def test_a_ray_client_address_is_refused_before_connecting(ray, monkeypatch):
    monkeypatch.setenv("TTT_RAY", "ray://127.0.0.1:10001")
    with pytest.raises(StudyError, match="--ray auto"):
        cluster.slots()
    assert not ray.mock_calls
