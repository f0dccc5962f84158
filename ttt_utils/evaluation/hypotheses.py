"""The rule that judges a hypothesis, and the data that two of them are tested on."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ttt_utils.data.dataset import Dataset
from ttt_utils.evaluation.intervals import Interval

SMALLEST_EFFECT = 0.02  # that would matter


def judge(*effects: Interval) -> str:
    """The hypothesis says that at least one of `effects` is positive."""
    if any(effect.low > 0 for effect in effects):
        return "supported"
    return "refuted" if all(effect.high < SMALLEST_EFFECT for effect in effects) else "too little data"


def with_fewer_labels(data: Dataset, share: float) -> Dataset:
    """The same data with a share of its training photos, which a larger share includes."""
    train = data.split("train").sample(frac=1, random_state=0)
    return replace(data, catalog=data.catalog.drop(train.index[max(6, round(share * len(train))) :]), unshifted=None)


def built_streams(data: Dataset, size: int, skewed: bool) -> list[Dataset]:
    """One stream for each test camera, drawn from all of them **by label**: with that camera's class mix, or evenly.

    No photo repeats within a stream, so other classes make up for one that runs out.
    """
    pool, rng, streams = data.split("test"), np.random.default_rng(0), []
    for _, camera in pool.groupby("camera"):
        mix = camera["label"].value_counts() if skewed else pd.Series(1, pool["label"].unique())
        shuffled = pool.iloc[rng.permutation(len(pool))]
        # The k-th photo of a class is due when the stream has grown to k over that class's share.
        due = (shuffled.groupby("label").cumcount() + 0.5) / shuffled["label"].map(mix)
        streams.append(data.keeping(shuffled.loc[due.sort_values(kind="stable").index[:size]].sort_index()))
    return streams
