"""What a run will cost, estimated before it starts from a count of its work and a few timed steps."""

import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import joblib
import pandas as pd
import torch

from ttt_utils.data.views import policy
from ttt_utils.device import device, hardware
from ttt_utils.models.network import Network, Spec
from ttt_utils.models.objectives import training_losses
from ttt_utils.study.settings import Settings
from ttt_utils.study.workload import Workload
from ttt_utils.video.clips import frame_size, read_davis
from ttt_utils.video.tracker import TrackerSpec
from ttt_utils.video.weights import TRACKERS

START_SECONDS = 7  # of a notebook: its kernel, its imports and its figures
DECODING_SECONDS = 2e-3  # of a core, for one photo
STEP_SHARE = 1.3  # beside the timed passes: optimiser steps, small batches, copies of the model, scoring


def describe_cost(settings: Settings, notebooks: list[str], catalog: pd.DataFrame) -> str:
    passes = Workload(settings, catalog).passes([name[:2] for name in notebooks])
    seconds = START_SECONDS * len(notebooks) + (passes and STEP_SHARE * passes * _seconds_per_pass(settings))
    if settings.dataset == "davis":
        seconds += _tracking_seconds(settings, catalog)
    if settings.dataset == "iwildcam":  # the others are read before the estimate
        seconds += DECODING_SECONDS * len(catalog) / joblib.cpu_count()
    gigabytes = len(catalog) * settings.height * settings.width * 3 / 1e9
    duration = f"{seconds / 60:.1f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
    return (
        f"Estimated cost with nothing cached: {duration} on {hardware()}, for {passes:,.0f} training passes of one "
        f"photo, and {gigabytes:.1f} GB of pixels. Ctrl-C stops the run, and the same command resumes it."
    )


def _fastest(step: Callable[[], torch.Tensor]) -> float:
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        if (result := step().sum()).requires_grad:
            result.backward()
        result.item()  # waits for the device
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def _seconds_per_pass(settings: Settings) -> float:
    size, batch = (settings.height, settings.width), settings.recipe("supervised").batch_size
    if device().type == "cpu":
        batch = max(2, min(batch, 4 * 224**2 // math.prod(size)))
    model = Network(Spec(settings.architecture(), ("one", "other"), size)).placed().train()
    images, labels = torch.rand(batch, 3, *size, device=device()), torch.zeros(batch, device=device()).long()
    losses = partial(training_losses, "supervised", model, images, labels, policy("simclr"), labels[0])
    return _fastest(lambda: losses()["loss"]) / batch


def _tracking_seconds(settings: Settings, catalog: pd.DataFrame) -> float:
    plan, frames = settings.tracking, catalog["split"].value_counts()
    videos, tried = catalog.groupby("split")["camera"].nunique(), [len(rates) for rates in plan.rates.values() if rates]
    conditions, height = (
        1 + len(plan.shifts),
        frame_size(read_davis(settings.data_folder or Path())[0] / catalog["path"].iloc[0])[0],
    )
    # Online tracks half the frames that offline does.
    tracked = frames["tune"] * (conditions * (1 + len(plan.momenta)) + sum(tried))
    tracked += frames["val"] * (3 + 1.5 * conditions * (2 + len(tried)))
    adapted = videos["tune"] * (sum(tried) + len(tried)) + videos["val"] * 2 * conditions * len(tried)
    seconds = 0.0
    for kind in plan.trackers:
        recipe = settings.tracker_recipe(kind)
        tracker = TRACKERS[kind](TrackerSpec(kind, recipe.channels)).placed()
        side = tracker.clip_side(height)
        clips = torch.rand(recipe.batch_size, tracker.clip_frames, 3, side, side, device=device())
        steps = recipe.steps * (kind not in plan.released) + plan.steps * adapted
        seconds += steps * _fastest(partial(tracker.loss, clips))
        frame = torch.rand(1, 3, height, height * 16 // 9, device=device())
        seconds += 2 * tracked * _fastest(partial(tracker.requires_grad_(False).maps, frame))  # and to propagate
    return seconds
