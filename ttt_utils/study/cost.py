"""What a run will cost, estimated before it starts from a count of passes and a few timed steps."""

import math
import time

import torch

from ttt_utils.data import iwildcam
from ttt_utils.data.views import policy
from ttt_utils.device import device, hardware
from ttt_utils.models.network import Network, Spec
from ttt_utils.models.objectives import training_losses
from ttt_utils.study.settings import Settings


def training_passes(settings: Settings, photos: dict[str, int]) -> float:
    """Forward-and-backward passes of one photo; a frozen pass counts a third."""
    methods = [settings.method(name) for name in settings.methods]
    views = {"supervised": 1, "simclr": 2, "supcon": 2} | (
        {"rotation": 2} if any(m.needs == "rotation" for m in methods) else {}
    )
    training = sum(settings.recipe(task).epochs * (views[task] * photos["train"] + photos["val"] / 3) for task in views)
    total = settings.seeds * training + 2.5 * settings.method("tttpp").cost() * photos["test"]  # and the ablations
    for method in methods:
        candidates = math.prod(len(values) for values in settings.grid(method.name).values())
        protocols = 1 if method.episodic else len(settings.protocols)
        total += protocols * method.cost() * (candidates * photos["val"] + settings.seeds * photos["test"])
    return total + _side_experiments(settings, photos)


def _side_experiments(settings: Settings, photos: dict[str, int]) -> float:
    first, second = (settings.recipe(task).epochs * photos["train"] for task in ("supervised", "simclr"))
    model, adaptation = first + 2 * second, settings.method("tttpp").cost() * photos["test"]
    # The experiments on short streams cost little beside these.
    explain = {
        "ladder": 2 * first + 3.4 * second + 4.4 * adaptation,
        "weak-source": 0.4 * model + 2 * adaptation,
        "pretext": 4 * second + 2.7 * adaptation,
    }
    total = sum(explain.get(name, 0) for name in settings.explain.experiments)
    if any("camera_aware" in notebook for notebook in settings.notebooks):
        total += settings.aware.folds * model + 4 * photos["train"] + 15 * photos["val"] + 8 * photos["test"]
    return total


def passes_per_second(settings: Settings) -> float:
    size, batch = (
        (settings.height, settings.width),
        settings.recipe("supervised").batch_size if device().type == "cuda" else 8,
    )
    model = Network(Spec(settings.architecture(), ("one", "other"), size)).placed().train()
    images, labels = (
        torch.rand(batch, 3, *size, device=device()),
        torch.zeros(batch, dtype=torch.long, device=device()),
    )
    seconds = []
    for _ in range(4):
        started = time.perf_counter()
        training_losses("supervised", model, images, labels, policy("simclr"), labels.new_zeros(()))["loss"].backward()
        next(model.parameters()).sum().item()  # waits for the device
        seconds.append(time.perf_counter() - started)
    return batch / min(seconds)


def describe_cost(settings: Settings) -> str:
    assert settings.data_folder is not None
    catalog = iwildcam.read(settings.data_folder)[1]
    passes, speed = (
        training_passes(settings, catalog["split"].value_counts().to_dict()),
        passes_per_second(settings),
    )
    gigabytes = len(catalog) * settings.height * settings.width * 3 / 1e9
    return (
        f"Estimated cost with nothing cached: {passes / speed / 3600:,.2f} hours ({passes:,.0f} training passes at "
        f"{speed:,.0f} a second on {hardware()}) and {gigabytes:.1f} GB "
        "of pixel cache. Ctrl-C stops the run, and the same command resumes it."
    )
