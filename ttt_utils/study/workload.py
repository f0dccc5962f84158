"""How much each notebook computes, in training passes: forward and backward, of one photo. A frozen pass is a third."""

import math
from collections.abc import Iterable

import pandas as pd
import torch
from torch.utils.flop_counter import FlopCounterMode

from ttt_utils.models.backbone import build_encoder
from ttt_utils.study.profile import varied
from ttt_utils.study.settings import Settings

Work = dict[object, float]  # by what it is, since notebooks share what they have in common


class Workload:
    def __init__(self, settings: Settings, catalog: pd.DataFrame) -> None:
        self.settings, self.catalog = settings, catalog
        self.train, self.val, self.test = ((catalog["split"] == split).sum() for split in ("train", "val", "test"))

    def passes(self, numbers: Iterable[str]) -> float:
        settings, wanted = self.settings, self.settings.explain.experiments
        first, second = self._training("supervised"), self._training("simclr")
        tttpp, protocols = settings.method("tttpp").cost() * self.test, settings.protocols
        experiments = {
            "weak-source": 0.4 * (first + second) + 2 * tttpp,
            "pretext": 2 * second + 2.7 * tttpp,
            "domains": 0.3 * settings.explain.draws * tttpp,
            "species": 2 * tttpp * min(1, settings.explain.stream_photos * self._cameras("test") / max(1, self.test)),
            "shift-map": 1.3 * settings.explain.map_levels**2 * tttpp * (settings.data_folder is None),
        }
        ladder: Work = {"ladder": (2 * first + 1.7 * second) * ("ladder" in wanted)}
        by_number = {
            "03": lambda: self._models("simclr") | self._models("supcon") | ladder,
            "04": lambda: (
                self._compared(["tttpp"], protocols[:1]) | ladder | {4: (2.5 + 4.4 * bool(ladder["ladder"])) * tttpp}
            ),
            "05": lambda: self._compared(settings.methods, protocols),
            "06": lambda: (
                self._compared(settings.methods, protocols[-1:]) | {name: experiments.get(name, 0) for name in wanted}
            ),
            "07": lambda: self._compared(settings.methods, protocols) | {7: self._camera_aware(first + second)},
            "08": self._corruptions,
            "09": self._continual,
            "10": self._views,
            "12": lambda: self._compared(settings.offered or [*settings.methods, "camera-aware"], ["per-camera"]),
        }
        return sum(
            {name: count for number in numbers for name, count in by_number.get(number, dict)().items()}.values()
        )

    def _cameras(self, split: str) -> int:
        return self.catalog["camera"][self.catalog["split"] == split].nunique()

    def _training(self, task: str) -> float:
        return self.settings.recipe(task).epochs * ((1 if task == "supervised" else 2) * self.train + self.val / 3)

    def _models(self, task: str) -> Work:
        if self.settings.frozen or task == "pretrained":
            return {task: self.train * (2 if task == "pretrained" else 1) / 3}
        return {stage: self.settings.seeds * self._training(stage) for stage in ("supervised", task)}

    def _compared(self, names: list[str], protocols: list[str], val: float = 1, test: float = 1) -> Work:
        """On so many times the `val` and `test` photos."""
        work: Work = {}
        for name in names:
            method, candidates = self.settings.method(name), math.prod(map(len, self.settings.grid(name).values()))
            photos = candidates * val * self.val + self.settings.seeds * test * self.test
            work |= self._models(method.needs)
            for protocol in protocols:
                shared = "source" if method.shares_pass else name
                work[shared, method.episodic or method.shares_pass or protocol, val, test] = method.cost() * photos
        return work

    def _camera_aware(self, model: float) -> float:
        plan, photos = self.settings.aware, self.train + self.val
        held_out = self.val + bool(plan.folds) * self.train
        others = sum(self._relative(parameters) for parameters in (plan.variants or {}).values())
        return plan.folds * model + (4 + others) * photos + (12 + others) * held_out + 8 * self.test

    def _corruptions(self) -> Work:
        plan, shifts = self.settings.control, 1 + len(self.settings.control.corruptions)
        work: Work = {8: 0.3 * len(plan.queue_ablation) * self.settings.method("tttpp").cost() * self.test}
        for name in plan.methods or self.settings.methods:
            val, test = (
                min(1, plan.episodic_photos / count) if name == "ttt" else 1 for count in (self.val, self.test)
            )
            work |= self._compared([name], ["pooled"], len(plan.tuned_on) * val, shifts * test)
        return work

    def _continual(self) -> Work:
        plan, total = self.settings.continual, 0.0
        settings, shifts = varied(self.settings, {"tuning": plan.tuning}), len(self.settings.control.corruptions)
        val, test = (
            count if self._cameras("test") > 1 else shifts * min(count, plan.photos) for count in (self.val, self.test)
        )
        for name in plan.methods:
            runs = len(plan.noise) + plan.passes - 1 + {"cotta": 1, "noise-robust": 7}.get(name, 0)
            total += settings.method(name).cost() * (
                math.prod(map(len, settings.grid(name).values())) * val + runs * test
            )
        return self._models("simclr") | {9: total}

    def _views(self) -> Work:
        plan, view = self.settings.aggregation, (self.val + self.test) / 4
        total = view * (30 * self.settings.seeds + bool(plan.magnitudes) * 12 * (1 + plan.magnitudes))
        for others, views in ((plan.models, 30), (plan.larger, 1)):
            total += sum(map(self._relative, (others or {}).values())) * (self._training(plan.task) + views * view)
        return self._models(plan.task) | {10: total}

    def _relative(self, parameters: dict[str, object]) -> float:
        """The arithmetic of another backbone or size, as a multiple of this one's."""
        return arithmetic(varied(self.settings, parameters)) / arithmetic(self.settings)


def arithmetic(settings: Settings) -> int:
    """Floating-point operations in the forward pass of one photo."""
    size = settings.height, settings.width
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        build_encoder(settings.architecture(), size).eval()(torch.empty(1, 3, *size))
    return counter.get_total_flops()
