"""The rungs from the student report's recipe to this study's. Each keeps the changes of those before it."""

from dataclasses import replace
from typing import Any, NamedTuple

from ttt_utils.evaluation.protocols import PER_CAMERA, POOLED, Protocol
from ttt_utils.methods.tttpp import TTTPlusPlus
from ttt_utils.study.bench import Bench

_REPORTS_OPTIMISER = {"optimiser": "sgd", "lr": 0.2, "schedule": "constant", "batch_size": 256, "keep": "last"}
_REPORTS_VIEWS = {"training.views": "flip", "joint.views": "no-crop"}
_HEAD_ONLY = {"joint.head_only": True}
# What each rung still has of the report's training, as parameters over the run's profile.
TRAINING_RUNGS: dict[str, dict[str, Any]] = {
    "the report's recipe": {"training": _REPORTS_OPTIMISER, "joint": _REPORTS_OPTIMISER} | _REPORTS_VIEWS | _HEAD_ONLY,
    "a fine-tuning rate": _REPORTS_VIEWS | _HEAD_ONLY,
    "real joint training": _REPORTS_VIEWS,
    "views that crop": {},
}


class Rung(NamedTuple):
    bench: Bench
    method: TTTPlusPlus
    protocol: Protocol


def rungs(study: Bench) -> dict[str, Rung]:
    ours, bench = study.settings.method("tttpp"), study.variant()
    tuned = study.tuned("tttpp", PER_CAMERA).best
    assert isinstance(ours, TTTPlusPlus) and isinstance(tuned, TTTPlusPlus)
    with_queue = replace(ours, lr=1e-2, contrast=True, align=True)
    with_contrast = replace(with_queue, queue=ours.batch_size)
    reports = replace(with_contrast, contrast=False)
    return {name: Rung(study.variant(kept), reports, POOLED) for name, kept in TRAINING_RUNGS.items()} | {
        "the contrastive term": Rung(bench, with_contrast, POOLED),
        "the queue": Rung(bench, with_queue, POOLED),
        "one camera at a time": Rung(bench, with_queue, PER_CAMERA),
        "tuning on validation": Rung(bench, tuned, PER_CAMERA),
    }
