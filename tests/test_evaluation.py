from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from ttt_utils.data.photos import even_batches
from ttt_utils.errors import StudyError
from ttt_utils.evaluation.evaluate import evaluate, tune
from ttt_utils.evaluation.protocols import CONTINUAL, PER_CAMERA, POOLED, Protocol
from ttt_utils.evaluation.statistics import Interval, calibration_error, difference, judge
from ttt_utils.fingerprint import fingerprint
from ttt_utils.methods import METHODS, Method, Source
from ttt_utils.metrics import scores
from ttt_utils.study.record import Record
from ttt_utils.study.settings import load_settings


@dataclass(frozen=True)
class Fragile(Method):
    """Unadapted at 0, always the first class at 1, and NaN from 2."""

    name = "fragile"
    grid = {"strength": (2, 1, 0)}
    strength: int = 0

    def adapt(self, state, photos):
        yield {"loss": 1.0}
        state.model.classifier.bias.data[0] += 1e3 * self.strength
        yield {"loss": float("nan") if self.strength >= 2 else 0.5}


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6)), min_size=1, max_size=40))
def test_macro_f1_averages_over_the_true_classes(pairs):
    labels, predictions = np.array(pairs).T
    expected = f1_score(labels, predictions, average="macro", labels=np.unique(labels), zero_division=0)
    assert scores(labels, predictions) == pytest.approx(
        {"accuracy": (labels == predictions).mean(), "macro_f1": expected}
    )


@given(st.integers(0, 300), st.integers(3, 70))
def test_batches_cover_everything_and_leave_no_lone_photo(count, size):
    batches = even_batches(count, size, shuffle=True)
    assert sorted(position for batch in batches for position in batch) == list(range(count))
    assert all(min(count, 2) <= len(batch) <= size for batch in batches)


def test_streams_are_seeded_and_never_in_file_order(dataset):
    photos = dataset.labelled("test").photos
    first, again, other = (POOLED.streams(photos, seed)[0].seen.tolist() for seed in (0, 0, 1))
    assert first == again != other and sorted(first) == list(range(len(photos))) != first
    for stream in Protocol("half", by_camera=True, share=0.5).streams(photos, 0):
        assert set(photos.camera[stream.scored]) == {stream.name} and stream.scored.tolist() != sorted(stream.scored)
        assert len(stream.seen) == round(len(stream.scored) / 2) and set(stream.seen) < set(stream.scored)


@pytest.mark.parametrize(
    ("method", "protocol"),
    [
        (METHODS["tent"](8, lr=1e-2), PER_CAMERA),
        (METHODS["tent"](8, lr=1e-2), POOLED),
        (METHODS["tent"](8, lr=1e-2), CONTINUAL),
        (METHODS["camera-aware"](), PER_CAMERA),
        (METHODS["views-aug"](), PER_CAMERA),
    ],
    ids=lambda given: given.name,
)
@pytest.mark.parametrize("pattern", ["{}", "site {}"])
def test_renaming_cameras_changes_no_prediction(method, protocol, pattern, dataset, models):
    catalog = dataset.catalog.groupby(["split", "camera"]).head(20)
    # The new numbers run backwards, and sort in another order again as text.
    renamed = catalog.assign(camera=(110 - catalog["camera"].astype(int)).map(pattern.format))
    one, other = (
        evaluate(replace(dataset, catalog=rows), models["simclr"], method, protocol).predictions
        for rows in (catalog, renamed)
    )
    assert one.drop(columns="camera").equals(other.drop(columns="camera"))


def test_a_nan_loss_is_reported_and_never_scored(dataset, models):
    run, source = (evaluate(dataset, models["simclr"], method) for method in (Fragile(2), Source()))
    assert run.diverged and run.predictions["prediction"].isna().all() and np.isnan(run.scores["accuracy"])
    assert difference([run], [source]).verdict == "diverged"
    assert evaluate(dataset, models["simclr"], Fragile(2), watch=1).oracle().diverged
    assert evaluate(dataset, models["simclr"], METHODS["shot"](lr=1e30, epochs=2)).diverged


def test_tuning_reads_only_validation_photos_and_flags_an_edge(dataset, models):
    without_test = dataset.keeping(dataset.split("val"))
    tuning = tune(without_test, models["simclr"], Fragile(), PER_CAMERA)
    assert tuning.best == Fragile(0) and tuning.edges == ["strength"]
    assert tuning.candidates["macro_f1"].isna().tolist() == [True, False, False]
    assert tune(without_test, models["simclr"], Fragile(), POOLED, {"strength": (-1, 0, 1)}).edges == []
    with pytest.raises(StudyError, match="no photos in the 'val' split"):
        tune(dataset.keeping(dataset.split("test")), models["simclr"], Fragile(), POOLED)


def test_the_oracle_stops_at_the_best_step_and_owns_up_to_its_labels(dataset, models):
    run, source = (
        evaluate(dataset, models["simclr"], Fragile(1), watch=1),
        evaluate(dataset, models["simclr"], Source()),
    )
    assert run.oracle().scores == source.scores != run.scores
    assert (run.labels_used, run.oracle().labels_used) == (0, len(run.predictions))


