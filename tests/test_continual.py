"""The teacher methods' parts, and the stream that never resets."""

import copy
import math
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from ttt_utils.data.shifts import corrupted, in_a_row, noisy
from ttt_utils.errors import StudyError
from ttt_utils.evaluation import streams
from ttt_utils.evaluation.evaluate import evaluate
from ttt_utils.evaluation.protocols import AS_GIVEN, CONTINUAL, POOLED, Continual
from ttt_utils.methods import METHODS, Source, State
from ttt_utils.methods.cotta import Cotta, restore_some
from ttt_utils.methods.noise_robust import NoiseRobust, taylor_cross_entropy

ANSWER = ["prediction", "confidence"]
SEGMENT = 96  # photos
PROBE = 32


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
    photos = dataset.photos(dataset.split("test").sample(frac=1, random_state=0))
    (stream,) = CONTINUAL.streams(photos, 0)
    assert sorted(stream.seen) == list(range(len(photos))) and len(stream.segments) == len(set(photos.camera))
    for positions in np.split(stream.seen, np.cumsum(stream.segments)[:-1]):
        assert len(set(photos.camera[positions])) == 1 and pd.Series(photos.time[positions]).is_monotonic_increasing


def test_noise_has_its_variance(dataset):
    clean, rough = (data.photos(data.split("val")).load() for data in (dataset, noisy(dataset, "val", 0.003)))
    assert float((rough - clean)[(clean - 0.5).abs() < 0.3].var()) == pytest.approx(0.003, rel=0.03)


@pytest.fixture(scope="module")
def stream(dataset):
    """As the test split: two faults in turn, with noise, and then a clean probe. `camera` names each part."""
    rng, parts = np.random.default_rng(0), []
    for name in ("haze", "grain"):
        shifted = corrupted(dataset, "train", name, 3)
        sample = shifted.catalog.sample(frac=1, random_state=rng).head(SEGMENT).assign(camera=name)
        parts.append(noisy(shifted.keeping(sample), "train", 0.003))
    probe = dataset.split("id_test").sample(PROBE, random_state=0).assign(camera="probe")
    return in_a_row([*parts, dataset.keeping(probe)], "test")


def learnt(stream):
    return stream.catalog.query("camera != 'probe'")


def in_turn(probe=PROBE, passes=1):
    return Continual(shuffle=False, probe=probe, passes=passes)


@pytest.mark.parametrize("kind", [Cotta, NoiseRobust])
def test_the_teacher_methods_beat_no_adaptation(kind, models, stream):
    adapted, source = (
        evaluate(stream, models["simclr"], method, in_turn()).on(learnt(stream))
        for method in (kind(32, views=4), Source())
    )
    assert adapted.scores["accuracy"] > source.scores["accuracy"] + 0.1


def test_the_stream_never_resets_and_neither_labels_nor_the_probe_change_it(models, stream, tmp_path):
    def run(rows, protocol, cache):
        data = replace(stream, catalog=rows, cache=tmp_path / cache)
        return evaluate(data, models["simclr"], METHODS["tent"](32, lr=1e-2), protocol)

    def answers(evaluation):
        return evaluation.on(learnt(stream)).predictions[ANSWER].to_numpy(float)

    twice = run(stream.catalog, in_turn(passes=2), "twice")
    first = answers(twice.after(1))
    assert not np.array_equal(first, answers(twice.after(2)))
    second_alone = answers(run(learnt(stream)[SEGMENT:], in_turn(probe=0), "alone"))
    assert second_alone.shape == first[SEGMENT:].shape and not np.array_equal(second_alone, first[SEGMENT:])
    assert np.array_equal(answers(run(learnt(stream).assign(label=0), in_turn(probe=0), "blind")), first)


def test_source_gives_the_same_answers_continually(dataset, models):
    along, pooled = (evaluate(dataset, models["simclr"], Source(), protocol) for protocol in (CONTINUAL, POOLED))
    assert along.predictions[ANSWER].equals(pooled.predictions[ANSWER])


def test_a_method_that_learns_nothing_forgets_nothing_on_the_probe(models, stream):
    run = evaluate(stream, models["simclr"], METHODS["bn"](20), in_turn()).on(stream.catalog.tail(PROBE))
    assert run.after(0).predictions[ANSWER].equals(run.after(1).predictions[ANSWER]) and not run.diverged


