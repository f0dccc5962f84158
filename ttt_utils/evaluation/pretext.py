"""Whether rotation prediction can help. Reads labels, so it describes a model and never steers one."""

import pandas as pd
import torch
from torch.nn import functional as F

from ttt_utils.cache import cached
from ttt_utils.data.dataset import Dataset
from ttt_utils.data.photos import Labelled
from ttt_utils.data.views import quarter_turns
from ttt_utils.device import seeded
from ttt_utils.models.checkpoint import Checkpoint

COPIES = 8


def rotation_diagnostics(data: Dataset, checkpoint: Checkpoint, split: str, photos: int) -> pd.DataFrame:
    """For a sample of photos: the rotation accuracy, and the cosine between the two tasks' trunk gradients.

    To first order, a step on the rotation loss lowers a photo's class loss only if that cosine is positive.
    """
    labelled = data.labelled(split)
    with seeded("pretext"):
        sample = labelled[torch.randperm(len(labelled))[:photos].numpy()]
        return _diagnose(data.cache, checkpoint, sample)


@cached("tables", heavy=True)
def _diagnose(checkpoint: Checkpoint, sample: Labelled) -> pd.DataFrame:
    with seeded("turns"):  # as a decorator, it could not be sent to a worker
        return _per_photo(checkpoint, sample)


def _per_photo(checkpoint: Checkpoint, sample: Labelled) -> pd.DataFrame:
    model = checkpoint.load()
    trunk = list(model.trunk().parameters())
    rows = []
    for position in range(len(sample)):
        one = sample[position : position + 1]
        image = one.photos.load()
        turned, turns = quarter_turns(image.repeat(COPIES, 1, 1, 1))
        guesses = model.rotation_logits(turned)
        losses = F.cross_entropy(model(image), one.targets()), F.cross_entropy(guesses, turns)
        gradients = [torch.cat([part.flatten() for part in torch.autograd.grad(loss, trunk)]) for loss in losses]
        cosine = F.cosine_similarity(gradients[0], gradients[1], dim=0, eps=1e-20)
        rows.append({"rotation_accuracy": (guesses.argmax(1) == turns).float().mean().item(), "cosine": cosine.item()})
    return pd.DataFrame(rows)
