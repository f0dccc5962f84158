"""Training a tracker on unlabelled clips: cached, and resumed from the last tenth that finished."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from ttt_utils.cache import cached, resumed, save_progress
from ttt_utils.data.photos import Photos
from ttt_utils.device import seeded
from ttt_utils.errors import STRICT, Amount, Count, StudyError, Whole
from ttt_utils.models.checkpoint import save_tensors
from ttt_utils.models.objectives import descend
from ttt_utils.progress import progress
from ttt_utils.video.adaptation import mix_statistics
from ttt_utils.video.tracker import TrackerSpec
from ttt_utils.video.weights import TRACKERS, TrackerCheckpoint, from_imagenet

ROUNDS = 10
HELD_OUT_BATCHES = 4
FRAMES_FOR_STATISTICS = 32


@dataclass(frozen=True)
class TrackerRecipe:
    __pydantic_config__ = STRICT

    channels: tuple[Count, ...] = (64, 128, 256)
    pretrained: bool = True  # ImageNet's ResNet-18, whose channels these must then be
    steps: Whole = 1000
    batch_size: Count = 2  # clips
    lr: Amount = 1e-4
    freeze_statistics: bool = False  # otherwise they are estimated on whole frames once training ends
    padding: Literal["zeros", "reflect"] = "zeros"
    crop: Count = 144  # the side of a clip at 240p
    candidates: tuple[dict, ...] = ()  # changes to the above, among which notebook 11 chooses on the tune videos


def train_tracker(
    kind: str, recipe: TrackerRecipe, videos: Sequence[Photos], held_out: Sequence[Photos]
) -> TrackerCheckpoint:
    """Keeps the last step. Its history has the loss on the same clips of `held_out`, before and during training."""
    return TrackerCheckpoint(_fit(videos[0].cache, kind, recipe, videos, held_out))


@cached("models", heavy=True)
def _fit(
    kind: str, recipe: TrackerRecipe, videos: Sequence[Photos], held_out: Sequence[Photos], *, scratch: Path
) -> Path:
    with seeded("initial weights", 0):
        tracker = TRACKERS[kind](TrackerSpec(kind, recipe.channels, recipe.padding, recipe.crop))
    if recipe.pretrained:
        from_imagenet(tracker)
    for video in (*videos, *held_out):
        tracker.check_learnable(video)
    optimiser = torch.optim.Adam(tracker.placed().parameters(), recipe.lr, fused=True)

    @torch.no_grad()
    def held_out_loss() -> float:
        with seeded("held-out clips"):
            losses = [
                tracker.eval().loss(tracker.draw_clips(held_out, recipe.batch_size)) for _ in range(HELD_OUT_BATCHES)
            ]
        return float(torch.stack(losses).mean())

    learning = {"tracker": tracker, "optimiser": optimiser}
    history = resumed(scratch, learning).get("history") or [{"step": 0, "loss": None, "held_out_loss": held_out_loss()}]
    length = math.ceil(recipe.steps / ROUNDS) or 1
    for start in progress(range(history[-1]["step"], recipe.steps, length), f"Training {kind}"):
        stop = min(start + length, recipe.steps)
        losses = []
        tracker.train(not recipe.freeze_statistics)
        with seeded("clips", start):
            for step in range(start, stop):
                optimiser.param_groups[0]["lr"] = recipe.lr * (1 + math.cos(math.pi * step / recipe.steps)) / 2
                loss = tracker.loss(tracker.draw_clips(videos, recipe.batch_size))
                descend(optimiser, loss)
                losses.append(loss.detach())
        mean_loss = float(torch.stack(losses).mean())
        if not math.isfinite(mean_loss):
            raise StudyError(f"The loss of {kind} turned NaN by step {stop}. Lower its `lr`.")
        history.append({"step": stop, "loss": mean_loss, "held_out_loss": held_out_loss()})
        save_progress(scratch, learning | {"history": history})
    if not recipe.freeze_statistics:
        # Training saw patches, or a hidden channel, and tracking sees neither.
        mix_statistics(tracker.eval(), _whole_frames(videos), 1)
    return save_tensors(
        scratch, tracker.state_dict(), tracker=vars(tracker.spec), recipe=vars(recipe), seed=0, history=history
    )


def _whole_frames(videos: Sequence[Photos]) -> torch.Tensor:
    """Evenly spaced over all the videos, and cut to the size that they share."""
    frames = [frame for video in videos for frame in video.batches(1)]
    height, width = np.min([video.size for video in videos], 0)
    spaced = frames[:: math.ceil(len(frames) / FRAMES_FOR_STATISTICS)]
    return torch.cat([frame.load()[..., :height, :width] for frame in spaced])