@pytest.mark.parametrize("name", ["t3a", "lame"])
def test_methods_on_the_shared_pass_run_continually(name, models, stream):
    model, method = models["simclr"], METHODS[name](32)
    run = evaluate(stream, model, method, in_turn(passes=2))
    assert sorted(run.passes) == [0, 1, 2] and not any(run.after(passes).diverged for passes in (1, 2))
    assert not run.after(0).on(stream.catalog.tail(PROBE)).diverged
    # Each segment is a whole number of batches, so one pass over them is a plain stream in the same order.
    plain = evaluate(stream.keeping(learnt(stream)), model, method, AS_GIVEN)
    first = run.after(1).on(learnt(stream))
    assert first.predictions["prediction"].equals(plain.predictions["prediction"])
    np.testing.assert_allclose(first.predictions["confidence"], plain.predictions["confidence"], atol=0.02)


@pytest.mark.parametrize(
    ("name", "settings", "photos"),
    [
        ("cotta", {"views": 2, "batch_size": 48, "lr": 1e-3}, SEGMENT),
        ("noise-robust", {"views": 2, "batch_size": 48, "lr": 1e-3}, SEGMENT),
        ("eata", {"batch_size": 48, "lr": 1e-3}, SEGMENT),
        ("sar", {"batch_size": 48, "lr": 1e-3}, SEGMENT),
        ("rotta", {"batch_size": 48, "capacity": 16}, SEGMENT),
        ("roid", {"batch_size": 48, "lr": 1e-3}, SEGMENT),
        ("deyo", {"batch_size": 48, "lr": 1e-3}, SEGMENT),
        ("t3a", {"batch_size": 48}, SEGMENT),
        ("ttt-online", {"copies": 1, "lr": 1e-3}, 2),
    ],
)
def test_a_stopped_run_resumes_to_the_same_predictions(
    name, settings, photos, models, stream, tmp_path, monkeypatch, stopped_at_save
):
    method = METHODS[name](**settings)
    rows = pd.concat([learnt(stream).groupby("camera").head(photos), stream.catalog.tail(PROBE)])
    monkeypatch.setattr(streams, "SECONDS_BETWEEN_SAVES", 0)

    def run(cache):
        data = replace(stream, catalog=rows, cache=tmp_path / cache)
        done = evaluate(data, models[method.needs], method, in_turn(passes=2))
        return [done.trace, *(done.after(passes).predictions[ANSWER] for passes in range(3))]

    with stopped_at_save(5):
        run("stopped")
    logs, *_ = torch.load(next(tmp_path.glob("stopped/streams/*/scratch/progress.pt")))["_done"]
    assert len(logs) == 5
    assert all(resumed.equals(whole) for resumed, whole in zip(run("stopped"), run("whole"), strict=True))
    assert not list(tmp_path.glob("*/streams/*/scratch"))


KILLABLE = """
import sys
from pathlib import Path
import ttt_utils as ttt
from ttt_utils.evaluation import streams
from ttt_utils.models.checkpoint import Checkpoint
streams.SECONDS_BETWEEN_SAVES = 0
folder, model, cache = map(Path, sys.argv[1:])
data = ttt.load_dataset(folder, (48, 64), cache)
rows = data.split("test")
two_cameras = data.keeping(rows[rows["camera"].isin(rows["camera"].unique()[:2])])
print(ttt.evaluate(two_cameras, Checkpoint(model), ttt.Cotta(16, views=2), ttt.CONTINUAL).predictions.to_csv())
"""


def test_a_killed_process_resumes_to_the_same_predictions(folder, models, tmp_path):
    words = [sys.executable, "-c", KILLABLE, folder, models["simclr"].path]
    with subprocess.Popen([*words, tmp_path / "killed"]) as process:
        while process.poll() is None and not list(tmp_path.glob("killed/streams/*/scratch/progress.pt")):
            time.sleep(0.01)
        process.kill()
    assert not list(tmp_path.glob("killed/streams/*/result*"))
    assert subprocess.check_output([*words, tmp_path / "killed"]) == subprocess.check_output(
        [*words, tmp_path / "whole"]
    )


def test_a_diverged_stream_has_no_score_and_a_batch_method_is_refused(models, stream):
    run = evaluate(stream, models["simclr"], Cotta(32, lr=1e30, momentum=0.5, views=1), in_turn())
    probed = run.on(stream.catalog.tail(PROBE))
    assert run.on(learnt(stream)).after(1).diverged and probed.after(1).diverged and not probed.after(0).diverged
    with pytest.raises(StudyError, match="shot needs a whole stream"):
        evaluate(stream, models["simclr"], METHODS["shot"](), in_turn())
