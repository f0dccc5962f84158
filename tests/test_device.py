"""What can be checked of the GPU path without one. On the meta device, reading a value back is an error, and so is
mixing in a tensor that was left on the CPU."""

import itertools
from dataclasses import replace

import pytest
import torch

from ttt_utils import device as choice
from ttt_utils.data.views import POLICIES
from ttt_utils.evaluation.protocols import POOLED
from ttt_utils.evaluation.streams import prepare, run_streams
from ttt_utils.methods import METHODS, shot
from ttt_utils.models.objectives import descend, training_losses


class Predicting(Exception):
    pass


@pytest.fixture
def to_meta(monkeypatch):
    def moved(model):
        monkeypatch.setenv("TTT_DEVICE", "meta")
        choice.device.cache_clear()
        monkeypatch.setattr(
            torch, "autocast", lambda *_, **__: torch.enable_grad() if torch.is_grad_enabled() else torch.no_grad()
        )
        plain = torch.optim.SGD
        monkeypatch.setattr(
            torch.optim, "SGD", lambda *given, **named: plain(*given, **named | {"fused": None, "foreach": None})
        )
        return model.to("meta")

    choice.precision()
    yield moved
    choice.device.cache_clear()


@pytest.mark.parametrize("task", ["supervised", "simclr", "supcon", "rotation"])
def test_a_training_step_reads_nothing_back(task, dataset, models, to_meta):
    model = to_meta(models["simclr" if task == "supcon" else task].load()).train()
    batch, optimiser = dataset.labelled("train")[:8], torch.optim.SGD(model.parameters())
    prior = choice.to_device(torch.zeros(len(dataset.classes)))
    loss = training_losses(task, model, batch.photos.load(), batch.targets(), POLICIES["simclr-blur"], prior)["loss"]
    descend(optimiser, loss)
    assert loss.is_meta and model.classifier.weight.grad.is_meta


@pytest.mark.parametrize("name", ["bn", "tent", "roid", "shot", "tttpp", "ttt", "ttt-online"])
def test_an_adaptation_step_reads_nothing_back(name, dataset, models, to_meta, monkeypatch):
    changes = {"tttpp": {"refresh_epochs": 0, "batch_size": 16, "queue": 32}, "ttt": {"steps": 2}}.get(name, {})
    method = METHODS[name](**changes)
    photos = replace(dataset.labelled("test").photos[:32], cache=None)
    prepared = prepare(dataset.cache, models[method.needs], method, dataset.source())
    model = to_meta(models[method.needs].load())
    # SHOT reads its pseudo-labels once an epoch.
    monkeypatch.setattr(shot, "infer", lambda model, some: (torch.rand(len(some), 4), torch.rand(len(some), 7)))
    adapt = type(method).adapt
    monkeypatch.setattr(type(method), "adapt", lambda *given: itertools.islice(adapt(*given), 4))

    # The stream loop may read back once the steps are over, which is when it predicts.
    def stop(self, state, photos):
        raise Predicting

    monkeypatch.setattr(type(method), "predict", stop)
    with pytest.raises(Predicting):
        run_streams(model, photos, method, prepared, POOLED, seed=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_overlapped_copies_arrive_whole():
    batches = [torch.full((64, 3, 224, 224), number, dtype=torch.uint8) for number in range(20)]
    assert torch.stack([choice.to_device(batch).float().mean() for batch in batches]).round().tolist() == [*range(20)]
