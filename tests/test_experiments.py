"""The data and the rules behind the hypotheses and the held-out folds."""

import numpy as np
import pytest
import torch
from PIL import Image

from ttt_utils.data.one_camera import load_one_camera
from ttt_utils.errors import StudyError
from ttt_utils.evaluation.evaluate import evaluate
from ttt_utils.evaluation.folds import HELD_OUT, camera_folds
from ttt_utils.evaluation.hypotheses import built_streams, judge, with_fewer_labels
from ttt_utils.evaluation.intervals import Interval, difference, extra_gain
from ttt_utils.evaluation.protocols import CameraGroups
from ttt_utils.methods import METHODS, Source
from ttt_utils.models.contrastive import contrastive_loss
from ttt_utils.study.profile import load_settings


@pytest.mark.parametrize(
    ("ends", "verdict"),
    [
        ([(0.01, 0.05)], "supported"),
        ([(-0.05, 0.01)], "refuted"),
        ([(-0.01, 0.03)], "too little data"),
        ([(np.nan, np.nan)], "too little data"),
        ([(-0.05, 0.01), (0.01, 0.05)], "supported"),
        ([(-0.05, 0.01), (-0.01, 0.03)], "too little data"),
    ],
)
def test_the_rule(ends, verdict):
    assert judge(*(Interval(0, *pair) for pair in ends)) == verdict


def test_extra_gain_is_a_difference_of_gains(dataset, models):
    runs = [
        [evaluate(dataset, models[task], method)]
        for task in ("simclr", "supervised")
        for method in (METHODS["bn"](), Source())
    ]
    assert extra_gain(*runs).value == pytest.approx(difference(*runs[:2]).value - difference(*runs[2:]).value)


@pytest.mark.parametrize("cameras", [1, 2, 4])
def test_groups_adapt_on_equally_many_photos_and_score_them_all(cameras, dataset):
    rows = dataset.split("test")
    streams = CameraGroups("groups", limit=12, cameras=cameras).streams(rows, 0)
    assert sorted(np.concatenate([stream.scored.index for stream in streams])) == rows.index.tolist()
    for stream in streams:
        assert stream.seen["camera"].value_counts().tolist() == [12 // cameras] * cameras
        assert stream.seen.index.isin(stream.scored.index).all()


def test_built_streams_have_the_mix_they_claim(dataset):
    cameras = [rows for _, rows in dataset.split("test").groupby("camera")]
    for camera, even, skewed in zip(
        cameras, *(built_streams(dataset, 21, kind) for kind in (False, True)), strict=True
    ):
        assert set(even.catalog["label"].value_counts()) == {3} and skewed.catalog["camera"].nunique() > 1
        mixes = [rows["label"].value_counts(normalize=True) for rows in (camera, skewed.catalog)]
        assert mixes[0].sub(mixes[1], fill_value=0).abs().max() < 1 / 21


def test_fewer_labels_touch_only_the_training_split(dataset):
    fewer = with_fewer_labels(dataset, 0.1)
    assert len(fewer.source().train) == round(0.1 * len(dataset.split("train")))
    assert fewer.split("test").equals(dataset.split("test"))


def test_no_fold_trains_on_what_it_scores_or_holds_a_test_camera(dataset):
    folds, held = camera_folds(dataset, 3, 15), []
    for fold in folds:
        cameras, source = set(fold.split(HELD_OUT)["camera"]), fold.source()
        assert not cameras & {*source.train.photos.camera, *source.id_val.photos.camera}
        assert not set(fold.catalog["camera"]) & set(dataset.split("test")["camera"])
        held += cameras
    assert len(folds) == 4 and sorted(held) == sorted(set(dataset.catalog.query("split != 'test'")["camera"]))


def test_photos_of_one_burst_are_not_pushed_apart():
    projections = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))
    assert contrastive_loss(projections, bursts=torch.arange(3)) == contrastive_loss(projections)
    assert contrastive_loss(projections, bursts=torch.zeros(3)) == 0


def test_one_camera_is_cut_between_bursts_whatever_the_tables_order(tmp_path):
    labels = ["elk"] * 3 + ["empty"] * 3 + ["Elk"] * 4 + ["empty"] * 3
    rows = [f"{number}.png,{label}" for number, label in enumerate(labels)]
    for number in range(len(labels)):
        Image.new("RGB", (8, 8)).save(tmp_path / f"{number}.png")
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *reversed(rows)]))
    data = load_one_camera(tmp_path, (32, 32), tmp_path / "cache")
    assert data.classes == ("elk", "empty") and data.split("test")["path"].tolist() == ["10.png", "11.png", "12.png"]
    for too_few in (rows[:6], []):
        (tmp_path / "labels.csv").write_text("\n".join(["path,label", *too_few]))
        with pytest.raises(StudyError, match="time order"):
            load_one_camera(tmp_path, (32, 32), tmp_path / "cache")


@pytest.mark.parametrize(
    ("name", "value"),
    [("aware.one_camera", "nowhere"), ("aware.variants.big.heigth", 64), ("tuning.camera-aware.shrinkage", 0)],
)
def test_a_mistake_in_a_late_experiment_is_caught_at_once(name, value):
    with pytest.raises(StudyError, match=name.rpartition(".")[2]):
        load_settings("demo", {name: value})
