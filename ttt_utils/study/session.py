"""A notebook's handle on its run: its parameters, the cached calls that notebooks share, and its record."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ttt_utils.cluster import each
from ttt_utils.data.dataset import Dataset
from ttt_utils.device import tune_process
from ttt_utils.display import show
from ttt_utils.display.text import escape, listed
from ttt_utils.errors import StudyError, unknown
from ttt_utils.evaluation.evaluate import Evaluation, Tuning, evaluate, joined, tune
from ttt_utils.evaluation.protocols import PROTOCOLS, Protocol
from ttt_utils.methods.base import Method, Source
from ttt_utils.methods.camera_aware import LINEAR_PROBE
from ttt_utils.models.checkpoint import Checkpoint, is_checkpoint
from ttt_utils.models.foreign import RESNETS, as_checkpoint, class_list, foreign
from ttt_utils.models.model import is_zero_shot
from ttt_utils.models.training import pretrained, probed, train
from ttt_utils.models.zero_shot import zero_shot
from ttt_utils.study.locations import short
from ttt_utils.study.record import Record
from ttt_utils.study.runs import BY_HAND
from ttt_utils.study.settings import PARAMETERS, Settings, load_settings
from ttt_utils.study.sources import open_dataset

_DECIDE_THE_PHOTOS = {"dataset", "data", "domains", "simulation", "height", "width"}
Pair = tuple[list[Evaluation], list[Evaluation]]  # a method's runs and their baselines, one for each seed


class Study:
    def __init__(self, settings: Settings, dataset: Dataset | None = None, notebook: str = "", seed: int = 0) -> None:
        self.settings = settings
        self.first_seed = seed
        self.dataset = dataset or open_dataset(settings)
        self.record = Record(notebook, settings, self.dataset)
        self.parameters: dict[str, Any] = {}
        self._models: dict[tuple[str, int], Checkpoint] = {}
        self._tunings: dict[tuple[str, Protocol], Tuning] = {}

    @classmethod
    def open(cls, notebook: str, namespace: dict[str, Any]) -> "Study":
        """From a notebook's `globals()`, just after its parameters cell."""
        namespace.pop("study", None)  # or, after a mistake here, the cells below would go on with the last run's
        given = _take_parameters(namespace)
        profile, overrides = given.pop("profile"), given.pop("overrides")
        parameters = (overrides or {}) | {name: value for name, value in given.items() if value is not None}
        tune_process()
        study = cls(load_settings(profile, parameters), notebook=notebook)
        study.parameters = parameters
        about = study.dataset.about
        show.begin(about)
        warning = "**SIMULATED DATA.** " if about.simulated else ""
        show.text(f"{warning}Profile {escape(study.settings.profile)}: {escape(about.name)}.", skip=True)
        return study

    @property
    def seeds(self) -> range:
        return range(self.first_seed, self.first_seed + self.settings.seeds)

    @cached_property
    def folds(self) -> list["Study"]:
        """Each with its own cameras, seed, models and tuning. Without cross-validation, just this study."""
        if not self.settings.folds:
            return [self]
        if self.settings.checkpoint:
            raise StudyError("A finished checkpoint may have seen the cameras of every fold. Set `folds` to 0.")
        settings = self.settings.varied({"seeds": 1, "folds": 0})
        return [Study(settings, data, seed=seed) for seed, data in enumerate(self.dataset.folds(self.settings.folds))]

    def over_folds(self, trial: Callable[["Study"], Pair]) -> Pair:
        """`trial` of each fold, joined: every photo is scored once, by a model that never saw its camera."""
        if not self.settings.folds:
            return trial(self)
        sides = zip(*each(trial, self.folds, "Folds"), strict=True)
        runs, baselines = (replace(joined([run for (run,) in side]), split="folds") for side in sides)
        return [runs], [baselines]

    def tested(self, name: str, protocol: Protocol, watch: int = 0, **changes: Any) -> Pair:
        """Over the folds, with the settings that each one's validation cameras chose, and then `changes`."""
        return self.over_folds(
            lambda fold: fold.paired(replace(fold.tuned(name, protocol).best, **changes), protocol, watch)
        )

    @property
    def protocols(self) -> list[Protocol]:
        return [PROTOCOLS[name] for name in self.settings.protocols]

    def variant(self, parameters: Mapping[str, Any] | None = None, dataset: Dataset | None = None) -> "Study":
        """A side experiment with one seed, and other parameters or other data. Its models stay in the cache."""
        settings = self.settings.varied({"seeds": 1, **(parameters or {})})
        same_photos = settings.model_dump(include=_DECIDE_THE_PHOTOS) == self.settings.model_dump(
            include=_DECIDE_THE_PHOTOS
        )
        return Study(settings, dataset or (self.dataset if same_photos else None), seed=self.first_seed)

    def model(self, task: str = "simclr", seed: int | None = None) -> Checkpoint:
        """The calls of notebook 03, repeated: they train only what the cache lacks."""
        seed = self.first_seed if seed is None else seed
        if (task, seed) not in self._models:
            self._models[task, seed] = self.record.model(self._made(task, seed))
        return self._models[task, seed]

    def _made(self, task: str, seed: int) -> Checkpoint:
        settings, data = self.settings, self.dataset
        if settings.dataset == "davis":
            raise StudyError("DAVIS has no classes to learn. Run notebook 11 with it, or choose another profile.")
        if settings.checkpoint:
            return _own_checkpoint(settings.checkpoint, settings, data)
        if is_zero_shot(settings.backbone):
            named = zero_shot(data, settings.backbone)
            return probed(data, named) if settings.frozen and task != "pretrained" else named
        architecture = settings.architecture()
        if task == "pretrained":
            if not settings.frozen and (settings.aware.fine_tuned or not (architecture.pretrained or settings.weights)):
                return self.model("simclr", seed)
            # A zoom into a dark corner needs its own contrast.
            return pretrained(data, replace(architecture, standardise="photo"), seed, settings.weights)
        if settings.frozen:
            return probed(data, pretrained(data, architecture, seed, settings.weights))
        if task == "supervised":
            return train(data, architecture, settings.recipe(task), seed, settings.weights)
        if task == "rotation" and settings.rotation_norm == "group":
            return train(data, replace(architecture, norm="group"), settings.recipe(task), seed)
        return train(data, self.model("supervised", seed), settings.recipe(task), seed)

    def tuned(self, name: str, protocol: Protocol) -> Tuning:
        """Tuned once, with the first seed, on the validation split."""
        if (name, protocol) not in self._tunings:
            method = self.settings.method(name)
            tuning = tune(self.dataset, self.model(method.needs), method, protocol, self.settings.grid(name))
            self._tunings[name, protocol] = self.record.tuning(tuning)
        return self._tunings[name, protocol]

    def runs(self, method: Method, protocol: Protocol, data: Dataset | None = None, watch: int = 0) -> list[Evaluation]:
        """On the test split, once per seed."""

        def run(seed: int) -> Evaluation:
            return evaluate(
                data or self.dataset, self.model(method.needs, seed), method, protocol, seed=seed, watch=watch
            )

        return each(run, self.seeds, "Seeds")

    def baselines(self, method: Method, protocol: Protocol, data: Dataset | None = None) -> list[Evaluation]:
        """The same models as `runs` adapts, unadapted. One with no classifier of its own gets a linear probe."""
        plain = LINEAR_PROBE if self.model(method.needs).task == "pretrained" else Source()
        return [
            evaluate(data or self.dataset, self.model(method.needs, seed), plain, protocol, seed=seed)
            for seed in self.seeds
        ]

    def paired(self, method: Method, protocol: Protocol, watch: int = 0) -> Pair:
        return self.runs(method, protocol, watch=watch), self.baselines(method, protocol)

    def finish(self, summary: str, *details: object, of_photos: bool = True) -> None:
        """Store the record and show the finding. The report opens with `summary`; empty `details` are left out."""
        simulated = "*On simulated data:* " if self.dataset.about.simulated and of_photos else ""
        finding = f"{simulated}{summary}\n{' '.join(map(str, filter(None, details)))}"
        folder = self.record.store(finding)
        read = self.settings._read
        effective = {name: value for name, value in self.parameters.items() if name.partition(".")[0] in read}
        unused = self.parameters.keys() - effective.keys() - {"notebooks", "state_cost", "title"}
        show.text(f"**Finding.** {finding}", finding=True)
        lines = [f"Parameters that took effect: {listed(f'{name} = {value}' for name, value in effective.items())}."]
        if unused:
            lines.append(f"Not used by this notebook: {listed(sorted(unused))}.")
        if folder.name == BY_HAND:
            lines.append(f"The report is unchanged, and these results are in {escape(short(folder))}.")
        show.text(" ".join(lines), skip=True)


