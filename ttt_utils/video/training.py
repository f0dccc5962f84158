"""Training a tracker on unlabelled clips: cached, and resumed from the last tenth that finished."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ttt_utils.cache import computed, stored
from ttt_utils.data.photos import Photos
from ttt_utils.device import hardware, seeded
from ttt_utils.errors import StudyError
from ttt_utils.fingerprint import fingerprint
from ttt_utils.models.objectives import descend
from ttt_utils.models.resuming import resumed, save_progress
from ttt_utils.progress import progress
from ttt_utils.video.tracker import Tracker, TrackerSpec
from ttt_utils.video.weights import TRACKERS, TrackerCheckpoint, from_imagenet, from_release, save_tracker

ROUNDS = 10
HELD_OUT_BATCHES = 8


@dataclass(frozen=True)
class TrackerRecipe:
    channels: tuple[int, ...] = (64, 128, 256)
    pretrained: bool = True  # ImageNet's ResNet-18, whose channels these must then be
    steps: int = 1000
    batch_size: int = 2  # clips
    lr: float = 1e-4
    freeze_statistics: bool = False


def train_tracker(
    kind: str, recipe: TrackerRecipe, videos: Sequence[Photos], held_out: Sequence[Photos], cache: Path, seed: int = 0
) -> TrackerCheckpoint:
    """Keeps the last step. Its history has the loss on the same clips of `held_out`, before and during training."""
    key = fingerprint(train_tracker, kind, recipe, list(videos), list(held_out), seed, hardware())

    def write(path: Path) -> None:
        with seeded("initial weights", seed):
            tracker = TRACKERS[kind](TrackerSpec(kind, recipe.channels))
        if recipe.pretrained:
            from_imagenet(tracker)
        for video in (*videos, *held_out):
            tracker.check_learnable(video)
        history = _fit(tracker.placed(), recipe, videos, held_out, seed, path)
        save_tracker(path, tracker, recipe=dataclasses.asdict(recipe), seed=seed, history=history)

    return TrackerCheckpoint(computed(cache / "models" / f"{key}.safetensors", write))


def released_tracker(kind: str, file: Path, cache: Path) -> TrackerCheckpoint:
    tracker = from_release(kind, file)
    path = cache / "models" / f"{fingerprint(tracker.spec, dict(tracker.state_dict()))}.safetensors"
    return TrackerCheckpoint(stored(path, lambda file: save_tracker(file, tracker, recipe={}, seed=0, history=[])))


def _fit(
    tracker: Tracker, recipe: TrackerRecipe, videos: Sequence[Photos], held_out: Sequence[Photos], seed: int, path: Path
) -> list[dict[str, Any]]:
    optimiser = torch.optim.Adam(tracker.parameters(), recipe.lr, fused=True)

    @torch.no_grad()
    def held_out_loss() -> float:
        with seeded("held-out clips"):
            losses = [
                tracker.eval().loss(tracker.draw_clips(held_out, recipe.batch_size)) for _ in range(HELD_OUT_BATCHES)
            ]
        return float(torch.stack(losses).mean())

    saved = resumed(path, learning := {"tracker": tracker, "optimiser": optimiser})
    history = saved.get("history") or [{"step": 0, "loss": None, "held_out_loss": held_out_loss()}]
    length = max(1, math.ceil(recipe.steps / ROUNDS))
    for start in progress(range(history[-1]["step"], recipe.steps, length), f"Training {tracker.spec.kind}"):
        steps, losses = range(start, min(start + length, recipe.steps)), []
        tracker.train(not recipe.freeze_statistics)
        with seeded("clips", seed, start):
            for step in steps:
                optimiser.param_groups[0]["lr"] = recipe.lr * (1 + math.cos(math.pi * step / recipe.steps)) / 2
                descend(optimiser, loss := tracker.loss(tracker.draw_clips(videos, recipe.batch_size)))
                losses.append(loss.detach())
        history.append(
            {"step": steps.stop, "loss": float(torch.stack(losses).mean()), "held_out_loss": held_out_loss()}
        )
        if not math.isfinite(history[-1]["loss"]):
            raise StudyError(f"The loss of {tracker.spec.kind} turned NaN by step {steps.stop}. Lower its `lr`.")
        save_progress(path, learning | {"history": history})
    return history
