"""Cache keys hold `CORE_VERSION` in place of the core's code, so it must rise whenever the core's results change.

`stored.json` pins those results. `python tests/test_stored.py` stores them anew, unless the version must rise first.
"""

import json
import re
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import MISSING, fields, replace
from pathlib import Path

import numpy as np
import pytest

import ttt_utils as ttt
from ttt_utils.cache import CORE_VERSION
from ttt_utils.data.shifts import corrupted, noisy
from ttt_utils.data.simulator import Simulation, simulate
from ttt_utils.data.views import POLICIES, Views
from ttt_utils.device import device, precision, seeded
from ttt_utils.evaluation.pretext import rotation_diagnostics
from ttt_utils.evaluation.protocols import Continual
from ttt_utils.field.offers import code_of
from ttt_utils.fingerprint import fingerprint
from ttt_utils.methods import METHODS
from ttt_utils.methods.own import is_own
from ttt_utils.models.model import Architecture, Spec
from ttt_utils.models.training import pretrained, probed
from ttt_utils.video.adaptation import Adaptation
from ttt_utils.video.clips import load_videos
from ttt_utils.video.simulator import simulate_clips
from ttt_utils.video.tracking import score
from ttt_utils.video.training import TrackerRecipe, train_tracker
from ttt_utils.video.weights import TRACKERS

FILE = Path(__file__).with_name("stored.json")
STORE_ANEW = "Run `python tests/test_stored.py`, which says whether CORE_VERSION must rise."
# A key leaves out their fields that are at the default.
KEYED = (ttt.Recipe, Architecture, Spec, Simulation, Views, TrackerRecipe, ttt.OnlineMethod)
SLIM = Architecture("resnet10_slim")
AT_MOST = {"epochs": 4, "batch_size": 8, "queue": 16, "copies": 4, "steps": 2, "views": 2, "lr": 1e-3}
TOLERANCE = 2e-3  # relative; other CPUs and thread counts move a result by a tenth of it at most
COARSE = 0.05  # where one pixel of a mask, or one ReLU, matters and can fall either way
AMPLIFY_ROUNDING = ("tttpp", "eata", "sar", "deyo")


@contextmanager
def float32_on_the_cpu():
    def decide_anew():
        device.cache_clear()
        precision.cache_clear()

    try:
        with pytest.MonkeyPatch.context() as patched:
            patched.setenv("TTT_DEVICE", "cpu")
            patched.setenv("TTT_PRECISION", "float32")
            decide_anew()
            yield
    finally:
        decide_anew()


def result(numbers, code=None, tolerance=TOLERANCE):
    """`code` is the part of the cache key that changes by itself when a method is edited."""
    return {"code": code, "tolerance": tolerance, "numbers": [float(f"{number:.6g}") for number in np.ravel(numbers)]}


def confidences(run):
    """Not classes or scores, which a near tie flips from one CPU to the next."""
    return [part.mean() for part in np.array_split(run.predictions["confidence"].to_numpy(), 6)]


def brief(kind):
    numeric = {field.name: field.default for field in fields(kind) if isinstance(field.default, int | float)}
    return kind(**{name: min(numeric[name], AT_MOST[name]) for name in numeric.keys() & AT_MOST.keys()})


def pixel_results(data):
    shifts = {"clean": data, "grain": corrupted(data, "test", "grain", 3), "noise": noisy(data, "test", 0.03)}
    for name, shifted in shifts.items():
        yield f"pixels, {name}", result(shifted.labelled("test").photos[:4].load().std((1, 2, 3)))
    for name, views in POLICIES.items():
        with seeded("views"):
            viewed = views(data.labelled("train").photos[:32].load())
        yield f"views, {name}", result([viewed[..., :8].mean(), viewed.std(), viewed.diff().abs().mean()])


def trained_models(data):
    supervised = ttt.train(data, SLIM, ttt.Recipe(epochs=2))
    later = {task: ttt.train(data, supervised, ttt.Recipe(task, epochs=1)) for task in ("simclr", "supcon", "rotation")}
    other_recipe = ttt.Recipe(epochs=1, optimiser="sgd", schedule="constant", balance=True)
    return later | {
        "supervised": supervised,
        "group norm and SGD": ttt.train(data, replace(SLIM, norm="group"), other_recipe),
        "probe": probed(data, supervised),
        "pretrained": pretrained(data, replace(SLIM, standardise="photo"), 0),
    }