def _take_parameters(namespace: dict[str, Any]) -> dict[str, Any]:
    """They are taken out, so that a parameters cell which fails cannot leave the last run's values standing."""
    names = list(namespace)
    given = {name: namespace.pop(name) for name in PARAMETERS if name in namespace}
    if not given.keys() >= {"profile", "overrides"}:
        raise StudyError("The parameters cell has not run to its end. Run it, and then this cell.")
    # A namespace keeps its order, so what follows `profile` is new. A near miss may be a name that a later cell uses.
    for place, name in enumerate(names):
        is_value = (
            name in namespace
            and name.islower()
            and name[0] != "_"
            and isinstance(namespace[name], str | int | float | list | dict)
        )
        if is_value and (place > names.index("profile") or difflib.get_close_matches(name, PARAMETERS, cutoff=0.85)):
            del namespace[name]
            raise StudyError(
                f"{unknown('parameter', name, PARAMETERS)} Other settings go in `overrides`, and your own constants "
                "in capitals."
            )
    return given


def _own_checkpoint(file: Path, settings: Settings, data: Dataset) -> Checkpoint:
    if is_checkpoint(file):
        return Checkpoint(file)
    names = class_list(settings.classes) if settings.classes else list(data.classes)
    for name in set(data.classes) - set(names):
        raise unknown(f"class in {settings.classes}:", name, names)
    is_resnet = settings.backbone.partition(".")[0] in RESNETS  # whose depth is recognised
    model = foreign(file, names, None if is_resnet else settings.backbone, (settings.height, settings.width))
    for parameter in model.classifier.parameters():
        parameter.data = parameter.data[[names.index(name) for name in data.classes]]
    model.spec = replace(model.spec, classes=data.classes)
    return Checkpoint(as_checkpoint(data.cache, model))
