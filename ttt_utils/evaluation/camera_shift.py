"""How far a camera is from the training photos, in looks and in species. Descriptive: no method sees this."""

import numpy as np
import pandas as pd
import torch
from torch.nn import functional as F

from ttt_utils.data.dataset import Dataset

PHOTOS_PER_CAMERA = 50


def camera_shift(data: Dataset) -> pd.DataFrame:
    """A row per camera of `val` and `test`, and one for the held-out days of all the training cameras.

    `looks` is the median distance from a thumbnail to its nearest training thumbnail, in grey levels of 255.
    `species` is the total variation distance from the training class mix, and `chance` is what a random draw
    of as many training photos would show.
    """
    train, rng = data.split("train"), np.random.default_rng(0)
    mix = np.bincount(train["label"], minlength=len(data.classes)) / len(train)
    known = _thumbnails(data, train)
    held_out = data.catalog[data.catalog["split"].isin(["id_test", "val", "test"])]
    rows = []
    for (split, camera), group in held_out.groupby(
        ["split", held_out["camera"].where(held_out["split"] != "id_test", "seen")]
    ):
        nearest = torch.cdist(_thumbnails(data, group), known).min(1).values
        own = np.bincount(group["label"], minlength=len(mix)) / len(group)
        drawn = rng.multinomial(len(group), mix, 200) / len(group)
        rows.append(
            {
                "split": split,
                "camera": camera,
                "photos": len(group),
                "classes": group["label"].nunique(),
                "looks": 255 * nearest.median().item() / known.shape[1] ** 0.5,
                "species": np.abs(own - mix).sum() / 2,
                "chance": np.abs(drawn - mix).sum(1).mean() / 2,
            }
        )
    return pd.DataFrame(rows)


def _thumbnails(data: Dataset, rows: pd.DataFrame) -> torch.Tensor:
    photos = data.photos(rows.sample(frac=1, random_state=0).groupby("camera").head(PHOTOS_PER_CAMERA))
    return torch.cat([F.adaptive_avg_pool2d(batch.load().cpu(), (12, 16)).flatten(1) for batch in photos.batches(64)])
