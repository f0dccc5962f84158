"""Which frames of a burst the large networks need to see. The others take the answer of the most alike of those."""

import numpy as np
import pandas as pd
from torch import Tensor
from torch.nn import functional as F

LONGEST = 32  # frames: a longer burst is taken in pieces
NOVELTY_WEIGHT = 2.0  # of a difference in novelty, beside the cosine distance
ALIKE = 0.1  # at this distance or less, one frame can stand for another


def stand_ins(gists: Tensor, novelty: Tensor, bursts: np.ndarray) -> np.ndarray:
    """For each frame, the position of the one that is seen in its place. `gists` are features of what is novel."""
    frames = pd.Series(np.arange(len(bursts)))
    pieces = frames.groupby([bursts, frames.groupby(bursts).cumcount() // LONGEST]).indices.values()
    standing = frames.to_numpy(copy=True)
    for rows in pieces:
        unit, peaks = F.normalize(gists[rows]), novelty[rows].nan_to_num()
        distances = (1 - unit @ unit.T).fill_diagonal_(0) + NOVELTY_WEIGHT * (peaks[:, None] - peaks).abs()
        standing[rows] = rows[_farthest_first(distances, int(peaks.argmax()))]
    return standing


def _farthest_first(distances: Tensor, first: int) -> np.ndarray:
    chosen = [first]
    while (gaps := distances[chosen].amin(0)).max() > ALIKE:
        chosen.append(int(gaps.argmax()))
    return np.take(chosen, distances[chosen].argmin(0))
