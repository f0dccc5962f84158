"""Settings and data, and the cached calls that follow from them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ttt_utils.cluster import each
from ttt_utils.data.cifar import load_cifar
from ttt_utils.data.dataset import Dataset, load_dataset
from ttt_utils.data.flowers import load_flowers
from ttt_utils.data.own import load_own
from ttt_utils.data.simulator import simulate
from ttt_utils.data.survey import Survey, check_apart
from ttt_utils.errors import StudyError
from ttt_utils.evaluation.evaluate import Evaluation, evaluate
from ttt_utils.evaluation.protocols import PROTOCOLS, Protocol
from ttt_utils.evaluation.tuning import Tuning, tune
from ttt_utils.methods import Method, Source
from ttt_utils.methods.linear_probe import LinearProbe
from ttt_utils.models.checkpoint import Checkpoint
from ttt_utils.models.pretrained import pretrained
from ttt_utils.models.probed import probed
from ttt_utils.models.training import train
from ttt_utils.study.profile import varied
from ttt_utils.study.settings import Settings
from ttt_utils.video.clips import load_davis
from ttt_utils.video.simulator import simulate_clips

_DECIDE_THE_PHOTOS = ("dataset", "data", "simulation", "height", "width")


class Bench:
    """For side experiments, whose models stay in the cache. A `Study` also keeps them in its models folder."""

    def __init__(self, settings: Settings, dataset: Dataset | None = None) -> None:
        self.settings, self.dataset = settings, dataset or open_dataset(settings)
        self.seeds = range(settings.seeds)
        self.protocols = [PROTOCOLS[name] for name in settings.protocols]
        self._checkpoints: dict[tuple[str, int], Checkpoint] = {}

    def variant(self, parameters: Mapping[str, Any] | None = None, dataset: Dataset | None = None) -> "Bench":
        """With one seed, and other parameters or other data."""
        settings = varied(self.settings, {"seeds": 1, **(parameters or {})})
        same_photos = all(getattr(settings, name) == getattr(self.settings, name) for name in _DECIDE_THE_PHOTOS)
        return Bench(settings, dataset or (self.dataset if same_photos else None))

    def model(self, task: str = "simclr", seed: int = 0) -> Checkpoint:
        """The calls of notebook 03, repeated: they train only what the cache lacks."""
        if (task, seed) not in self._checkpoints:
            self._checkpoints[task, seed] = self.keep_model(self._made(task, seed))
        return self._checkpoints[task, seed]

    def _made(self, task: str, seed: int) -> Checkpoint:
        settings, architecture = self.settings, self.settings.architecture()
        if settings.dataset == "davis":
            raise StudyError("DAVIS has no classes to learn. Run notebook 11 with it, or choose another profile.")
        if settings.frozen and task != "pretrained":
            return probed(self.dataset, pretrained(self.dataset, architecture, seed, settings.weights))
        if task == "pretrained":
            if not settings.frozen and (settings.aware.fine_tuned or not (architecture.pretrained or settings.weights)):
                return self.model("simclr", seed)
            # A zoom into a dark corner needs its own contrast.
            return pretrained(self.dataset, replace(architecture, standardise="photo"), seed, settings.weights)
        recipe = settings.recipe(task)
        if task == "supervised":
            return train(self.dataset, architecture, recipe, seed, settings.weights)
        if task == "rotation" and settings.rotation_norm == "group":
            return train(self.dataset, replace(architecture, norm="group"), recipe, seed)
        return train(self.dataset, self.model("supervised", seed), recipe, seed)

    def video_folder(self) -> Path:
        if self.settings.dataset == "davis" and self.settings.data_folder:
            return self.settings.data_folder
        if not self.dataset.about.simulated:
            raise StudyError(f"{self.dataset.about.name} has no videos. Use the profile `davis` or `demo`.")
        return simulate_clips(self.dataset.cache)

    def tuned(self, name: str, protocol: Protocol, data: Sequence[Dataset] | None = None) -> Tuning:
        """Tuned once, with the first seed, on the validation split."""
        method = self.settings.method(name)
        return self.keep_tuning(
            tune(data or self.dataset, self.model(method.needs), method, protocol, self.settings.grid(name))
        )

    def runs(self, method: Method, protocol: Protocol, data: Dataset | None = None, watch: int = 0) -> list[Evaluation]:
        """On the test split, once per seed."""

        def run(seed: int) -> Evaluation:
            self.keep_prepared(model := self.model(method.needs, seed), method)
            return evaluate(data or self.dataset, model, method, protocol, watch=watch)

        return each(run, self.seeds, "Seeds")

    def baselines(self, method: Method, protocol: Protocol, data: Dataset | None = None) -> list[Evaluation]:
        """The same models as `runs` adapts, unadapted. One with no classifier of its own gets a linear probe."""
        plain = LinearProbe() if self.model(method.needs).task == "pretrained" else Source()
        return [evaluate(data or self.dataset, self.model(method.needs, seed), plain, protocol) for seed in self.seeds]

    def keep_model(self, checkpoint: Checkpoint) -> Checkpoint:
        return checkpoint

    def keep_tuning(self, tuning: Tuning) -> Tuning:
        return tuning

    def keep_prepared(self, checkpoint: Checkpoint, method: Method) -> None:
        pass


def open_dataset(settings: Settings) -> Dataset:
    cache = settings.cache_folder
    if settings.dataset == "own":
        return open_survey(settings).data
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
    load = {"flowers102": load_flowers, "davis": load_davis}.get(settings.dataset, load_dataset)
    return load(folder, (settings.height, settings.width), cache)


def open_survey(settings: Settings) -> Survey:
    if settings.data is None:
        raise StudyError("The profile `own` needs your photos. Name their folder with --data.")
    check_apart(settings.data, settings.out_folder, settings.cache_folder)
    size = settings.height, settings.width
    return load_own(settings.data, size, settings.cache_folder, settings.labels, settings.camera_depth)
