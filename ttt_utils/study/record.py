"""What a notebook wants kept: collected as it runs, and stored when it finishes."""

import dataclasses
import json
import math
import os
import platform
import re
import shutil
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from ttt_utils.data.dataset import Dataset
from ttt_utils.device import hardware
from ttt_utils.evaluation.evaluate import Evaluation, Tuning
from ttt_utils.evaluation.statistics import Expected, Interval, Runs, as_list, compare, difference, judge
from ttt_utils.evaluation.streams import prepare
from ttt_utils.field.offers import Predictor, code_of, fit_calibration
from ttt_utils.files import FORMAT_VERSION, atomic, write_json
from ttt_utils.fingerprint import fingerprint
from ttt_utils.methods.base import Method
from ttt_utils.methods.own import is_own
from ttt_utils.models.checkpoint import Checkpoint, save_tensors
from ttt_utils.study.runs import BY_HAND, KEY, STAGE, Stored, staging
from ttt_utils.study.settings import Settings
from ttt_utils.video.tracking import gain

DECIDE_NOTHING = {"notebooks", "data", "out", "cache", "labels", "columns", "state_cost"}  # the data has its digest
LIBRARIES = ("ttt-utils", "torch", "torchvision", "timm", "numpy", "pandas", "pillow")
_PER_PHOTO = ["path", "camera", "label", "prediction", "confidence"]


