"""The contract that every method keeps, and that each gradient method does what it says."""

import copy
import io
from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest
import timm
import torch

import ttt_utils as ttt
from ttt_utils.data.controls import load_cifar
from ttt_utils.data.shifts import corrupted
from ttt_utils.device import seeded
from ttt_utils.errors import StudyError
from ttt_utils.evaluation.evaluate import evaluate
from ttt_utils.evaluation.protocols import PER_CAMERA, POOLED, Protocol
from ttt_utils.evaluation.streams import prepare
from ttt_utils.methods import METHODS, Source, State
from ttt_utils.models.inference import SharedPass
from ttt_utils.models.model import Architecture
from ttt_utils.models.training import Recipe, train

QUICK = {
    "epochs": 4,
    "batch_size": 8,
    "queue": 16,
    "copies": 4,
    "steps": 2,
    "fisher_photos": 32,
    "lr": 1e-3,
    "views": 2,
}


def quick(name):
    kind = METHODS[name]
    numbers = {field.name: field.default for field in fields(kind) if not isinstance(field.default, str)}
    return kind(**{name: min(default, QUICK[name]) for name, default in numbers.items() if name in QUICK})


def fresh_state(data, model, method):
    prepared = prepare(data.cache, model, method, data.source())
    return State(model.load(), prepared, SharedPass(model, data.photos(data.split("test"))))


@pytest.fixture
def small(dataset):
    """Two test cameras, and a third that has one photo."""
    cameras = [rows for _, rows in dataset.split("test").groupby("camera")]
    return dataset.keeping(pd.concat([cameras[0].head(17), cameras[1].head(9), cameras[2].head(1)]))


@pytest.mark.parametrize("name", METHODS)
def test_contract(name, small, models, tmp_path):
    method = quick(name)
    model, answer = models[method.needs], ["prediction", "confidence"]
    stored = model.path.read_bytes()

    def run(data, cache, protocol=PER_CAMERA, **options):
        return evaluate(replace(data, cache=tmp_path / cache), model, method, protocol, **options)

    first = run(small, "first")
    assert not first.diverged, "a camera with one photo is a batch of one"
    assert first.predictions["path"].tolist() == small.catalog["path"].tolist()

    shuffled = small.catalog.assign(label=np.random.default_rng(0).permutation(small.catalog["label"]))
    assert run(replace(small, catalog=shuffled), "blind").predictions[answer].equals(first.predictions[answer])
    assert run(small, "watched", watch=1).predictions[answer].equals(first.predictions[answer])
    torch.manual_seed(123)
    assert run(small, "again").predictions.equals(first.predictions)
    assert model.path.read_bytes() == stored

    # Nothing leaks from one stream's model into the next.
    if not method.episodic:
        second = small.keeping(small.catalog.iloc[17:26])
        alone = run(second, "alone").predictions
        assert alone["prediction"].equals(first.predictions.loc[alone.index, "prediction"])
        np.testing.assert_allclose(alone["confidence"], first.predictions.loc[alone.index, "confidence"], atol=0.02)
    assert not run(small, "unadapted", Protocol("none", by_camera=False, share=0)).diverged


@pytest.mark.parametrize("name", METHODS)
def test_predict_follows_its_input_and_changes_nothing(name, small, models):
    method = quick(name)
    state, photos = fresh_state(small, models[method.needs], method), small.photos(small.catalog)
    with seeded(0):
        list(method.adapt(state, photos))
    weights, order = copy.deepcopy(state.model.state_dict()), np.arange(len(photos))[::-1].copy()
    with torch.no_grad():
        forwards, backwards, none = (method.predict(state, some) for some in (photos, photos[order], photos[:0]))
    torch.testing.assert_close(backwards, forwards[order], atol=0.02, rtol=0)
    torch.testing.assert_close(forwards.sum(1), torch.ones(len(photos)))
    assert none.shape == (0, len(small.classes))
    torch.testing.assert_close(state.model.state_dict(), weights, atol=0, rtol=0)
    torch.save(state, io.BytesIO())


@pytest.mark.parametrize("name", ["eata", "sar"])
def test_no_step_is_taken_when_no_photo_is_reliable(name, small, models):
    method = quick(name)
    state = fresh_state(small, models["simclr"], method)
    torch.nn.init.zeros_(state.model.classifier.weight)
    weights = copy.deepcopy(state.model.state_dict())
    assert all(log == {"kept": 0} for log in method.adapt(state, small.photos(small.catalog)))
    torch.testing.assert_close(state.model.state_dict(), weights, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("name", "moves"),
    [("tent", "bn"), ("eata", "bn"), ("shot", "encoder"), ("tttpp", "encoder"), ("ttt-online", ""), ("ttt", None)],
)
def test_only_the_papers_parameters_move(name, moves, small, models):
    method = quick(name)
    state = fresh_state(small, models[method.needs], method)
    before = copy.deepcopy(dict(state.model.named_parameters()))
    with seeded(0):
        list(method.adapt(state, small.photos(small.catalog)))
    moved = {key for key, value in state.model.named_parameters() if not torch.equal(value, before[key])}
    assert bool(moved) == (moves is not None)
    assert not any(key.startswith("classifier") for key in moved)
    if moves:
        assert all(key.startswith("encoder") and (moves != "bn" or before[key].ndim == 1) for key in moved)
    else:
        assert not any(key.startswith("encoder.layer4") for key in moved)