def test_intervals_resample_whole_cameras_in_pairs(dataset, models):
    base = evaluate(dataset, models["simclr"], Source())
    photos = base.predictions

    def right_where(mask):
        return replace(base, predictions=photos.assign(prediction=photos["label"].where(mask, photos["label"] + 1)))

    never, everywhere = right_where(photos["label"] < 0), right_where(photos["label"] >= 0)
    one_camera = right_where(photos["camera"] == photos["camera"].iloc[0])
    assert difference([base], [base]) == (0, 0, 0)
    alone = photos[photos["camera"] == photos["camera"].iloc[0]]
    assert difference([everywhere.on(alone)], [never.on(alone)], unit="camera").verdict == "unclear"
    assert difference([everywhere.on(alone)], [never.on(alone)]).verdict == "helps", (
        "one camera gives way to its bursts"
    )
    assert difference([everywhere], [never]).verdict == "helps" and difference([never], [everywhere]).verdict == "harms"
    assert difference([one_camera], [never], "accuracy").verdict == "unclear"
    assert difference([one_camera], [never], "accuracy", unit="path").verdict == "helps"
    assert difference([everywhere, never], [never, never], "accuracy") == (0.5, 0.5, 0.5)


def test_a_stored_result_lasts_only_while_its_code_and_settings_do(dataset, models, tmp_path):
    cell = (
        "@dataclass(frozen=True)\nclass Mine(Method):\n    name = 'mine'\n"
        "    def predict(self, state, photos):\n        return pick(len(photos))\n"
        "def pick(count):\n    return torch.eye(7)[[CHOICE + {offset}] * count]\n"
    )

    def run(choice, offset):
        namespace = {"__name__": "__main__", "dataclass": dataclass, "Method": Method, "torch": torch, "CHOICE": choice}
        exec(cell.format(offset=offset), namespace)
        result = evaluate(replace(dataset, cache=tmp_path), models["simclr"], namespace["Mine"]())
        return result.predictions["prediction"].iloc[0], len(list((tmp_path / "streams").iterdir()))

    assert [run(0, 1), run(0, 1), run(0, 2), run(3, 2)] == [(1, 1), (1, 1), (2, 2), (5, 3)]
    assert fingerprint(Fragile(0)) != fingerprint(Fragile(1))


def test_a_wrongly_shaped_prediction_names_the_method(dataset, models):
    class Careless(Method):
        name = "careless"

        def predict(self, state, photos):
            return torch.zeros(len(photos))

    with pytest.raises(StudyError, match="careless predicted shape"):
        evaluate(dataset, models["simclr"], Careless())


def test_calibration_error():
    table = pd.DataFrame({"confidence": [0.9] * 20, "right": [True, False] * 10})
    assert calibration_error(table) == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("ends", "judged", "verdict"),
    [
        ((0.01, 0.05), "supported", "helps"),
        ((-0.05, 0.01), "refuted", "unclear"),
        ((-0.05, -0.01), "refuted", "harms"),
        ((-0.01, 0.03), "too little data", "unclear"),
        ((np.nan, np.nan), "too little data", "unclear"),
    ],
)
def test_the_one_rule_for_verdicts(ends, judged, verdict):
    interval = Interval(0, *ends)
    assert judge(interval) == judged and interval.verdict == verdict


@pytest.mark.parametrize(
    ("effect", "expected", "published", "verdict"),
    [
        (None, "gain", 0.1, "not run"),
        (Interval(0.071, 0.019, 0.105), "gain", 0.186, "same direction"),
        (Interval(0.071, 0.019, 0.105), "gain", 0.1, "same size"),
        (Interval(-0.05, -0.08, -0.02), "loss", -0.033, "same size"),
        (Interval(-0.05, -0.08, -0.02), "gain", 0.01, "refuted"),
        (Interval(0, -0.01, 0.01), "gain", 0.008, "too little data"),
        (Interval(0, -0.01, 0.01), "no loss", None, "supported"),
        (Interval(-0.024, -0.06, 0.008), "no loss", None, "too little data"),
        (Interval(0.01, 0.005, 0.015), "no gain", None, "refuted"),
    ],
)
def test_a_claim_gets_one_verdict(effect, expected, published, verdict):
    assert judge(effect, expected, published) == verdict


def test_two_settings_of_one_method_are_both_recorded(dataset, models, tmp_path):
    record = Record("mine", load_settings("demo", {"out": tmp_path}), dataset)
    source = evaluate(dataset, models["simclr"], Source())
    runs = [evaluate(dataset, models["simclr"], METHODS["bn"](weight=weight)) for weight in (0.1, 1.0)]
    for run in runs:
        record.add(run, against=source)
    record.store("Two settings.")
    results, comparisons = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("results", "comparisons"))
    assert results["variant"].tolist() == comparisons["variant"].tolist() == ["weight=0.1", "weight=1.0"]
    assert comparisons["difference"].tolist() == pytest.approx([difference(run, source).value for run in runs])
    for run, file in zip(runs, results["predictions"], strict=True):
        assert pd.read_parquet(tmp_path / file)["prediction"].tolist() == run.predictions["prediction"].tolist()
