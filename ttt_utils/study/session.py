"""A notebook's handle on its run: the settings, the calls that notebooks share, and what it records."""

import ast
import dataclasses
import json
import os
import platform
import shutil
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from ttt_utils.data.cifar import load_cifar
from ttt_utils.data.dataset import Dataset, load_dataset
from ttt_utils.data.simulator import simulate
from ttt_utils.device import hardware
from ttt_utils.display import show
from ttt_utils.errors import StudyError, unknown
from ttt_utils.evaluation.adaptation import prepare
from ttt_utils.evaluation.evaluate import Evaluation, evaluate
from ttt_utils.evaluation.protocols import PROTOCOLS, Protocol
from ttt_utils.evaluation.tuning import Tuning, tune
from ttt_utils.files import atomic
from ttt_utils.fingerprint import fingerprint
from ttt_utils.methods import Method, Source
from ttt_utils.models.checkpoint import Checkpoint
from ttt_utils.models.training import train
from ttt_utils.study.profile import load_settings
from ttt_utils.study.record import table_path, write_record
from ttt_utils.study.settings import Settings

PARAMETERS = ("profile", "data", "out", "seeds", "backbone", "epochs", "methods", "show_photos", "overrides")
LIBRARIES = ("ttt-utils", "torch", "torchvision", "timm", "numpy", "pandas", "pillow")


class Study:
    def __init__(self, notebook: str, settings: Settings) -> None:
        self.notebook, self.settings = notebook, settings
        self.seeds = range(settings.seeds)
        self.protocols = [PROTOCOLS[name] for name in settings.protocols]
        self._checkpoints: dict[tuple[str, int], Checkpoint] = {}
        self._tables: dict[str, pd.DataFrame] = {}
        self._results: dict[str, dict[str, Any]] = {}
        self._record: dict[str, Any] = {"notes": {}, "models": {}, "tuned": {}}

    @classmethod
    def open(cls, notebook: str, namespace: Mapping[str, Any]) -> "Study":
        """From a notebook's `globals()`, just after its parameters cell."""
        _refuse_unknown_injections(namespace.get("In", ()))
        given = {name: namespace[name] for name in PARAMETERS if namespace.get(name) is not None}
        profile, overrides = given.pop("profile"), given.pop("overrides", {})
        study = cls(notebook, load_settings(profile, overrides | given))
        show.begin(study.settings.profile, study.dataset.about)
        return study

    @cached_property
    def dataset(self) -> Dataset:
        return open_dataset(self.settings)

    def model(self, task: str = "simclr", seed: int = 0) -> Checkpoint:
        """The calls of notebook 03, repeated: they train only what the cache lacks."""
        if (task, seed) not in self._checkpoints:
            settings, recipe = self.settings, self.settings.recipe(task)
            if task == "supervised":
                checkpoint = train(self.dataset, settings.architecture(), recipe, seed, settings.weights)
            elif task == "rotation" and settings.rotation_norm == "group":
                checkpoint = train(
                    self.dataset, dataclasses.replace(settings.architecture(), norm="group"), recipe, seed
                )
            else:
                checkpoint = train(self.dataset, self.model("supervised", seed), recipe, seed)
            self._checkpoints[task, seed] = self.keep_model(checkpoint)
        return self._checkpoints[task, seed]

    def tuned(self, name: str, protocol: Protocol, data: Sequence[Dataset] | None = None) -> Tuning:
        """Tuned once, with the first seed, on the validation split."""
        method = self.settings.method(name)
        return self.keep_tuning(
            tune(data or self.dataset, self.model(method.needs), method, protocol, self.settings.grid(name))
        )

    def runs(self, method: Method, protocol: Protocol, data: Dataset | None = None, watch: int = 0) -> list[Evaluation]:
        """On the test split, once per seed."""
        models = [self.model(method.needs, seed) for seed in self.seeds]
        for model in models:
            self.keep_prepared(model, method)
        return [evaluate(data or self.dataset, model, method, protocol, watch=watch) for model in models]

    def baselines(self, method: Method, protocol: Protocol, data: Dataset | None = None) -> list[Evaluation]:
        """The same models as `runs` adapts, unadapted."""
        return [
            evaluate(data or self.dataset, self.model(method.needs, seed), Source(), protocol) for seed in self.seeds
        ]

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

    def note(self, **values: Any) -> None:
        """Record numbers that are not scores of a method."""
        self._record["notes"] |= json.loads(pd.Series(values, dtype=object).to_json())

    def finish(self, finding: str) -> None:
        """Store the record and show the notebook's finding."""
        about, catalog = self.dataset.about, self.dataset.catalog
        run = {
            "settings": self.settings.model_dump(mode="json", exclude={"notebooks", "data", "out", "cache"}),
            "data": dataclasses.asdict(about) | {"digest": _digest(self.dataset), "photos": len(catalog)},
            "seeds": list(self.seeds),
            "hardware": hardware(),
            "versions": {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
        }
        record = {"run": run, "finding": finding, "results": list(self._results.values()), **self._record}
        write_record(self.settings.out_folder, self.notebook, record, self._tables)
        show.finding(finding)

    def _keep(self, cached: Path, name: str, entry: dict[str, Any]) -> None:
        # The cache key is in the name, so that a kept file is never overwritten with other weights.
        kept = self.settings.out_folder / "models" / f"{name}-{cached.stem[:8]}.safetensors"
        if not kept.exists():
            with atomic(kept) as partial:
                shutil.copyfile(cached, partial)
        self._record["models"][kept.name] = entry


def open_dataset(settings: Settings) -> Dataset:
    cache = settings.cache_folder
    try:
        for folder in (settings.out_folder, cache):
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StudyError(
            f"Cannot write to {error.filename} ({os.strerror(error.errno or 0)}). Choose another --out."
        ) from None
    folder = settings.data_folder or simulate(settings.simulated(), cache)
    if settings.dataset.startswith("cifar"):
        return load_cifar(folder, cache)
    return load_dataset(folder, (settings.height, settings.width), cache)


def _digest(data: Dataset) -> str:
    return fingerprint(data.pixels.digests.tobytes(), data.catalog.to_csv(), data.classes)


def _refuse_unknown_injections(cells: Sequence[str]) -> None:
    """papermill itself only warns about a parameter that the notebook does not have."""
    for cell in cells:
        if cell.startswith("# Parameters\n"):
            for node in ast.walk(ast.parse(cell)):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id not in PARAMETERS:
                    raise unknown("parameter", node.id, PARAMETERS)
