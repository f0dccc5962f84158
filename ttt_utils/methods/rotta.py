"""RoTTA: a mean teacher answers, and a student learns from a class-balanced bank of recent, certain photos.

Both normalise with running statistics that drift toward the bank's, so a skewed batch cannot skew them.

Deviations: it updates after each batch, not after every 64 photos, which a short stream never reaches; at batches of
64 the two agree. No gradient flows through the bank's share of the statistics, and a bank of one photo leaves them
as they are. GroupNorm and LayerNorm are adapted as well as BatchNorm. The view is CoTTA's.
"""

import math
from dataclasses import dataclass
from statistics import multimode
from typing import Annotated

import torch
from annotated_types import Lt
from torch import Tensor
from torch.nn import functional as F

from ttt_utils.data.photos import Photos
from ttt_utils.device import to_device
from ttt_utils.errors import Count, Share
from ttt_utils.methods.base import Log, State, entropy
from ttt_utils.methods.cotta import teacher_view
from ttt_utils.methods.tent import Tent
from ttt_utils.models.model import Model, copy_of
from ttt_utils.models.norm import batch_norms, batch_statistics
from ttt_utils.models.objectives import descend

# By place in the stream: a photo's `image`, `label` and `uncertainty`. Plain values, which a resumed run can load.
Bank = dict[int, dict]


@dataclass(frozen=True)
class Rotta(Tent):
    name = "rotta"
    citation = "Yuan et al., CVPR 2023"
    grid = {"lr": (1e-4, 1e-3, 1e-2, 1e-1)}

    capacity: Count = 64  # of the bank
    drift: Annotated[Share, Lt(1)] = 0.05  # of the statistics toward the bank's, at each update
    momentum: Share = 0.999  # of the teacher

    def start(self, state: State) -> None:
        state.model.require_colours(self.name)
        super().start(state)
        state.memory |= {"teacher": copy_of(state.model).requires_grad_(False), "bank": {}, "seen": 0}

    def step(self, state: State, batch: Photos) -> tuple[Tensor, Log]:
        memory = state.memory
        teacher = memory["teacher"]
        bank = memory["bank"]
        images = batch.load()
        logits = teacher(images)
        classes = logits.shape[1]
        uncertainties = entropy(logits) / math.log(classes)
        for image, label, uncertainty in zip(images, logits.argmax(1).tolist(), uncertainties.tolist(), strict=True):
            # A copy, or the bank would keep the whole batch alive.
            photo = {"image": image.clone(), "label": label, "uncertainty": uncertainty}
            self.admit(bank, photo, memory["seen"], classes)
            memory["seen"] += 1

        banked = torch.stack([photo["image"] for photo in bank.values()]).contiguous(memory_format=Model.layout)
        ages = to_device(memory["seen"] - torch.tensor(list(bank))) / self.capacity
        targets = self.robust_logits(teacher, banked).softmax(1)
        losses = F.cross_entropy(self.robust_logits(state.model, teacher_view(banked)), targets, reduction="none")
        loss = (torch.sigmoid(-ages) * losses).mean()
        descend(memory["optimiser"], loss)
        with torch.no_grad():
            torch._foreach_lerp_(
                tuple(self.parameters(teacher)), tuple(self.parameters(state.model)), 1 - self.momentum
            )
        return logits.softmax(1), {"loss": loss}

    def answer(self, state: State, batch: Photos) -> Tensor:
        return state.memory["teacher"](batch.load()).softmax(1)

    def admit(self, bank: Bank, photo: dict, now: int, classes: int) -> None:
        """If there is no room, the photo or one of a crowded class must go: the oldest and least certain."""
        labels = [held["label"] for held in bank.values()]
        crowded = []
        if labels.count(photo["label"]) >= self.capacity / classes:
            crowded = [photo["label"]]
        elif len(bank) == self.capacity:
            crowded = multimode(labels)
        rivals = [place for place, held in bank.items() if held["label"] in crowded]
        bank[now] = photo

        def staleness(place: int) -> float:
            return 1 / (1 + math.exp((place - now) / self.capacity)) + bank[place]["uncertainty"]

        if rivals:
            del bank[max(now, *rivals, key=staleness)]

    def robust_logits(self, model: Model, images: Tensor) -> Tensor:
        """Moves the running statistics toward those of `images`, and normalises with the result."""
        with batch_statistics(model, len(images), self.drift):
            logits = model(images)
            moved = {layer: (layer.running_mean, layer.running_var) for layer in batch_norms(model)}
        for layer, moments in moved.items():
            layer.running_mean, layer.running_var = moments
        return logits