class Record:
    def __init__(self, notebook: str, settings: Settings, dataset: Dataset) -> None:
        self.notebook = Path(os.environ.get(STAGE, notebook)).name  # a renamed copy is recorded under its own name
        self.settings = settings
        self.dataset = dataset
        self.offers: dict[str, Stored] = {}
        self.claims: dict[str, Stored] = {}
        self._entries: list[tuple[list[Evaluation], str, Stored]] = []  # runs, variant, comparison
        self._files: dict[str, Callable[[Path], object]] = {}  # by their path in the run, how to write them
        self._parts: Stored = {"notes": {}, "models": {}, "tuned": {}, "tracking": [], "comparisons": []}

    def add(
        self,
        runs: Runs,
        variant: str = "",
        against: Runs | None = None,
        metric: str = "macro_f1",
        unit: str | None = None,
    ) -> None:
        """Rows for results.csv and, with the baselines to pair them `against`, one for comparisons.csv."""
        comparison = {}
        if against is not None:
            (comparison,) = compare({"": runs}, against, metric, unit).to_dict("records")
            comparison |= {"baseline": as_list(against)[0].method.name, "metric": metric}
        self._entries.append((as_list(runs), variant, comparison))

    def note(self, **values: Any) -> None:
        """Numbers that are not scores of a method."""
        self._parts["notes"] |= _plain(values)

    def claim(
        self, statement: str, effect: Interval | None, expected: Expected = "gain", published: float | None = None
    ) -> None:
        """With its verdict, for `tables.claims` and the paper. An experiment that was not run has no `effect`."""
        verdict = judge(effect, expected, published)
        self.claims[statement] = {"expected": expected, "published": published, "effect": effect, "verdict": verdict}
        self.note(claims=self.claims)

    def model(self, checkpoint: Checkpoint) -> Checkpoint:
        details = checkpoint.details
        kept = [epoch for epoch in details["history"] if epoch.get("epoch", -1) == details.get("epoch")]
        entry = {"recipe": details["recipe"], "seed": details["seed"]}
        entry |= {name: epoch[name] for epoch in kept for name in ("epoch", "val_accuracy", "val_macro_f1")}
        self._keep(_file_name(checkpoint), entry, partial(shutil.copyfile, checkpoint.path))
        return checkpoint

    def prepared(self, checkpoint: Checkpoint, method: Method, data: Dataset | None = None) -> str | None:
        """Keep `method.prepare`'s result among the models, and return its file's name."""
        tensors = prepare(self.dataset.cache, checkpoint, method, (data or self.dataset).source())
        if not tensors:
            return None
        model = f"{checkpoint.name}-seed{checkpoint.seed}"
        name = f"{model}-{_safe(method.name)}-{fingerprint(tensors)[:8]}.safetensors"
        self._keep(
            name,
            {"prepared_for": method.name, "model": model},
            lambda file: save_tensors(file.parent, tensors, method=method.name).replace(file),
        )
        return name

    def tuning(self, tuning: Tuning) -> Tuning:
        entry = {
            "settings": dataclasses.asdict(tuning.best),
            "at_edge": tuning.edges,
            "validation": tuning.candidates.to_dict("records"),
        }
        self._parts["tuned"][f"{self.notebook}/{tuning.best.name}/{tuning.protocol}"] = _plain(entry)
        return tuning

    def offer(
        self,
        checkpoint: Checkpoint,
        held_out: Evaluation,
        unadapted: Evaluation,
        data: Dataset | None = None,
        **evidence: float,
    ) -> Predictor:
        """Make a tuned method available to `predict`, with its evidence and calibration from the validation cameras.

        `data` is what `checkpoint` was fitted on, if not the run's.
        """
        method = held_out.method
        calibration = fit_calibration(held_out.predictions)
        model = _file_name(self.model(checkpoint))
        if data:  # its validation photos were training photos too
            self._parts["models"][model] |= {"val_accuracy": None, "val_macro_f1": None}
        self.offers[method.name] = {
            "model": model,
            "prepared": self.prepared(checkpoint, method, data),
            "settings": dataclasses.asdict(method),
            "code": is_own(type(method)),
            "calibration": calibration,
            "cameras": held_out.predictions["camera"].nunique(),
            "labels_used": held_out.labels_used,
            "macro_f1": held_out.scores["macro_f1"],
            "gain": [None if math.isnan(end) else end for end in difference(held_out, unadapted)],
            **evidence,
        } | ({"digest": code_of(method)} if is_own(type(method)) else {})
        prepared = prepare(self.dataset.cache, checkpoint, method, (data or self.dataset).source())
        return Predictor(method, checkpoint, prepared, calibration)

    def tracking(
        self,
        scores: pd.DataFrame,
        tracker: str,
        method: str,
        protocol: str,
        shift: str,
        against: pd.DataFrame | None = None,
    ) -> None:
        """A row per video for tracking.csv, the mean over its objects, and one for comparisons.csv."""
        names = {"method": method, "protocol": protocol, "shift": shift}
        per_video = scores.groupby("video", sort=False)[["j", "f"]].mean().round(5).reset_index()
        self._parts["tracking"] += [{"tracker": tracker} | names | row for row in per_video.to_dict("records")]
        if against is not None:
            interval = gain(scores, against)
            names |= {"notebook": self.notebook, "model": tracker, "split": "val", "baseline": "source", "metric": "jf"}
            self._parts["comparisons"].append(
                names | interval._asdict() | {"difference": interval.value, "verdict": interval.verdict}
            )

    def masks(self, folder: Path, *names: str) -> None:
        self._files["/".join(["masks", *names])] = partial(shutil.copytree, folder)

    @property
    def folder(self) -> Path:
        """Where it is stored. A run that has a report is finished, and only the runner changes it."""
        out = self.settings.out_folder
        return out / BY_HAND if STAGE not in os.environ and (out / "report.pdf").exists() else out

    def store(self, finding: str) -> Path:
        """Returns the `folder`."""
        if STAGE in os.environ:
            self._write(Path(os.environ[STAGE]), finding)
        else:
            with staging(self.folder, self.notebook) as stage:
                self._write(stage, finding)
        return self.folder

    def _keep(self, name: str, entry: Stored, write: Callable[[Path], object]) -> None:
        self._parts["models"][name] = entry
        self._files[f"models/{name}"] = write

    def _write(self, stage: Path, finding: str) -> None:
        data = self.dataset
        results, comparisons = self._rows()
        digest = fingerprint(data.pixels.digests.tobytes(), data.catalog.to_csv(), data.classes)
        run = {
            "settings": self.settings.model_dump(mode="json", exclude=DECIDE_NOTHING),
            "data": vars(data.about) | {"digest": digest, "photos": len(data.catalog), "classes": data.classes},
            "seeds": list(range(vars(self.settings)["seeds"])),
            "hardware": hardware(),
            "versions": {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
        }
        record = {"format": FORMAT_VERSION, "notebook": self.notebook, "run": run, "finding": finding}
        record |= self._parts | {"read": sorted(self.settings._read - DECIDE_NOTHING), "offers": self.offers}
        record |= {"results": results, "comparisons": _plain(comparisons + self._parts["comparisons"])}
        write_json(stage / "record" / self.notebook / "record.json", record)
        for path, write in self._files.items():
            with atomic(stage / path) as file:
                write(file)

    def _rows(self) -> tuple[list[Stored], list[Stored]]:
        results = {}
        comparisons = {}
        tables: dict[str, pd.DataFrame] = {}
        for runs, variant, comparison in self._entries:
            for run in runs:
                row = {"notebook": self.notebook, **_names(run, self._variant(run, variant)), "seed": run.seed}
                table = run.predictions[_PER_PHOTO].round({"confidence": 3})
                # Other photos or other weights may come under the same name.
                while not tables.setdefault(stem := _stem(row), table).equals(table):
                    row["variant"] = f"{row['variant']} (again)".lstrip()
                if run.trace.shape[1] > 2 and variant != "oracle":
                    self._keep_table("traces", stem, run.trace)
                results[stem] = row | {
                    "labels_used": run.labels_used,
                    "photos": len(table),
                    **(dict.fromkeys(run.scores) if run.diverged else run.scores),
                    "predictions": self._keep_table("predictions", stem, table),
                    "diverged": run.diverged,
                    "settings": _plain(dataclasses.asdict(run.method)),
                }
            if comparison:
                shift = run.shift if len({one.shift for one in runs}) == 1 else "several"
                pairing = stem, shift, comparison["baseline"], comparison["metric"]
                comparisons[pairing] = row | comparison | {"shift": shift}
        return list(results.values()), list(comparisons.values())

    def _keep_table(self, kind: str, stem: str, table: pd.DataFrame) -> str:
        path = f"record/{self.notebook}/{kind}/{stem}.parquet"
        self._files[path] = partial(table.to_parquet, index=False, compression="zstd")
        return path

    def _variant(self, run: Evaluation, variant: str) -> str:
        """With the settings that tell it from the other rows of the same name, if there are any."""
        namesakes = [
            other.method
            for others, its_variant, _ in self._entries
            for other in others
            if _names(other, its_variant) == _names(run, variant)
        ]
        differing = [
            f"{name}={value}"
            for name, value in vars(run.method).items()
            if any(getattr(other, name, None) != value for other in namesakes)
        ]
        return ", ".join(filter(None, [variant, *differing]))


def _names(run: Evaluation, variant: str) -> Stored:
    return {
        "model": run.model,
        "method": run.method.name,
        "variant": variant,
        "protocol": run.protocol,
        "shift": run.shift,
        "split": run.split,
    }


def _stem(row: Stored) -> str:
    readable = _safe("-".join(str(row[part]) for part in KEY if row[part] != ""))
    return f"{readable[:150]}-{fingerprint(row)[:4]}"


def _file_name(checkpoint: Checkpoint) -> str:
    # Its content is in the name, so that a kept file is never overwritten with other weights.
    return f"{_safe(checkpoint.name)}-seed{checkpoint.seed}-{checkpoint.identity[:8]}.safetensors"


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)


def _plain(value: Any) -> Any:
    """As JSON can hold it, with None for NaN."""
    return json.loads(pd.Series([value], dtype=object).to_json(double_precision=15, default_handler=str))["0"]
