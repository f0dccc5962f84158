"""What the notebooks define for their own experiments: data, streams, folds and toy problems."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from ttt_utils.errors import StudyError
from ttt_utils.evaluation.evaluate import evaluate
from ttt_utils.evaluation.protocols import PER_CAMERA
from ttt_utils.evaluation.statistics import Interval, difference
from ttt_utils.methods import METHODS, Source
from ttt_utils.methods.camera_aware import LINEAR_PROBE, CameraAware
from ttt_utils.study.session import Study
from ttt_utils.study.settings import load_settings


@pytest.fixture(scope="module")
def study(dataset):
    parameters = {"explain.stream_photos": 21, "aware.folds": 3, "aware.least_photos": 15}
    return Study(load_settings("demo", parameters), dataset)


@pytest.fixture
def failure_analysis(definitions, study):
    return definitions("06", also=("dataset", "settings"), study=study)


@pytest.fixture
def camera_aware(definitions, study):
    return definitions("07", also=("dataset", "settings"), study=study)


@pytest.mark.parametrize("stem", ["CIFAR", "ImageNet"])
def test_counted_memory_matches_a_real_run(stem, definitions):
    notebook = definitions("02")
    assert notebook.kept_bytes(stem, 64, 3).sum() == pytest.approx(notebook.measured_bytes(stem, 64, 3), rel=0.02)


@pytest.mark.parametrize(
    ("ends", "verdict"),
    [
        ([], "not run"),
        ([(0.01, 0.05)], "supported"),
        ([(-0.05, 0.01)], "refuted"),
        ([(-0.01, 0.03)], "too little data"),
        ([(np.nan, np.nan)], "too little data"),
        ([(-0.05, 0.01), (0.01, 0.05)], "supported"),
        ([(-0.05, 0.01), (-0.01, 0.03)], "too little data"),
    ],
)
def test_a_hypothesis_is_judged_by_its_best_remedy(ends, verdict, failure_analysis, study):
    failure_analysis.conclude("tried", *(Interval(0, *pair) for pair in ends))
    assert study.record.claims["tried"]["verdict"] == verdict


def test_spread_counts_a_cameras_effective_classes(failure_analysis):
    table = pd.DataFrame({"seed": 0, "camera": "one", "label": [3, 3, 5, 5]})
    assert failure_analysis.spread(table, "label") == pytest.approx(2)


def test_extra_gain_is_a_difference_of_gains(dataset, models, failure_analysis):
    runs = [
        [evaluate(dataset, models[task], method)]
        for task in ("simclr", "supervised")
        for method in (METHODS["bn"](), Source())
    ]
    expected = difference(*runs[:2]).value - difference(*runs[2:]).value
    assert failure_analysis.extra_gain(*runs).value == pytest.approx(expected)


@pytest.mark.parametrize("cameras", [1, 2, 4])
def test_groups_adapt_on_equally_many_photos_and_score_them_all(cameras, dataset, failure_analysis):
    photos = dataset.labelled("test").photos
    streams = failure_analysis.CameraGroups("groups", limit=12, groups=4 // cameras).streams(photos, 0)
    assert sorted(np.concatenate([stream.scored for stream in streams])) == list(range(len(photos)))
    for stream in streams:
        assert pd.Series(photos.camera[stream.seen]).value_counts().tolist() == [12 // cameras] * cameras
        assert np.isin(stream.seen, stream.scored).all()


def test_padding_keeps_or_corrects_a_cameras_mix(dataset, failure_analysis):
    camera = dataset.split("test").query("label == 1").head(7)
    own, corrected = (failure_analysis.padded(dataset, camera, mix).split("test") for mix in ("own mix", "corrected"))
    for stream in (own, corrected):
        assert len(stream) == 28 and stream.index.difference(dataset.split("train").index).equals(camera.index)
    assert set(own["label"]) == {1}
    mixes = [rows["label"].value_counts(normalize=True) for rows in (dataset.split("train"), corrected)]
    assert mixes[0].sub(mixes[1], fill_value=0).abs().max() < 0.1


def test_a_crop_shows_the_box_and_a_photo_without_one_stays_whole(dataset, failure_analysis):
    boxes = pd.DataFrame(np.nan, dataset.catalog.index, range(4))
    boxes.loc[0] = 0, 0, 0.5 / 1.15, 0.5 / 1.15
    crops, whole = (pixels.array[:2].astype(int) for pixels in (failure_analysis.cropped(boxes), dataset.pixels))
    assert np.abs(crops[1] - whole[1]).mean() < 3
    halved = crops[0].reshape(24, 2, 32, 2, 3).mean((1, 3))
    assert np.abs(halved - whole[0, :24, :32]).mean() < 5 < np.abs(crops[0] - whole[0]).mean()


def test_fewer_labels_touch_only_the_training_split_and_keep_the_steps(dataset, study, failure_analysis):
    fewer = failure_analysis.with_fewer_labels(study, 0.1)
    assert len(fewer.dataset.source().train) == round(0.1 * len(dataset.split("train")))
    assert fewer.dataset.split("test").equals(dataset.split("test"))
    assert fewer.settings.epochs == 10 * study.settings.epochs


@pytest.mark.parametrize("count", [3, 5, 18])
def test_every_camera_is_tested_once_and_never_beside_its_own_photos(count, dataset):
    folds = dataset.folds(count)
    for split in ("val", "test"):
        assert sorted(photo for fold in folds for photo in fold.split(split).index) == list(dataset.catalog.index)
    for fold in folds:
        assert fold.catalog.groupby("camera")["split"].nunique().max() == 1 and len(fold.source().train)


@pytest.mark.parametrize("count", [1, 2, 19])
def test_a_number_of_folds_that_cannot_work_is_refused(count, dataset):
    with pytest.raises(StudyError, match="from 3 to the 18 cameras"):
        dataset.folds(count)


def test_no_fold_is_scored_by_a_model_that_may_know_it(dataset, models):
    with pytest.raises(StudyError, match="Set `folds` to 0"):
        Study(load_settings("demo", {"folds": 3, "checkpoint": models["simclr"].path}), dataset).tested(
            "bn", PER_CAMERA
        )
    for fold in dataset.keeping(dataset.catalog).folds(3):
        assert not set(fold.source().train.photos.camera) & set(fold.split("test")["camera"])


def test_each_fold_has_its_own_seed_model_and_tuning(dataset):
    study = Study(load_settings("demo", {"folds": 3, "frozen": True, "seeds": 2}), dataset)
    (run,), (baseline,) = study.tested("lame", PER_CAMERA)
    assert run.predictions.index.equals(dataset.catalog.index) and run.split == baseline.split == "folds"
    for seed, fold in enumerate(study.folds):
        tested = fold.dataset.split("test")
        assert fold.model().seed == seed and not set(tested["camera"]) & set(fold.model().details["trained_on"])
        alone = evaluate(fold.dataset, fold.model(), fold.tuned("lame", PER_CAMERA).best, PER_CAMERA)
        assert run.on(tested).predictions.equals(alone.predictions)


def test_no_fold_trains_on_what_it_scores_or_holds_a_test_camera(dataset, camera_aware):
    folds = list(camera_aware.camera_folds(dataset))
    held = []
    for fold in folds:
        cameras = set(fold.split("held-out")["camera"])
        source = fold.source()
        assert not cameras & {*source.train.photos.camera, *source.id_val.photos.camera}
        assert not set(fold.catalog["camera"]) & set(dataset.split("test")["camera"])
        held += cameras
    assert len(folds) == 4 and sorted(held) == sorted(set(dataset.catalog.query("split != 'test'")["camera"]))


def held_out(data):
    return data.keeping(data.split("test").assign(split="held-out"))


# With a new framing for every photo, three random encoders each lost 3 to 4 points.
@pytest.mark.parametrize(("mishap", "loss"), [("stopped_clock", 0.02), ("moving_camera", 0.05), ("still_animal", 0.02)])
def test_a_misleading_camera_does_little_harm(mishap, loss, dataset, models, camera_aware):
    data = getattr(camera_aware, mishap)(held_out(dataset))
    plain, aware = (
        evaluate(data, models["pretrained"], method, PER_CAMERA, "held-out") for method in (LINEAR_PROBE, CameraAware())
    )
    assert aware.scores["accuracy"] > plain.scores["accuracy"] - loss


@pytest.mark.parametrize("mishap", ["moving_camera", "still_animal"])
def test_a_mishap_draws_the_same_photos_when_they_are_streamed(mishap, dataset, camera_aware, tmp_path, monkeypatch):
    change = getattr(camera_aware, mishap)
    on_disk = change(held_out(dataset)).pixels
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**5))
    streamed = change(held_out(replace(dataset, cache=tmp_path))).pixels
    rows = np.array([251, 3, 3, 100])
    assert streamed.draw and np.array_equal(streamed.array[rows], on_disk.array[rows])


def test_time_averaging_wraps_any_method(dataset, models, camera_aware):
    bn = METHODS["bn"]()
    plain = evaluate(dataset, models["simclr"], bn)
    off, on = (evaluate(dataset, models["simclr"], camera_aware.TimeAveraged(bn, seconds)) for seconds in (0, 120))
    assert off.predictions["prediction"].equals(plain.predictions["prediction"])
    assert not np.allclose(on.predictions["confidence"], plain.predictions["confidence"], atol=0.01)


def test_one_camera_is_cut_between_bursts_whatever_the_tables_order(camera_aware, tmp_path):
    labels = ["elk"] * 3 + ["empty"] * 3 + ["Elk"] * 4 + ["empty"] * 3
    rows = [f"{number}.png,{label}" for number, label in enumerate(labels)]
    for number in range(len(labels)):
        Image.new("RGB", (8, 8)).save(tmp_path / f"{number}.png")
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *reversed(rows)]))
    data = camera_aware.one_camera(tmp_path).dataset
    assert data.classes == ("elk", "empty") and data.split("test")["path"].tolist() == ["10.png", "11.png", "12.png"]
    for too_few in (rows[:6], []):
        (tmp_path / "labels.csv").write_text("\n".join(["path,label", *too_few]))
        with pytest.raises(StudyError, match="time order"):
            camera_aware.one_camera(tmp_path)


def test_alignment_rescues_the_two_moons(definitions, dataset):
    drawn = ("moon_seeds", "moons", "below_axis", "which_moon", "source_moons", "target_moons")
    adapted = ("trained", "moon_runs", "best_step")
    control = SimpleNamespace(moons_seeds=10, moons_steps=2500)
    notebook = definitions("08", also=drawn + adapted, dataset=dataset, control=control)
    best = notebook.best_step.set_axis(notebook.moon_seeds)
    assert best.loc[notebook.AUTHORS_SEED, "tttpp"] == pytest.approx(0.882, abs=0.02)
    means = best.drop(notebook.AUTHORS_SEED).mean()
    assert means["source"] < 0.55 and means["tttpp"] > means["ttt"] + 0.05
