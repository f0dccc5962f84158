"""Every setting of a run, and the plain arguments that follow from them."""

import dataclasses
import math
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, FilePath, NonNegativeInt, PositiveInt, field_validator, model_validator

from ttt_utils.data.corruptions import check_corruption
from ttt_utils.data.simulator import Simulation
from ttt_utils.errors import StudyError, unknown
from ttt_utils.evaluation.continual import check_continual
from ttt_utils.evaluation.protocols import PROTOCOLS
from ttt_utils.methods import METHODS, Method
from ttt_utils.methods.own import method_names
from ttt_utils.models.backbone import Architecture, check_backbone
from ttt_utils.models.training import Recipe
from ttt_utils.study.fields import checked_fields
from ttt_utils.study.locations import default_data, home
from ttt_utils.study.sections import (
    Aggregation,
    Aware,
    Continual,
    Control,
    Explain,
    Names,
    Section,
    Tracking,
    split_names,
)
from ttt_utils.video.training import TrackerRecipe


def _candidates(values: Any) -> list[Any]:
    parts = split_names(values) if isinstance(values, str) else values
    return parts if isinstance(parts, list) and parts else [values]


class Settings(Section):
    profile: str
    dataset: Literal["simulated", "cct-night", "iwildcam", "cifar10", "cifar100", "flowers102", "davis", "own"]
    notebooks: Names
    data: Path | None = None
    out: Path | None = None
    cache: Path | None = None
    labels: FilePath | None = None
    camera_depth: NonNegativeInt | None = None
    seeds: PositiveInt = 1
    show_photos: bool = True
    state_cost: bool = True
    backbone: str
    pretrained: bool = False
    weights: Path | None = None
    frozen: bool = False  # fit a linear classifier on the backbone as it is, instead of training it
    stem: Literal["imagenet", "cifar"] = "imagenet"
    standardise: Literal["dataset", "photo"] = "dataset"
    height: Annotated[int, Field(ge=32, le=2048)]
    width: Annotated[int, Field(ge=32, le=2048)]
    epochs: PositiveInt
    training: dict[str, Any] = {}
    joint: dict[str, Any] = {}
    rotation: dict[str, Any] = {}
    rotation_norm: Literal["batch", "group"] = "batch"
    methods: Names
    protocols: Names = ["pooled", "per-camera"]
    tuning: dict[str, dict[str, Any]] = {}  # by method: a value fixes a setting, a list is its grid
    diagnostic_photos: PositiveInt = 100
    simulation: dict[str, Any] = {}
    control: Control = Control()
    explain: Explain = Explain()
    aware: Aware = Aware()
    continual: Continual = Continual()
    aggregation: Aggregation = Aggregation()
    tracking: Tracking = Tracking()
    offered: Names | None = None  # the methods of notebook 12; None: `methods` and camera-aware

    @field_validator("methods", "offered")
    @classmethod
    def _load_files(cls, names: list[str] | None) -> list[str] | None:
        return names and list(dict.fromkeys(found for name in names for found in method_names(name)))

    @model_validator(mode="after")
    def _check_names(self) -> "Settings":
        check_backbone(self.backbone)
        for name in (*self.methods, *self.tuning, *(self.control.methods or ()), *(self.offered or ())):
            self.method(name)
        for name in self.continual.methods:
            check_continual(self.method(name))
        if self.frozen:
            for name in (*self.methods, *(self.offered or ())):
                if name == "tttpp" or self.method(name).needs == "rotation":
                    raise StudyError(
                        f"{name} needs a head trained with the backbone. Leave it out, or set `frozen` to false."
                    )
        for name in set(self.protocols) - PROTOCOLS.keys():
            raise unknown("protocol", name, PROTOCOLS)
        for task in ("simclr", "rotation"):
            self.recipe(task)
        if self.dataset.startswith("cifar") or any("corruption" in notebook for notebook in self.notebooks):
            for name in (*self.control.corruptions, *self.control.tuned_on):
                check_corruption(name)
        if any("video" in notebook for notebook in self.notebooks):
            for name in self.tracking.shifts:
                check_corruption(name)
        for kind in self.tracking.training:
            self.tracker_recipe(kind)
        self.simulated()
        return self

    @property
    def out_folder(self) -> Path:
        return self.out or home() / "reports" / "runs" / self.profile

    @property
    def cache_folder(self) -> Path:
        return self.cache or self.out_folder / "cache"

    @property
    def data_folder(self) -> Path | None:
        """None when the simulator draws the data."""
        return self.data or (None if self.dataset == "simulated" else default_data(self.dataset))

    def simulated(self) -> Simulation:
        return Simulation(**checked_fields(Simulation, "simulation", self.simulation))

    def architecture(self) -> Architecture:
        # A timm name with a tag, such as resnet18.tv_in1k, names weights.
        pretrained = self.pretrained or "." in self.backbone
        return Architecture(self.backbone, pretrained, self.stem, "batch", self.standardise)

    def recipe(self, task: str) -> Recipe:
        """A second stage takes the first one's settings and half its epochs, unless its own section differs."""
        recipe = Recipe(epochs=self.epochs, **checked_fields(Recipe, "training", self.training, ("task", "epochs")))
        if task == "supervised":
            return recipe
        section = "rotation" if task == "rotation" else "joint"
        from_scratch = task == "rotation" and self.rotation_norm == "group"
        changes: dict[str, Any] = {"task": task, "epochs": self.epochs if from_scratch else math.ceil(self.epochs / 2)}
        return dataclasses.replace(
            recipe, **changes | checked_fields(Recipe, section, getattr(self, section), ("task",))
        )

    def tracker_recipe(self, kind: Any) -> TrackerRecipe:
        return TrackerRecipe(
            **checked_fields(TrackerRecipe, f"tracking.training.{kind}", self.tracking.training.get(kind, {}))
        )

    def method(self, name: str) -> Method:
        """With this profile's fixed settings; `grid` holds the rest."""
        if name not in METHODS:
            raise unknown("method", name, [*METHODS, "the path of a Python file"])
        return METHODS[name](**{key: values[0] for key, values in self._given(name).items()})

    def grid(self, name: str) -> dict[str, tuple[Any, ...]]:
        return {key: values for key, values in {**METHODS[name].grid, **self._given(name)}.items() if len(values) > 1}

    def _given(self, name: str) -> dict[str, tuple[Any, ...]]:
        return {
            key: tuple(
                checked_fields(METHODS[name], f"tuning.{name}", {key: value})[key] for value in _candidates(values)
            )
            for key, values in self.tuning.get(name, {}).items()
        }
