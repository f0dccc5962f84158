"""What each training task minimises on one labelled batch."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ttt_utils.data.views import Views, quarter_turns
from ttt_utils.models.contrastive import contrastive_loss, two_views
from ttt_utils.models.network import Network

HEADS = {"supervised": "none", "simclr": "projection", "supcon": "projection", "rotation": "rotation"}
CLASS_SHARE = 0.9  # b in L = b (CE of view 1 + CE of view 2) + (1 - b) contrastive


def training_losses(
    task: str, model: Network, images: Tensor, labels: Tensor, views: Views, log_prior: Tensor
) -> dict[str, Tensor]:
    """`loss` and its terms. Adding `log_prior` in training lets the logits themselves favour no class."""
    if HEADS[task] == "projection":
        features = model.features(two_views(images, views))
        class_loss = F.cross_entropy(model.classifier(features) + log_prior, labels.repeat(2))
        auxiliary = contrastive_loss(model.head(features), labels if task == "supcon" else None)
        loss = CLASS_SHARE * 2 * class_loss + (1 - CLASS_SHARE) * auxiliary
    else:
        images = views(images)
        class_loss = F.cross_entropy(model(images) + log_prior, labels)
        auxiliary = rotation_loss(model, *quarter_turns(images)) if task == "rotation" else torch.zeros_like(class_loss)
        loss = class_loss + auxiliary
    return {"loss": loss, "class_loss": class_loss, "auxiliary_loss": auxiliary}


def rotation_loss(model: Network, turned: Tensor, turns: Tensor) -> Tensor:
    return F.cross_entropy(model.rotation_logits(turned), turns)


def descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
