"""`adapt`: a method on a user's own module and tensors."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ttt_utils.data.dataset import SourceData
from ttt_utils.data.photos import Labelled
from ttt_utils.data.tensors import as_labelled, as_photos
from ttt_utils.device import seeded
from ttt_utils.errors import StudyError
from ttt_utils.evaluation.protocols import POOLED, Protocol
from ttt_utils.evaluation.streams import checked, in_given_order, prepare, run_streams
from ttt_utils.methods.base import Method
from ttt_utils.models.checkpoint import Checkpoint
from ttt_utils.models.foreign import split_module
from ttt_utils.models.model import Model, channel_scale


@torch.inference_mode(False)
def adapt(
    model: nn.Module | Checkpoint,
    images: Any,
    method: Method,
    *,
    source: Any = None,
    validation: Any = None,
    mean: Any = None,
    std: Any = None,
    protocol: Protocol = POOLED,
    seed: int = 0,
) -> Tensor:
    """Class probabilities for a tensor or a DataLoader, a row per image in the order given. `model` is not changed.

    `source` and `validation` are loaders of training and held-out photos, for the methods that need them. `mean` and
    `std` are what the inputs were normalised with, for the methods that augment colours.
    """
    if (mean is None) != (std is None):
        raise StudyError("Give both `mean` and `std`, or neither.")
    with seeded("adapt", seed):
        photos = as_photos(images, None)
        example = photos[:2].load()
        if mean is not None and not {np.size(mean), np.size(std)} <= {1, example.shape[1]}:
            raise StudyError(f"The images have {example.shape[1]} channels. Give `mean` and `std` for as many.")
        scale = None if mean is None else channel_scale(mean, std, example.shape[1], example.device)
        photos = replace(photos, pixels=replace(photos.pixels, scale=scale))
        if not isinstance(model, Model | Checkpoint):
            model = split_module(model, example, scale)
        elif (photos[:2].load() - 0.5).abs().max() > 0.501:
            raise StudyError(
                "This model takes pixels in [0, 1]. Give the `mean` and `std` that yours are normalised with."
            )
        labelled = SourceData(
            as_labelled(source, scale, "source"),
            Labelled(photos[:0], photos.ids[:0]),
            as_labelled(validation, scale, "validation"),
        )
    method = checked(method)
    probabilities = in_given_order(
        run_streams(model, photos, method, prepare(None, model, method, labelled), protocol, seed)
    )
    if probabilities.isnan().any():
        raise StudyError(f"{method.name} diverged: a loss or an answer turned NaN. Lower its learning rate.")
    return probabilities