def photo_results(cache):
    data = ttt.load_dataset(simulate(cache, Simulation(4, 2, 2, photos_per_camera=24)), (32, 48), cache)
    yield from pixel_results(data)
    models = trained_models(data)
    for name, model in models.items():
        losses = [epoch["loss"] for epoch in model.details["history"] if "loss" in epoch]
        yield f"model, {name}", result([*losses, *confidences(ttt.evaluate(data, model, ttt.Source()))])
    cosines = rotation_diagnostics(data, models["rotation"], "test", 16)["cosine"]
    yield "pretext", result([cosines.mean(), cosines.std()], tolerance=COARSE)
    few = data.keeping(data.split("test").groupby("camera").head(12))
    runs = {name: (brief(kind), few, ttt.PER_CAMERA) for name, kind in METHODS.items() if not is_own(kind)}
    runs["expanded views"] = ttt.MeanOfViews("expanded", magnitudes=2), few, ttt.POOLED
    runs["tent, corrupted"] = brief(ttt.Tent), corrupted(few, "test", "haze", 3), ttt.POOLED
    runs["tent, continual"] = brief(ttt.Tent), few, Continual(passes=2, probe=4)
    runs["tttpp"] = replace(brief(ttt.TTTPlusPlus), lr=1e-5), few, ttt.PER_CAMERA
    for name, (method, photos, protocol) in runs.items():
        # These learn only from confident answers, which so briefly trained a model gives only with a probe.
        model = models["probe" if name in ("eata", "sar", "deyo") else method.needs]
        run = ttt.evaluate(photos, model, method, protocol)
        losses = [run.trace["loss"].mean()] if "loss" in run.trace else []
        yield (
            name,
            result([*losses, *confidences(run)], code_of(method), COARSE if name in AMPLIFY_ROUNDING else TOLERANCE),
        )


def video_results(cache):
    (video,) = load_videos(simulate_clips(cache), "tune", cache)
    recipe = TrackerRecipe((16, 32), pretrained=False, steps=3)
    adaptation = Adaptation(momentum=1.0, trains="norm", lr=1e-3, steps=1)
    for kind in TRACKERS:
        tracker = train_tracker(kind, recipe, [video.frames], [video.frames])
        yield (
            f"model, {kind}",
            result([(step["loss"], step["held_out_loss"]) for step in tracker.details["history"][1:]]),
        )
        scores = score(video, tracker, adaptation)[["j", "f"]]
        yield f"masks, {kind}", result(scores, fingerprint(adaptation), COARSE)


def measure():
    with tempfile.TemporaryDirectory() as cache, float32_on_the_cpu():
        results = dict([*photo_results(Path(cache)), *video_results(Path(cache))])
    defaults = {
        f"{kind.__name__}.{field.name}": repr(field.default)
        for kind in KEYED
        for field in fields(kind)
        if field.default is not MISSING
    }
    return {"version": CORE_VERSION, "python": sys.implementation.cache_tag, "defaults": defaults, "results": results}


def moved(stored, measured):
    def agree(name):
        old, new = (side["results"][name] for side in (stored, measured))
        return new["numbers"] == pytest.approx(old["numbers"], rel=new["tolerance"])

    return [name for name in measured["results"] if name in stored["results"] and not agree(name)]


def needing_a_new_version(stored, measured):
    """What changed while its cache key did not."""
    if measured["version"] > stored["version"]:
        return []

    def edited(name):
        # Fingerprints of code differ between versions of Python, so there they show no edit.
        same_python = stored["python"] == measured["python"]
        return same_python and stored["results"][name]["code"] != measured["results"][name]["code"]

    defaults = [
        name for name, default in measured["defaults"].items() if stored["defaults"].get(name, default) != default
    ]
    return defaults + [name for name in moved(stored, measured) if not edited(name)]


def store():
    measured = measure()
    stored = json.loads(FILE.read_text())
    if names := needing_a_new_version(stored, measured):
        sys.exit(
            f"These changed, and caches would still give their old results: {'; '.join(names)}. Raise CORE_VERSION in "
            f"ttt_utils/cache.py, and run this again. An edited method needs no new version under {stored['python']}."
        )
    # A result to a line, so that a diff shows which ones moved.
    text = re.sub(r"\n {6,}|\n {4}(?=})", " ", json.dumps(measured, indent=2))
    FILE.write_text(text + "\n")


@pytest.fixture
def stored():
    return json.loads(FILE.read_text())


def test_the_core_gives_its_stored_results(stored):
    measured = measure()
    assert moved(stored, measured) == [], STORE_ANEW
    assert measured["results"].keys() == stored["results"].keys(), STORE_ANEW
    assert measured["defaults"] == stored["defaults"], STORE_ANEW
    assert measured["version"] == stored["version"], STORE_ANEW


def test_only_a_change_that_no_key_shows_needs_a_new_version(stored):
    def changed(part, name, value):
        return stored | {part: stored[part] | {name: value}}

    tent = stored["results"]["tent"]
    other_answers = tent | {"numbers": [1.01 * number for number in tent["numbers"]]}
    core_edited = changed("results", "tent", other_answers)
    method_edited = changed("results", "tent", other_answers | {"code": "edited"})
    assert needing_a_new_version(stored, core_edited) == ["tent"]
    assert needing_a_new_version(stored, core_edited | {"version": stored["version"] + 1}) == []
    assert needing_a_new_version(stored, method_edited) == []
    assert needing_a_new_version(stored, method_edited | {"python": "another"}) == ["tent"]
    assert needing_a_new_version(stored, changed("defaults", "Recipe.lr", "1.0")) == ["Recipe.lr"]
    assert needing_a_new_version(stored, changed("defaults", "Recipe.added", "1.0")) == []
    assert needing_a_new_version(stored, changed("results", "added", tent)) == []


if __name__ == "__main__":
    store()
