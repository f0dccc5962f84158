"""A camera's photos in time order, and what neighbours in time say about each other."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ttt_utils.data.photos import Photos

NEIGHBOURS = 10  # on each side; as many photos at one instant mean a stopped clock
SECONDS = 120.0
EMPTY = "empty"


def by_camera(photos: Photos) -> Iterator[tuple[str, np.ndarray]]:
    """Each camera's positions in `photos`, in time order. Ties, and photos with no time, keep the stream's order."""
    for camera, positions in pd.Series(photos.camera).groupby(photos.camera).indices.items():
        yield str(camera), positions[np.argsort(photos.time[positions], kind="stable")]


def places(photos: Photos, seen: Photos) -> tuple[np.ndarray, np.ndarray]:
    """How many of `seen`, which is in time order, come before each photo, and whether it is one of them."""
    own = pd.Index(seen.ids).get_indexer(pd.Index(photos.ids))
    return np.where(own >= 0, own, np.searchsorted(seen.time, photos.time, side="right")), own >= 0


def empty_class(classes: Sequence[str]) -> int | None:
    return next((number for number, name in enumerate(classes) if name.lower() == EMPTY), None)


def time_average(
    photos: Photos, logits: Tensor, seen: Photos, seen_logits: Tensor, seconds: float, causal: bool, empty: int | None
) -> Tensor:
    """Probabilities from a mean of log-probabilities over one camera, with weights exp(-|time apart| / `seconds`).

    Only the species is shared. Whether a frame is `empty` stays its own matter, and an empty one has no vote.
    """
    if not (seconds and len(seen)):
        return logits.softmax(1)
    place, own = places(photos, seen)
    steps = np.arange(-NEIGHBOURS, 0 if causal else NEIGHBOURS)
    near = place[:, None] + steps + (own[:, None] & (steps >= 0))
    exists, near = (near >= 0) & (near < len(seen)), near.clip(0, len(seen) - 1)
    apart = np.abs((seen.time[near] - photos.time[:, None]) / np.timedelta64(1, "s"))
    instant = exists & (apart == 0)
    stopped = (instant & (seen.sequence[near] != photos.sequence[:, None])).any(1) | (instant.sum(1) >= NEIGHBOURS)
    if causal:
        exists &= ~instant  # which of them came first is unknown
    weights = torch.tensor(np.nan_to_num(np.exp(-apart / seconds)) * exists * ~stopped[:, None]).float()
    (animal, species), (seen_animal, seen_species) = (_split(part, empty) for part in (logits, seen_logits))
    weights = weights * seen_animal[near]
    total = species + sum(weights[:, step, None] * seen_species[near[:, step]] for step in range(len(steps)))
    shared = animal[:, None] * (total / (1 + weights.sum(1, keepdim=True))).softmax(1)
    if empty is None:
        return shared
    return torch.cat([shared[:, :empty], 1 - animal[:, None], shared[:, empty:]], 1)


def _split(logits: Tensor, empty: int | None) -> tuple[Tensor, Tensor]:
    """The probability of an animal, and the log-probabilities of the species given that there is one."""
    if empty is None:
        return torch.ones(len(logits)), logits.log_softmax(1)
    species = torch.cat([logits[:, :empty], logits[:, empty + 1 :]], 1)
    return 1 - logits.softmax(1)[:, empty], species.log_softmax(1)
