"""Every setting of a run, and the plain arguments that follow from them."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    DirectoryPath,
    Field,
    FilePath,
    PrivateAttr,
    field_validator,
    model_validator,
)

from ttt_utils.data.shifts import BENCHMARK, check_corruption
from ttt_utils.data.simulator import Simulation
from ttt_utils.errors import Amount, Count, Share, StudyError, Whole, unknown, validated
from ttt_utils.evaluation.protocols import PROTOCOLS
from ttt_utils.evaluation.streams import check_continual
from ttt_utils.methods import Method
from ttt_utils.methods.own import method_class, method_names
from ttt_utils.models.model import Architecture, check_backbone
from ttt_utils.models.towers import SIGLIP
from ttt_utils.models.training import Recipe
from ttt_utils.study.locations import default_data, home, read_profile, with_parameters
from ttt_utils.video.training import TrackerRecipe

# Of every notebook.
PARAMETERS = ("profile", "data", "out", "seeds", "backbone", "epochs", "methods", "show_photos", "overrides")


def split_names(value: Any) -> Any:
    parts = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
    return list(dict.fromkeys(part for part in parts if part != "")) if isinstance(parts, list) else parts


T = TypeVar("T")
Listed = Annotated[list[T], BeforeValidator(split_names)]  # or text with commas
Names = Annotated[Listed[str], Field(min_length=1)]
Severity = Annotated[int, Field(ge=1, le=5)]
Several = Annotated[int, Field(ge=2)]
Side = Annotated[int, Field(ge=32, le=2048)]  # in pixels
Parameters = dict[str, Any]  # checked when the recipe, the method or the variant is made from them
ByName = dict[str, Parameters]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Control(Section):
    """Notebook 08."""

    corruptions: Names = list(BENCHMARK)
    tuned_on: Names = ["gaussian_noise", "motion_blur", "fog", "pixelate"]
    severity: Severity | None = None  # None: chosen on the validation split
    official: Path | None = None  # a folder of the published CIFAR-C arrays
    methods: Names | None = None  # None: the run's `methods`
    episodic_photos: Count = 250
    clean_lr: Amount | None = None  # TTT also scores every clean image, at this learning rate and at the tuned one
    queue_ablation: list[tuple[Count, Count]] = []  # batch size, batches in the queue
    moons_seeds: Count = 10
    moons_steps: Count = 50_000


EXPERIMENTS = (
    "ladder",
    "like-views",
    "weak-source",
    "pretext",
    "domains",
    "species",
    "small-animal",
    "label-shift",
    "shift-map",
)


class Explain(Section):
    """The ladder of notebooks 03 and 04, and the hypotheses of notebook 06."""

    experiments: Listed[Literal[EXPERIMENTS]] = list(EXPERIMENTS)  # type: ignore[valid-type]
    draws: Count = 3  # of the adaptation sets for each number of cameras
    stream_photos: Several = 48  # the most that a group adapts on, or a camera is padded with
    stronger: Parameters | None = None  # the parameters of a run with a stronger source model
    map_levels: Several = 3  # of each kind of simulated shift


class Aware(Section):
    """Notebook 07."""

    fine_tuned: bool = False  # build on the source model, as a backbone that is not pretrained always does
    folds: Whole = 4  # of the training cameras; the validation cameras are one more
    least_photos: Count = 15  # for a training camera to be held out
    limits: list[Count] = [1, 2, 5, 10, 25]  # on the photos that the method may look at per camera
    variants: ByName | None = None  # by name, the parameters of a run with another backbone or size
    one_camera: DirectoryPath | None = None  # a folder for the sanity check


class ContinualPlan(Section):
    """Notebook 09."""

    methods: Names = ["source", "bn", "tent", "eata", "sar", "cotta", "noise-robust"]
    tuning: ByName = {"cotta": {"views": 8}, "noise-robust": {"views": 8}}  # over the run's own
    batch_size: Count = 32
    noise: Annotated[Listed[Share], Field(min_length=1)] = [0, 0.03, 0.06, 0.09]  # variances
    # The noise of the tuning, the repeated passes and the ablations. None: validation chooses among `noise`.
    studied_at: Share | None = 0.03
    momenta: Listed[Share] = []  # of the teacher, at each of which the noise-robust method meets CoTTA
    orders: Count = 1  # of the stream, in those comparisons
    negative_weights: Listed[Amount] = []  # of negative learning, as further ablations
    cotta_parts: bool = False  # cross batch statistics with averaged views, without learning
    passes: Count = 4
    photos: Count = 1000  # of each corruption, and of the clean probe
    severity: Severity = 1


class Aggregation(Section):
    """Notebook 10."""

    task: Literal["supervised", "simclr"] = "simclr"  # of the model
    magnitudes: Annotated[int, Field(ge=0, le=10)] = 10  # of each operation in the expanded policy; 0 leaves it out
    splits: Count = 1  # if more, the held-out photos are split anew so many times into fitting, choosing and scoring
    models: ByName | None = None  # by name, the parameters of other models that get views
    larger: ByName | None = None  # and of models that get none


TrackerName = Literal["videowalk", "mast"]


class Tracking(Section):
    """Notebook 11."""

    trackers: Annotated[Listed[TrackerName], Field(min_length=1)] = ["videowalk", "mast"]
    training: dict[TrackerName, Parameters] = {}
    released: dict[TrackerName, FilePath] = {}  # the authors' checkpoints, instead of training
    shifts: Names = ["gaussian_noise", "motion_blur", "snow", "fog"]
    severity: Severity | None = 3  # None: chosen for each corruption on the tune videos
    momenta: Listed[Share] = [0.25, 0.5, 0.75, 1]  # 0 is always tried
    # The learning rates to try. An empty list leaves the method out.
    rates: dict[Literal["tent", "ttt"], Listed[Amount]] = {}
    steps: Count = 15


class Naming(Section):
    """Notebook 13."""

    model: str | None = SIGLIP  # a name of open_clip; None: a stand-in made from the run's source model
    test: bool = False  # score the test cameras, instead of all the others
    draws: Count = 3  # of each trial that has chance in it
    labels: Listed[Count] = [10, 30, 100, 300]  # how many photos a person labels
    checked: Listed[Share] = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8]  # shares of the bursts, round by round


class Domains(Section):
    """The roles of the folders in a data set of `domain/class/photo`."""

    source: Names | None = None  # None: all the others
    validation: Names | None = None  # None: a fifth of the source domains' photos
    target: Names | None = None


class Settings(Section):
    profile: str
    dataset: Literal[
        "simulated",
        "cct-night",
        "missouri",
        "iwildcam",
        "cifar10",
        "cifar100",
        "flowers102",
        "davis",
        "own",
        "domains",
        "camelyon17",
        "fmow",
        "rxrx1",
    ]
    notebooks: Names
    title: str | None = None
    data: Path | None = None
    out: Path | None = None
    cache: Path | None = None
    labels: FilePath | None = None
    columns: dict[Literal["path", "label", "camera", "time"], str] = {}  # the label file's own names
    camera_depth: Whole | None = None
    domains: Domains = Domains()
    seeds: Count = 1
    folds: Whole = 0  # of notebooks 04 to 06, over all the cameras; 0 scores the test split, once per seed
    show_photos: bool = True
    state_cost: bool = True

    backbone: str
    pretrained: bool | None = None  # None: if the name has a tag, as in resnet18.tv_in1k, which names weights
    weights: FilePath | None = None
    checkpoint: FilePath | None = None  # a finished classifier, which is then the source model
    classes: FilePath | None = None  # the checkpoint's, if they are not the data's in the same order
    frozen: bool = False  # fit a linear classifier on the backbone as it is, instead of training it
    stem: Literal["imagenet", "cifar"] = "imagenet"
    standardise: Literal["dataset", "photo"] = "dataset"
    height: Side
    width: Side
    epochs: Count
    training: Parameters = {}
    joint: Parameters = {}
    rotation: Parameters = {}
    rotation_norm: Literal["batch", "group"] = "batch"

    methods: Names
    protocols: Names = ["pooled", "per-camera"]
    tuning: ByName = {}  # by method: a value fixes a setting, a list is its grid
    diagnostic_photos: Count = 100
    simulation: Parameters = {}
    control: Control = Control()
    explain: Explain = Explain()
    aware: Aware = Aware()
    continual: ContinualPlan = ContinualPlan()
    aggregation: Aggregation = Aggregation()
    tracking: Tracking = Tracking()
    naming: Naming = Naming()
    offered: Names | None = None  # the methods of notebook 12; None: `methods` and camera-aware

    _read: set[str] = PrivateAttr(default_factory=set)  # a notebook's record depends on these settings alone

    def __getattribute__(self, name: str) -> Any:
        if name in type(self).__pydantic_fields__:
            self._read.add(name)
        return super().__getattribute__(name)

    @field_validator("methods", "offered")
    @classmethod
    def _load_files(cls, names: list[str] | None) -> list[str] | None:
        return names and list(dict.fromkeys(found for name in names for found in method_names(name)))

    @model_validator(mode="after")
    def _check_names(self) -> "Settings":
        check_backbone(self.backbone)
        for name in (*self.tuning, *(self.control.methods or ())):
            self.method(name)
        for name in self.continual.methods:
            check_continual(self.method(name))
        for name in (*self.methods, *(self.offered or ())):
            if self.method(name).needs == "rotation" and (self.frozen or self.checkpoint):
                raise StudyError(
                    f"{name} needs a branch trained with the backbone. Leave it out, or train the model here."
                )
        for name in set(self.protocols) - PROTOCOLS.keys():
            raise unknown("protocol", name, PROTOCOLS)
        if self.dataset.startswith("cifar") or any("corruption" in notebook for notebook in self.notebooks):
            for name in (*self.control.corruptions, *self.control.tuned_on):
                check_corruption(name)
        for name in self.tracking.shifts if any("video" in notebook for notebook in self.notebooks) else ():
            check_corruption(name)
        for kind in self.tracking.training:
            self.tracker_recipe(kind)
        self.recipe("simclr")
        self.recipe("rotation")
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

    def varied(self, parameters: Mapping[str, Any]) -> "Settings":
        varied = validated(Settings, with_parameters(self.model_dump(), parameters))
        varied._read = self._read
        return varied

    def simulated(self) -> Simulation:
        return validated(Simulation, self.simulation, "simulation")

    def architecture(self) -> Architecture:
        pretrained = "." in self.backbone if self.pretrained is None else self.pretrained
        return Architecture(self.backbone, pretrained, self.stem, "batch", self.standardise)

    def recipe(self, task: str) -> Recipe:
        """A second stage takes the first one's settings and half its epochs, unless its own section differs."""
        if "epochs" in self.training:
            raise StudyError("Unknown parameter 'training.epochs'. Set `epochs` itself.")
        first = validated(Recipe, self.training | {"task": "supervised", "epochs": self.epochs}, "training")
        if task == "supervised":
            return first
        section = "rotation" if task == "rotation" else "joint"
        from_scratch = task == "rotation" and self.rotation_norm == "group"
        epochs = self.epochs if from_scratch else math.ceil(self.epochs / 2)
        return validated(Recipe, vars(first) | {"epochs": epochs} | getattr(self, section) | {"task": task}, section)

    def tracker_recipe(self, kind: Any) -> TrackerRecipe:
        return validated(TrackerRecipe, self.tracking.training.get(kind, {}), f"tracking.training.{kind}")

    def method(self, name: str) -> Method:
        """With this profile's fixed settings; `grid` holds the rest."""
        return method_class(name)(**{key: values[0] for key, values in self._given(name).items()})

    def grid(self, name: str) -> dict[str, tuple[Any, ...]]:
        return {
            key: values for key, values in {**method_class(name).grid, **self._given(name)}.items() if len(values) > 1
        }

    def _given(self, name: str) -> dict[str, tuple[Any, ...]]:
        def candidates(key: str, given: Any) -> Iterator[Any]:
            values = split_names(given) if isinstance(given, str) else given
            for value in values if isinstance(values, list) and values else [given]:
                yield getattr(validated(method_class(name), {key: value}, f"tuning.{name}"), key)

        return {key: tuple(candidates(key, given)) for key, given in self.tuning.get(name, {}).items()}


def load_settings(profile: str, parameters: Mapping[str, Any] | None = None) -> Settings:
    """`profile` is a shipped name or a YAML file. Every mistake is caught here, before any work starts."""
    settings = validated(
        Settings, with_parameters(read_profile(str(profile)), {**(parameters or {}), "profile": Path(profile).stem})
    )
    for variants in (settings.aware.variants, settings.aggregation.models, settings.aggregation.larger):
        for variant in (variants or {}).values():
            settings.varied(variant)
    settings.varied({"tuning": settings.continual.tuning})
    settings._read.clear()
    return settings
