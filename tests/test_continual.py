"""The teacher methods' parts, and the stream that never resets."""

import copy
import math
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from ttt_utils.data.corruptions import corrupted
from ttt_utils.errors import StudyError
from ttt_utils.evaluation import continual as protocol
from ttt_utils.evaluation.continual import continual
from ttt_utils.evaluation.evaluate import evaluate
from ttt_utils.evaluation.segments import cameras_in_turn, noisy, shifts_in_turn
from ttt_utils.methods import METHODS, Source, State
from ttt_utils.methods.cotta import Cotta, restore_some
from ttt_utils.methods.noise_robust import NoiseRobust, taylor_cross_entropy

ANSWER = ["prediction", "confidence"]


@given(st.integers(0, 1000), st.integers(2, 8))
def test_the_taylor_loss_rises_to_cross_entropy_with_its_order(seed, classes):
    logits, teacher = torch.randn(2, 5, classes, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    losses = torch.stack([taylor_cross_entropy(logits, teacher.softmax(1), order) for order in (1, 2, 8, 20_000)])
    assert (losses.diff(dim=0) > 0).all()
    torch.testing.assert_close(losses[-1], F.cross_entropy(logits, teacher.softmax(1), reduction="none"))


def test_the_noise_robust_loss_by_hand():
    student, teacher = (
        torch.tensor([[0.8, 0.2]]).log(),
        torch.tensor([[[0.9, 0.1]], [[0.9, 0.1]], [[0.25, 0.75]]]).log(),
    )
    q = 0.75  # the mean logit gap is (ln 9 + ln 9 - ln 3) / 3 = ln 3
    weight = math.exp(10 * (q * math.log(q) + (1 - q) * math.log(1 - q)) / math.log(2))
    taylor, unlike = q * (0.2 + 0.2**2 / 2) + (1 - q) * (0.8 + 0.8**2 / 2), 1 / (1 + math.exp(1 / 3))
    negative = -(unlike * math.log(0.2) + (1 - unlike) * math.log(0.8))
    assert NoiseRobust().loss(student, teacher) == pytest.approx(weight * (taylor + 0.01 * negative), rel=1e-4)
    bare = NoiseRobust(agreement="cross-entropy", sharpness=0, negative=0)
    assert bare.loss(student, teacher) == Cotta().loss(student, teacher)
    assert replace(bare, one_hot=True).loss(student, teacher) == pytest.approx(-math.log(0.8))


def test_the_released_loss_is_least_when_the_top_logit_leads_by_one():
    student, teacher = torch.tensor([[1.0, 0, 0]], requires_grad=True), torch.tensor([[[9.0, 0, 0]]])
    (at_one,) = torch.autograd.grad(NoiseRobust(released=True).loss(student, teacher), student)
    (beyond,) = torch.autograd.grad(NoiseRobust(released=True).loss(3 * student, teacher), student)
    assert at_one.abs().max() < 1e-8 < beyond[0, 0]


@pytest.mark.parametrize("chance", [0, 0.01, 0.5, 1])
def test_each_weight_is_restored_with_its_chance(chance):
    torch.manual_seed(0)
    student, source = (nn.Conv2d(100, 100, 3).to(memory_format=torch.channels_last) for _ in range(2))
    with torch.no_grad():
        restore_some(student, source, chance)
    assert (student.weight == source.weight).float().mean() == pytest.approx(chance, rel=0.1)


@pytest.mark.parametrize("kind", [Cotta, NoiseRobust])
@pytest.mark.parametrize(("confident", "passes"), [(0.0, 1), (1.0, 5)])
def test_views_are_computed_only_when_the_gate_uses_them(kind, confident, passes, dataset, models):
    method, state, calls = (
        kind(views=5, confident=confident, momentum=0.75, restore=0),
        State(models["simclr"].load()),
        [],
    )
    method.start(state)
    teacher, source = state.memory["teacher"], copy.deepcopy(state.model.classifier.weight)
    teacher.register_forward_hook(lambda *_: calls.append(1))
    _, log = method.step(state, dataset.photos(dataset.split("test").head(16)))
    assert len(calls) == passes and log["averaged"] == (passes > 1)
    assert not torch.equal(state.model.classifier.weight, source)
    torch.testing.assert_close(teacher.classifier.weight, 0.75 * source + 0.25 * state.model.classifier.weight)


def test_cameras_come_in_turn_and_in_time_order(dataset):
    segments = cameras_in_turn(dataset, "test", 0.03)
    assert sorted(path for segment in segments for path in segment.rows["path"]) == sorted(
        dataset.split("test")["path"]
    )
    for segment in segments:
        assert set(segment.photos.camera) == {segment.name} and segment.rows["time"].is_monotonic_increasing


def test_noise_has_its_variance(dataset):
    clean, rough = (data.photos(data.split("val")).load() for data in (dataset, noisy(dataset, "val", 0.003)))
    assert float((rough - clean)[(clean - 0.5).abs() < 0.3].var()) == pytest.approx(0.003, rel=0.03)


@pytest.fixture(scope="module")
def stream(dataset):
    shifts = {name: corrupted(dataset, "train", name, 3) for name in ("haze", "grain")}
    return shifts_in_turn(shifts, "train", 96, 0.003), shifts_in_turn({"clean": dataset}, "id_test", 32)[0]


@pytest.mark.parametrize("kind", [Cotta, NoiseRobust])
def test_the_teacher_methods_beat_no_adaptation(kind, dataset, models, stream):
    adapted, source = (
        continual(dataset, models["simclr"], method, *stream) for method in (kind(32, views=4), Source())
    )
    assert adapted.passes[0].scores["accuracy"] > source.passes[0].scores["accuracy"] + 0.1


def test_the_stream_never_resets_and_neither_labels_nor_the_probe_change_it(dataset, models, stream, tmp_path):
    (segments, probe), method = stream, METHODS["tent"](32, lr=1e-2)

    def answers(segments, probe=None, passes=1):
        run = continual(
            replace(dataset, cache=tmp_path / str(len(list(tmp_path.iterdir())))),
            models["simclr"],
            method,
            segments,
            probe,
            passes,
        )
        return [one.predictions[ANSWER].to_numpy(float) for one in run.passes]

    first, second = answers(segments, probe, 2)
    assert not np.array_equal(first, second) and not np.array_equal(answers(segments[1:])[0], first[96:])
    assert np.array_equal(
        answers([replace(segment, rows=segment.rows.assign(label=0)) for segment in segments])[0], first
    )


def test_source_gives_the_same_answers_continually(dataset, models):
    (along,) = continual(dataset, models["simclr"], Source(), cameras_in_turn(dataset, "test")).passes
    assert along.scores == pytest.approx(evaluate(dataset, models["simclr"], Source()).scores, abs=0.01)


@pytest.mark.parametrize("name", ["cotta", "noise-robust", "eata", "sar", "ttt-online"])
def test_a_stopped_run_resumes_to_the_same_predictions(
    name, dataset, models, stream, tmp_path, monkeypatch, stopped_at_save
):
    settings = {"views": 2} if name in ("cotta", "noise-robust") else {"copies": 1} if name == "ttt-online" else {}
    method = METHODS[name](**settings, **({} if name == "ttt-online" else {"batch_size": 48}), lr=1e-3)
    segments = (
        [replace(part, rows=part.rows[:2], photos=part.photos[:2]) for part in stream[0]]
        if name == "ttt-online"
        else stream[0]
    )
    monkeypatch.setattr(protocol, "SECONDS_BETWEEN_SAVES", 0)

    def run(cache):
        done = continual(replace(dataset, cache=tmp_path / cache), models[method.needs], method, segments, stream[1], 2)
        return [one.predictions[ANSWER] for one in (*done.passes, *done.probes)]

    with stopped_at_save(5):
        run("stopped")
    assert len(torch.load(next(tmp_path.glob("stopped/streams/*/*.resume")))["_done"]["logs"]) == 5
    assert all(resumed.equals(whole) for resumed, whole in zip(run("stopped"), run("whole"), strict=True))
    assert not list(tmp_path.glob("*/streams/.*"))


KILLABLE = """
import sys
from pathlib import Path
from ttt_utils.data.dataset import load_dataset
from ttt_utils.evaluation import continual, segments
from ttt_utils.methods import Cotta
from ttt_utils.models.checkpoint import Checkpoint
continual.SECONDS_BETWEEN_SAVES = 0
folder, model, cache = map(Path, sys.argv[1:])
data = load_dataset(folder, (48, 64), cache)
run = continual.continual(data, Checkpoint(model), Cotta(16, views=2), segments.cameras_in_turn(data, "test")[:2])
print(run.passes[0].predictions.to_csv())
"""


def test_a_killed_process_resumes_to_the_same_predictions(folder, models, tmp_path):
    words = [sys.executable, "-c", KILLABLE, folder, models["simclr"].path]
    with subprocess.Popen([*words, tmp_path / "killed"]) as process:
        while process.poll() is None and not list(tmp_path.glob("killed/streams/*/*.resume")):
            time.sleep(0.01)
        process.kill()
    assert not list(tmp_path.glob("killed/streams/*.safetensors"))
    assert subprocess.check_output([*words, tmp_path / "killed"]) == subprocess.check_output(
        [*words, tmp_path / "whole"]
    )


def test_a_diverged_stream_has_no_score_and_a_batch_method_is_refused(dataset, models, stream):
    run = continual(dataset, models["simclr"], Cotta(32, lr=1e30, momentum=0.5, views=1), *stream)
    assert run.passes[0].diverged and run.probes[1].diverged and not run.probes[0].diverged
    with pytest.raises(StudyError, match="shot needs a whole stream"):
        continual(dataset, models["simclr"], METHODS["shot"](), *stream)
