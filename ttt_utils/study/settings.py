"""Every setting of a run, and the plain arguments that follow from them."""

import dataclasses
import math
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    DirectoryPath,
    Field,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from ttt_utils.data.corruptions import BENCHMARK, check_corruption
from ttt_utils.data.simulator import Simulation
from ttt_utils.data.views import POLICIES
from ttt_utils.errors import StudyError, unknown
from ttt_utils.evaluation.protocols import PROTOCOLS
from ttt_utils.methods import METHODS, Method
from ttt_utils.models.backbone import Architecture, check_backbone
from ttt_utils.models.training import Recipe
from ttt_utils.study.locations import default_data, home


def _names(value: Any) -> Any:
    parts = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
    return list(dict.fromkeys(part for part in parts if part)) if isinstance(parts, list) else parts


def _candidates(values: Any) -> list[Any]:
    parts = _names(values) if isinstance(values, str) else values
    return parts if isinstance(parts, list) and parts else [values]


Names = Annotated[list[str], BeforeValidator(_names), Field(min_length=1)]
_CHOICES = {
    "optimiser": ("adamw", "sgd"),
    "schedule": ("cosine", "constant"),
    "keep": ("best", "last"),
    "views": POLICIES,
}
_COUNTS = ("epochs", "batch_size", "steps", "copies", "queue", "neighbours", "supports", "fisher_photos", "references")
_SHARES = ("weight", "appearance_shift", "label_shift", "zoom", "doubt")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Control(Section):
    """Notebook 08."""

    corruptions: Names = list(BENCHMARK)
    tuned_on: Names = ["gaussian_noise", "motion_blur", "fog", "pixelate"]
    severity: Annotated[int, Field(ge=1, le=5)] | None = None  # None: chosen on the validation split
    official: Path | None = None  # a folder of the published CIFAR-C arrays
    methods: Names | None = None  # None: the run's `methods`
    episodic_photos: PositiveInt = 250
    queue_ablation: list[tuple[PositiveInt, PositiveInt]] = []  # batch size, batches in the queue
    moons_seeds: PositiveInt = 10
    moons_steps: PositiveInt = 50_000


EXPERIMENTS = ("ladder", "weak-source", "pretext", "domains", "species", "shift-map")


class Explain(Section):
    """The ladder of notebooks 03 and 04, and the hypotheses of notebook 06."""

    experiments: Annotated[list[Literal[EXPERIMENTS]], BeforeValidator(_names)] = list(EXPERIMENTS)  # type: ignore[valid-type]
    draws: PositiveInt = 3  # of the adaptation sets for each number of cameras
    stream_photos: Annotated[int, Field(ge=2)] = 48  # in each balanced or skewed stream
    map_levels: Annotated[int, Field(ge=2)] = 3  # of each kind of simulated shift


class Aware(Section):
    """Notebook 07."""

    fine_tuned: bool = False  # build on the source model, as a backbone that is not pretrained always does
    folds: Annotated[int, Field(ge=0)] = 4  # of the training cameras; the validation cameras are one more
    least_photos: PositiveInt = 15  # for a training camera to be held out
    limits: list[PositiveInt] = [1, 2, 5, 10, 25]  # on the photos that the method may look at per camera
    variants: dict[str, dict[str, Any]] | None = None  # by name, the parameters of a run with another backbone or size
    one_camera: DirectoryPath | None = None  # a folder for the sanity check


class Settings(Section):
    profile: str
    dataset: Literal["simulated", "cct-night", "iwildcam", "cifar10", "cifar100"]
    notebooks: Names
    data: Path | None = None
    out: Path | None = None
    cache: Path | None = None
    seeds: PositiveInt = 1
    show_photos: bool = True
    state_cost: bool = False
    backbone: str
    pretrained: bool = False
    weights: Path | None = None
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

    @model_validator(mode="after")
    def _check_names(self) -> "Settings":
        check_backbone(self.backbone)
        for name in (*self.methods, *self.tuning, *(self.control.methods or ())):
            self.method(name)
        for name in set(self.protocols) - PROTOCOLS.keys():
            raise unknown("protocol", name, PROTOCOLS)
        for task in ("simclr", "rotation"):
            self.recipe(task)
        if any("corruption" in notebook for notebook in self.notebooks):
            for name in (*self.control.corruptions, *self.control.tuned_on):
                check_corruption(name)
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
        return Simulation(**_checked(Simulation, "simulation", self.simulation))

    def architecture(self) -> Architecture:
        # A timm name with a tag, such as resnet18.tv_in1k, names weights.
        pretrained = self.pretrained or "." in self.backbone
        return Architecture(self.backbone, pretrained, self.stem, "batch", self.standardise)

    def recipe(self, task: str) -> Recipe:
        """A second stage takes the first one's settings and half its epochs, unless its own section differs."""
        recipe = Recipe(epochs=self.epochs, **_checked(Recipe, "training", self.training, ("task", "epochs")))
        if task == "supervised":
            return recipe
        section = "rotation" if task == "rotation" else "joint"
        from_scratch = task == "rotation" and self.rotation_norm == "group"
        changes: dict[str, Any] = {"task": task, "epochs": self.epochs if from_scratch else math.ceil(self.epochs / 2)}
        return dataclasses.replace(recipe, **changes | _checked(Recipe, section, getattr(self, section), ("task",)))

    def method(self, name: str) -> Method:
        """With this profile's fixed settings; `grid` holds the rest."""
        if name not in METHODS:
            raise unknown("method", name, METHODS)
        return METHODS[name](**{key: values[0] for key, values in self._given(name).items()})

    def grid(self, name: str) -> dict[str, tuple[Any, ...]]:
        return {key: values for key, values in {**METHODS[name].grid, **self._given(name)}.items() if len(values) > 1}

    def _given(self, name: str) -> dict[str, tuple[Any, ...]]:
        return {
            key: tuple(_checked(METHODS[name], f"tuning.{name}", {key: value})[key] for value in _candidates(values))
            for key, values in self.tuning.get(name, {}).items()
        }


def _checked(kind: type, section: str, given: dict[str, Any], reserved: tuple[str, ...] = ()) -> dict[str, Any]:
    """`given` as fields of the dataclass `kind`, each of the right type and in range."""
    known, checked = [field.name for field in dataclasses.fields(kind) if field.name not in reserved], {}
    for name, value in given.items():
        if name == "epochs" and name in reserved:
            raise StudyError(f"Unknown parameter '{section}.epochs'. Set `epochs` itself.")
        if name not in known:
            raise unknown("parameter", f"{section}.{name}", (f"{section}.{field}" for field in known))
        wanted = get_type_hints(kind)[name]
        if name in _CHOICES:
            wanted = Literal[tuple(_CHOICES[name])]
        elif name == "shrinkage":
            wanted = Annotated[float, Field(ge=0.001, le=1)]  # with none, the covariance has no inverse
        elif wanted in (int, float):
            lowest = 1 if name in _COUNTS or name.endswith(("_cameras", "_camera")) else 0
            wanted = Annotated[wanted, Field(ge=lowest, le=1 if name in _SHARES else None, allow_inf_nan=False)]
        try:
            checked[name] = TypeAdapter(wanted).validate_python(value)
        except ValidationError as error:
            raise StudyError(
                f"The parameter '{section}.{name}' cannot be {value!r}. {error.errors()[0]['msg']}."
            ) from None
    return checked
