"""Collects what a notebook wants kept, and stores it when the notebook finishes."""

import dataclasses
import json
import math
import platform
import shutil
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from ttt_utils.data.dataset import Dataset
from ttt_utils.device import hardware
from ttt_utils.display import show
from ttt_utils.display.text import escape
from ttt_utils.evaluation.adaptation import prepare
from ttt_utils.evaluation.evaluate import Evaluation
from ttt_utils.evaluation.intervals import difference
from ttt_utils.evaluation.tuning import Tuning
from ttt_utils.field.calibration import fit_calibration
from ttt_utils.field.predictor import Predictor, code_of
from ttt_utils.files import atomic
from ttt_utils.fingerprint import fingerprint
from ttt_utils.methods import Method
from ttt_utils.models.checkpoint import Checkpoint
from ttt_utils.study.record import table_path, writable_folder, write_record
from ttt_utils.study.settings import Settings
from ttt_utils.video.weights import TrackerCheckpoint

DECIDE_NOTHING = {"notebooks", "data", "out", "cache", "labels", "state_cost"}  # the data has its digest
LIBRARIES = ("ttt-utils", "torch", "torchvision", "timm", "numpy", "pandas", "pillow")


class Recorder:
    def __init__(self, notebook: str, settings: Settings, dataset: Dataset) -> None:
        self.notebook, self.settings, self.dataset = notebook, settings, dataset
        self._out = writable_folder(settings.out_folder)
        self._tables: dict[str, pd.DataFrame] = {}
        self._results: dict[str, dict[str, Any]] = {}
        self._record: dict[str, Any] = {"notes": {}, "models": {}, "tuned": {}, "tracking": [], "offers": {}}

    def keep_model(self, checkpoint: Checkpoint) -> Checkpoint:
        chosen = checkpoint.history.query("chosen").iloc[0]
        self._keep(
            checkpoint.path,
            f"{checkpoint.name}-seed{checkpoint.seed}",
            {"recipe": checkpoint.details["recipe"], "seed": checkpoint.seed, "epoch": int(chosen["epoch"])}
            | {name: chosen[name] for name in ("val_accuracy", "val_macro_f1")},
        )
        return checkpoint

    def keep_prepared(self, checkpoint: Checkpoint, method: Method) -> None:
        if path := prepare(self.dataset, checkpoint, method):
            model = f"{checkpoint.name}-seed{checkpoint.seed}"
            self._keep(path, f"{model}-{method.name}", {"prepared_for": method.name, "model": model})

    def keep_tuning(self, tuning: Tuning) -> Tuning:
        self._record["tuned"][f"{self.notebook}/{tuning.best.name}/{tuning.protocol}"] = {
            "settings": dataclasses.asdict(tuning.best),
            "at_edge": tuning.edges,
            "validation": json.loads(tuning.candidates.to_json(orient="records")),
        }
        return tuning

    def record(self, runs: Sequence[Evaluation], variant: str = "") -> None:
        """Add rows to results.csv. A diverged run's scores are left empty."""
        for run in runs:
            row: dict[str, Any] = {
                "notebook": self.notebook,
                "model": run.model,
                "method": run.method.name,
                "variant": variant,
            }
            row |= {name: getattr(run, name) for name in ("protocol", "shift", "split", "seed", "labels_used")}
            row |= {
                "photos": len(run.predictions),
                **{name: None if run.diverged else value for name, value in run.scores.items()},
            }
            row |= {"predictions": table_path(self.notebook, "predictions", row), "diverged": run.diverged}
            self._results[row["predictions"]] = row | {"settings": dataclasses.asdict(run.method)}
            kept = run.predictions[["path", "camera", "label", "prediction", "confidence"]]
            self._tables[row["predictions"]] = kept.assign(confidence=kept["confidence"].round(3))
            if len(run.trace.columns) > 2 and variant != "oracle":
                self._tables[table_path(self.notebook, "traces", row)] = run.trace

    def offer(self, checkpoint: Checkpoint, held_out: Evaluation, unadapted: Evaluation) -> Predictor:
        """Make a tuned method available to `predict`, with its evidence and calibration from the validation cameras."""
        method, calibration = held_out.method, fit_calibration(held_out.predictions)
        self.keep_prepared(checkpoint, method)
        prepared, model = prepare(self.dataset, checkpoint, method), f"{checkpoint.name}-seed{checkpoint.seed}"
        self.offers[method.name] = {
            "model": _kept_name(checkpoint.path, model),
            "prepared": prepared and _kept_name(prepared, f"{model}-{method.name}"),
            "settings": dataclasses.asdict(method),
            "code": code_of(method),
            "calibration": calibration,
            "cameras": held_out.predictions["camera"].nunique(),
            "labels_used": held_out.labels_used,
            "macro_f1": held_out.scores["macro_f1"],
            "gain": [None if math.isnan(end) else end for end in difference([held_out], [unadapted])],
        }
        return Predictor(method, checkpoint, prepared, calibration)

    @property
    def offers(self) -> dict[str, dict[str, Any]]:
        return self._record["offers"]

    def keep_tracker(self, checkpoint: TrackerCheckpoint) -> TrackerCheckpoint:
        self._keep(checkpoint.path, checkpoint.name, {"tracker": checkpoint.name} | checkpoint.details["recipe"])
        return checkpoint

    def record_tracking(self, scores: pd.DataFrame, tracker: str, method: str, protocol: str, shift: str) -> None:
        """Add a row per video to tracking.csv: the mean over its objects."""
        per_video = scores.groupby("video", sort=False)[["j", "f"]].mean().round(5).reset_index()
        names = {"tracker": tracker, "method": method, "protocol": protocol, "shift": shift}
        self._record["tracking"] += [names | row for row in per_video.to_dict("records")]

    def keep_masks(self, folder: Path, *names: str) -> None:
        kept = self._out.joinpath("masks", *names)
        with atomic(kept) as partial:
            shutil.copytree(folder, partial)
            shutil.rmtree(kept, ignore_errors=True)

    def note(self, **values: Any) -> None:
        """Record numbers that are not scores of a method."""
        self._record["notes"] |= json.loads(pd.Series(values, dtype=object).to_json())

    def finish(self, finding: str) -> None:
        """Store the record and show the notebook's finding."""
        run = {
            "settings": self.settings.model_dump(mode="json", exclude=DECIDE_NOTHING),
            "data": describe_data(self.dataset),
            "seeds": list(range(self.settings.seeds)),
            "hardware": hardware(),
            "versions": {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
        }
        record = {"run": run, "finding": finding, "results": list(self._results.values()), **self._record}
        write_record(self._out, self.notebook, record, self._tables)
        show.text(f"**Finding.** {finding}")
        if self._out != self.settings.out_folder:
            show.text(f"These results are in {escape(self._out)}, and the report beside it is unchanged.", skip=True)

    def _keep(self, cached: Path, name: str, entry: dict[str, Any]) -> None:
        kept = self._out / "models" / _kept_name(cached, name)
        if not kept.exists():
            with atomic(kept) as partial:
                shutil.copyfile(cached, partial)
        self._record["models"][kept.name] = entry


def _kept_name(cached: Path, name: str) -> str:
    # The cache key is in the name, so that a kept file is never overwritten with other weights.
    return f"{name}-{cached.stem[:8]}.safetensors"


def describe_data(data: Dataset) -> dict[str, Any]:
    digest = fingerprint(data.pixels.digests.tobytes(), data.catalog.to_csv(), data.classes)
    return dataclasses.asdict(data.about) | {"digest": digest, "photos": len(data.catalog), "classes": data.classes}
