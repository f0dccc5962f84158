"""The settings that belong to single notebooks."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, DirectoryPath, Field, FilePath, PositiveFloat, PositiveInt

from ttt_utils.data.corruptions import BENCHMARK


def split_names(value: Any) -> Any:
    parts = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
    return list(dict.fromkeys(part for part in parts if part != "")) if isinstance(parts, list) else parts


Names = Annotated[list[str], BeforeValidator(split_names), Field(min_length=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Severity = Annotated[int, Field(ge=1, le=5)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Control(Section):
    """Notebook 08."""

    corruptions: Names = list(BENCHMARK)
    tuned_on: Names = ["gaussian_noise", "motion_blur", "fog", "pixelate"]
    severity: Severity | None = None  # None: chosen on the validation split
    official: Path | None = None  # a folder of the published CIFAR-C arrays
    methods: Names | None = None  # None: the run's `methods`
    episodic_photos: PositiveInt = 250
    queue_ablation: list[tuple[PositiveInt, PositiveInt]] = []  # batch size, batches in the queue
    moons_seeds: PositiveInt = 10
    moons_steps: PositiveInt = 50_000


EXPERIMENTS = ("ladder", "weak-source", "pretext", "domains", "species", "shift-map")


class Explain(Section):
    """The ladder of notebooks 03 and 04, and the hypotheses of notebook 06."""

    experiments: Annotated[list[Literal[EXPERIMENTS]], BeforeValidator(split_names)] = list(EXPERIMENTS)  # type: ignore[valid-type]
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


class Continual(Section):
    """Notebook 09."""

    methods: Names = ["source", "bn", "tent", "eata", "sar", "cotta", "noise-robust"]
    tuning: dict[str, dict[str, Any]] = {"cotta": {"views": 8}, "noise-robust": {"views": 8}}  # over the run's own
    batch_size: PositiveInt = 32
    noise: Annotated[list[Share], BeforeValidator(split_names), Field(min_length=1)] = [
        0,
        0.03,
        0.06,
        0.09,
    ]  # variances
    studied_at: Share = 0.03  # the noise of the tuning, the repeated passes and the ablations
    passes: PositiveInt = 4
    photos: PositiveInt = 1000  # of each corruption, and of the clean probe
    severity: Severity = 1


class Aggregation(Section):
    """Notebook 10."""

    task: Literal["supervised", "simclr"] = "simclr"  # of the model
    magnitudes: Annotated[int, Field(ge=0, le=10)] = 10  # of each operation in the expanded policy; 0 leaves it out
    models: dict[str, dict[str, Any]] | None = None  # by name, the parameters of other models that get views
    larger: dict[str, dict[str, Any]] | None = None  # and of models that get none


Tracker = Literal["videowalk", "mast"]


class Tracking(Section):
    """Notebook 11."""

    trackers: Annotated[list[Tracker], BeforeValidator(split_names), Field(min_length=1)] = ["videowalk", "mast"]
    training: dict[Tracker, dict[str, Any]] = {}
    released: dict[Tracker, FilePath] = {}  # the authors' checkpoints, instead of training
    shifts: Names = ["gaussian_noise", "motion_blur", "snow", "fog"]
    severity: Severity = 3
    momenta: Annotated[list[Share], BeforeValidator(split_names)] = [0.25, 0.5, 0.75, 1]  # 0 is always tried
    # The learning rates to try. An empty list leaves the method out.
    rates: dict[Literal["tent", "ttt"], Annotated[list[PositiveFloat], BeforeValidator(split_names)]] = {}
    steps: PositiveInt = 15