def test_tent_at_learning_rate_zero_is_batch_statistics(dataset, models):
    tent, bn = (evaluate(dataset, models["simclr"], method) for method in (METHODS["tent"](lr=0), METHODS["bn"]()))
    assert tent.predictions.equals(bn.predictions)


def test_tttpp_helps_when_only_the_appearance_shifts(dataset, models):
    # The training cameras' own photos under a sensor fault.
    method = METHODS["tttpp"](lr=3e-4, epochs=8, batch_size=64, queue=128)
    assert_learning_helps(corrupted(dataset, "train", "grain", 4), models["simclr"], method, "train")


@pytest.fixture(scope="module")
def glyphs(tmp_path_factory):
    """Shapes whose class and rotation show in the same pixels. In a camera's scene, the horizon gives rotation away."""
    folder, rng = tmp_path_factory.mktemp("glyphs"), np.random.default_rng(0)
    shapes = np.pad(rng.integers(2, size=(6, 4, 4, 1)).repeat(5, 1).repeat(5, 2), ((0, 0), (6, 6), (6, 6), (0, 0)))
    for part, count in (("train", 900), ("test", 4000)):
        labels = rng.integers(6, size=count)
        moved = np.stack([np.roll(shapes[label], rng.integers(-4, 5, 2), (0, 1)) for label in labels])
        images = 90 + 60 * moved + rng.normal(0, 3, (count, 32, 32, 3))
        np.savez(folder / f"{part}.npz", images=images.astype(np.uint8), labels=labels, classes=list("abcdef"))
    return load_cifar(folder, folder)


@pytest.mark.parametrize("name", ["ttt", "ttt-online"])
def test_rotation_steps_help_when_the_two_tasks_share_features(name, glyphs):
    model = train(glyphs, Architecture("resnet10_slim", norm="group"), Recipe("rotation", 10, lr=3e-3, keep="last"), 0)
    # One photo teaches little, so standard TTT's few points need many photos to stand out from chance.
    settings, photos = ({"lr": 3e-3, "steps": 5}, 600) if name == "ttt" else ({"lr": 1e-3}, 300)
    noisy = corrupted(glyphs, "test", "grain", 5)
    assert_learning_helps(noisy.keeping(noisy.catalog.head(photos)), model, METHODS[name](copies=8, **settings), "test")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("tent", {"lr": 1e-2}),
        ("eata", {"lr": 2e-2, "redundancy": 1.0, "fisher_weight": 1.0}),
        ("sar", {"lr": 2e-2, "reset_below": 0.0}),
        ("shot", {"epochs": 5}),
        ("shot-partial", {"epochs": 5}),
    ],
)
def test_entropy_steps_help_on_a_long_balanced_stream(name, settings, glyphs):
    model = train(glyphs, Architecture("resnet10_slim"), Recipe("simclr", 4, lr=3e-3, keep="last"), 0)
    assert_learning_helps(corrupted(glyphs, "test", "grain", 5), model, METHODS[name](**settings), "test")


def assert_learning_helps(data, model, method, split):
    """The method lowers its own loss, and beats both no adaptation and itself at learning rate 0."""
    source, still, adapted = (
        evaluate(data, model, candidate, POOLED, split) for candidate in (Source(), replace(method, lr=0.0), method)
    )
    later = slice(len(adapted.trace) // 2, None)
    print(method.name, [run.scores["accuracy"] for run in (source, still, adapted)])
    assert adapted.trace["loss"][later].mean() < still.trace["loss"][later].mean()
    assert adapted.scores["accuracy"] > max(source.scores["accuracy"], still.scores["accuracy"])


def test_a_step_that_forgets_its_losses_is_told_so(dataset, models):
    class Forgetful(METHODS["bn"]):
        def step(self, state, batch):
            return self.answer(state, batch)

    with pytest.raises(StudyError, match="`step` must return"):
        next(Forgetful().adapt(State(models["simclr"].load()), dataset.labelled("test").photos[:2]))


@pytest.mark.parametrize(("backbone", "layers"), [("resnet18", 15), ("vit_tiny_patch16_224", 18), ("densenet121", 90)])
def test_sar_leaves_the_top_of_a_network_alone(backbone, layers):
    model = ttt.wrap(timm.create_model(backbone, num_classes=3), mean=0.0, std=1.0)
    assert len(ttt.Sar().parameters(model)) == 2 * layers


def test_eata_adapts_a_norm_over_several_axes():
    module = torch.nn.Sequential(torch.nn.LayerNorm((3, 4, 4)), torch.nn.Flatten(), torch.nn.Linear(48, 3))
    images = torch.rand(8, 3, 4, 4)
    answers = ttt.adapt(module, images, ttt.Eata(), source=[(images, torch.zeros(8, dtype=torch.long))])
    torch.testing.assert_close(answers, module(images).softmax(1), atol=0.02, rtol=0)
