"""Adapting a tracker to one video (Azimi et al., WACV 2022). It gets frames and never a mask.

The paper's step sizes are not known, and its poster does not say how the gradient methods normalise: here they start
from the mixed statistics and keep them fixed.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from ttt_utils.data.photos import Photos
from ttt_utils.device import seeded
from ttt_utils.models.norm import batch_norms, batch_statistics, scales_and_shifts, train_only
from ttt_utils.models.objectives import descend
from ttt_utils.video.tracker import Tracker

FRAMES_FOR_STATISTICS = 8  # evenly spaced, in one batch, so that each layer sees the mixed statistics before it


@dataclass(frozen=True)
class Adaptation:
    """The default changes nothing. `trains` is "norm" for TENT* and "all" for TTT."""

    momentum: float = 0.0  # the weight of the video's own BatchNorm statistics
    trains: Literal["nothing", "norm", "all"] = "nothing"
    lr: float = 0.0
    steps: int = 0
    batch_size: int = 2  # clips

    def __call__(self, tracker: Tracker, frames: Photos) -> None:
        if self.momentum:
            spaced = np.unique(np.linspace(0, len(frames) - 1, FRAMES_FOR_STATISTICS).round().astype(int))
            mix_statistics(tracker, frames[spaced].load(), self.momentum)
        if self.trains == "nothing":
            return
        tracker.check_learnable(frames)
        parameters = scales_and_shifts(tracker) if self.trains == "norm" else list(tracker.parameters())
        optimiser = torch.optim.Adam(train_only(tracker, parameters), self.lr, fused=True)
        with seeded("adapt"):
            for _ in range(self.steps):
                descend(optimiser, tracker.loss(tracker.draw_clips([frames], self.batch_size)))


@torch.no_grad()
def mix_statistics(tracker: Tracker, images: torch.Tensor, momentum: float) -> None:
    # A single frame is a fair sample of its own video. Just under 1, the mixed statistics exist to be kept.
    with batch_statistics(tracker, photos=2, weight=min(momentum, 1 - 1e-6)):
        tracker.maps(images)
        mixed = {layer: (layer.running_mean, layer.running_var) for layer in batch_norms(tracker)}
    for layer, statistics in mixed.items():
        layer.running_mean, layer.running_var = statistics
