"""The paper's intervals, from the stored predictions. Those in the runs' notes follow another rule."""

from dataclasses import replace
from functools import cache

import numpy as np
from stored import AWARE, CONTROL, FAILURE, METHODS, OBJECTS, STREAM, TRACKED, Chapter

from ttt_utils.evaluation.evaluate import Evaluation
from ttt_utils.evaluation.statistics import Interval, difference, mean_interval

PROTOCOLS = ("pooled", "per-camera")
RIVALS = list(METHODS.notes["gains"]["pooled"])
TASKS = ("simclr views", "no-crop views", "gentle views", "bursts not negatives")
STUDIED_NOISE = "noise 0.03"


def in_accuracy(runs: list[Evaluation], baselines: list[Evaluation]) -> Interval:
    return difference(runs, baselines, "accuracy")


def _source_variant(method: str) -> str:
    return "rotation model" if method in ("ttt", "ttt-online") else ""


@cache
def on_cameras(method: str, protocol: str) -> Interval:
    source = METHODS.runs("source", _source_variant(method), protocol=protocol)
    return difference(METHODS.runs(method, protocol=protocol), source)


def _on_same_images(runs: list[Evaluation], others: list[Evaluation]) -> list[Evaluation]:
    """Standard TTT was scored on a sample."""
    sample = others[0].predictions["path"]
    return [replace(run, predictions=run.predictions.merge(sample)) for run in runs]


def corrupted(method: str, variant: str = "") -> list[Evaluation]:
    return [run for run in CONTROL.runs(method, variant) if run.shift != "clean"]


@cache
def under_corruption(method: str) -> Interval:
    runs = corrupted(method)
    return in_accuracy(runs, _on_same_images(corrupted("source", _source_variant(method)), runs))


def on_clean_images(method: str) -> Interval:
    runs = CONTROL.runs(method, shift="clean")
    return in_accuracy(runs, _on_same_images(CONTROL.runs("source", _source_variant(method), shift="clean"), runs))


def online_over_standard() -> Interval:
    standard = corrupted("ttt")
    return in_accuracy(_on_same_images(corrupted("ttt-online"), standard), standard)


def on_stream(chapter: Chapter, method: str, noise: str, over: str = "source") -> Interval:
    return in_accuracy(*(chapter.runs(name, shift=f"noise {noise}") for name in (method, over)))


def of_variant(method: str, variant: str) -> Interval:
    """On the CIFAR-10 stream, against the method's first pass as it was tuned."""
    return in_accuracy(STREAM.runs(method, variant), STREAM.runs(method, shift=STUDIED_NOISE))


def of_views(chapter: Chapter, rule: str, over: str, variant: str = "") -> Interval:
    return in_accuracy(*(chapter.runs(f"views-{name}", variant) for name in (rule, over)))


def aware_runs(split: str, **others: int) -> list[Evaluation]:
    return AWARE.runs("camera-aware", "" if split == "test" else "camera-aware", split=split, **others)


def of_aware(split: str) -> Interval:
    return difference(aware_runs(split), AWARE.runs("source", "fine-tuned", split=split))


def of_aware_without_best_camera() -> Interval:
    by_camera = AWARE.notes["by_camera"]["camera-aware"]
    sides = aware_runs("test"), AWARE.runs("source", "fine-tuned")
    photos = sides[0][0].predictions
    others = photos[photos["camera"] != max(by_camera, key=by_camera.get)]
    return difference(*([run.on(others) for run in side] for side in sides))


def by_limit(split: str) -> dict[str, Interval]:
    """The first seed's gain from `camera-aware`, by the photos of a camera that it may look at."""
    runs = {
        str(limit): AWARE.runs("camera-aware", "few photos", split=split, protocol=f"per-camera, {limit} photos")
        for limit in AWARE.settings["aware"]["limits"]
    } | {"all": aware_runs(split, seed=0)}
    source = AWARE.runs("source", "fine-tuned", split=split, seed=0)
    return {limit: difference(run, source) for limit, run in runs.items()}


def in_tracking(kind: str, method: str, protocol: str, shift: str, over: str = "source") -> Interval:
    change = TRACKED[kind, protocol, shift, method] - TRACKED[kind, protocol, shift, over]
    return mean_interval(change.tolist(), OBJECTS[change.index].tolist())


def _extra_gain(variant: str, other: str) -> Interval:
    """How much more TTT++ gains in one variant than in another, each over its own source model."""
    half = difference(
        FAILURE.runs("tttpp", variant) + FAILURE.runs("source", other),
        FAILURE.runs("source", variant) + FAILURE.runs("tttpp", other),
    )
    return Interval(*(2 * end for end in half))


@cache
def explanations() -> dict[str, Interval]:
    """For each hypothesis, the difference that it predicts to be positive."""
    usual, *mended = (f"contrastive only, {task}" for task in TASKS)
    one, ten = (FAILURE.runs("tttpp", "26 photos", protocol=f"groups of about {size}") for size in (1, 10))
    streams = FAILURE.notes["stream_gains"]["tttpp"]
    return {
        "the contrastive task does not fit": max(_extra_gain(task, usual) for task in mended),
        "there were too many test domains": difference(one, ten),
        "cameras differ in their species": mean_interval(np.subtract(streams["balanced"], streams["skewed"]).tolist()),
    }
