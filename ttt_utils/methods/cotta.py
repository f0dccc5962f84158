"""CoTTA: a student learns a mean teacher's answers, averaged over views, and some weights return to the source.

As in the authors' code, the gate reads the whole batch's confidence. Deviations: the views are not computed when
the gate does not use them, and photos that the method is not to learn from get the teacher's plain answer. A view's
blur is 3 pixels wide, not 5, and its gamma comes after the other changes of colour.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms import v2

from ttt_utils.data.photos import Photos
from ttt_utils.device import to_device
from ttt_utils.errors import Amount, Count, Share
from ttt_utils.methods.base import Log, OnlineMethod, State
from ttt_utils.methods.tent import batch_logits
from ttt_utils.models.model import copy_of
from ttt_utils.models.norm import train_only
from ttt_utils.models.objectives import descend


@dataclass(frozen=True)
class Cotta(OnlineMethod):
    name = "cotta"
    citation = "Wang et al., CVPR 2022"
    grid = {"lr": (1e-4, 1e-3), "momentum": (0.999, 0.99, 0.9)}

    lr: Amount = 1e-3
    momentum: Share = 0.999  # of the teacher
    views: Count = 32
    confident: Share = 0.92  # the source's mean confidence, from which a batch needs no views
    restore: Share = 0.01  # each weight's chance, at each step, of returning to the source

    def start(self, state: State) -> None:
        state.model.require_colours(self.name)
        train_only(state.model, [*state.model.encoder.parameters(), *state.model.classifier.parameters()])
        for role in ("teacher", "anchor"):
            state.memory[role] = copy_of(state.model).requires_grad_(False)
        state.memory["optimiser"] = torch.optim.Adam(state.model.parameters(), self.lr, fused=True)

    def loss(self, student: Tensor, teacher: Tensor) -> Tensor:
        """From logits: the student's (photos, classes) and the teacher's (views, photos, classes)."""
        return F.cross_entropy(student, teacher.mean(0).softmax(1))

    def step(self, state: State, batch: Photos) -> tuple[Tensor, Log]:
        student, teacher, anchor, images = state.model, state.memory["teacher"], state.memory["anchor"], batch.load()
        with torch.no_grad():
            averaged = bool(batch_logits(anchor, images).softmax(1).amax(1).mean() < self.confident)
            views = (teacher_view(images) for _ in range(self.views)) if averaged else [images]
            targets = torch.stack([batch_logits(teacher, view) for view in views])
        loss = self.loss(batch_logits(student, images), targets)
        descend(state.memory["optimiser"], loss)
        with torch.no_grad():
            torch._foreach_lerp_(list(teacher.parameters()), list(student.parameters()), 1 - self.momentum)
            restore_some(student, anchor, self.restore)
        return targets.mean(0).softmax(1), {"loss": loss, "averaged": float(averaged)}

    def answer(self, state: State, batch: Photos) -> Tensor:
        return batch_logits(state.memory["teacher"], batch.load()).softmax(1)


def restore_some(student: nn.Module, source: nn.Module, chance: float) -> None:
    """A Poisson number of draws with replacement hits each weight independently, without a draw for every weight."""
    for learnt, original in zip(student.parameters(), source.parameters(), strict=True):
        if chance == 1:
            learnt.copy_(original)
            continue
        draws = torch.poisson(torch.tensor(-learnt.numel() * math.log1p(-chance)))
        # MPS has neither `take` nor `put_`.
        learnt, original = torch.atleast_1d(learnt, original)
        places = np.unravel_index(torch.randint(learnt.numel(), (int(draws),)).numpy(), learnt.shape)
        hit = to_device(torch.from_numpy(np.stack(places))).unbind()
        learnt[hit] = original[hit]


_JITTER = v2.ColorJitter(brightness=0.4, contrast=0.3, saturation=0.5, hue=0.06)


def teacher_view(images: Tensor) -> Tensor:
    """As in the authors' code, one draw serves a whole batch."""
    gamma, turn, scale, across, down, blur, flip = torch.rand(7).mul(2).sub(1).tolist()
    images = _JITTER(images.contiguous()).clamp_(min=1e-8).pow_(1 + 0.3 * gamma)
    _, _, height, width = images.shape
    cos, sin = (ratio(math.radians(15 * turn)) / (1 + 0.1 * scale) for ratio in (math.cos, math.sin))
    mirror = math.copysign(1, flip)
    # The authors pad to twice the size first, so their shift of 1/16 is an eighth of the photo.
    placement = [[mirror * cos, -sin * height / width, across / 4], [mirror * sin * width / height, cos, down / 4]]
    grid = F.affine_grid(to_device(torch.tensor([placement])), [1, *images.shape[1:]], align_corners=False)
    images = F.grid_sample(images, grid.expand(len(images), -1, -1, -1), padding_mode="border", align_corners=False)
    images = v2.functional.gaussian_blur(images, [3, 3], [0.2505 + 0.2495 * blur])
    return images.add_(torch.randn_like(images), alpha=0.005).clamp_(0, 1).contiguous(memory_format=torch.channels_last)
