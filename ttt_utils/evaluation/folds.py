"""Cross-validation by camera, for when the validation cameras alone are too few to choose a design on."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from ttt_utils.data.dataset import Dataset
from ttt_utils.evaluation.evaluate import Evaluation

HELD_OUT = "held-out"


def camera_folds(data: Dataset, count: int, least_photos: int) -> list[Dataset]:
    """Each has a `held-out` split and no test camera. The first holds out the validation cameras, which still choose
    the epoch; the others each hold out some of the training cameras that have `least_photos`, dealt by size."""
    catalog = data.catalog[data.catalog["split"] != "test"]
    folds = [data.keeping(data.split("val").assign(split=HELD_OUT))]
    sizes = catalog.loc[catalog["split"] != "val", "camera"].value_counts()
    large = sizes.index[sizes >= least_photos]
    for fold in range(min(count, len(large))):
        splits = catalog["split"].mask(catalog["camera"].isin(large[fold::count]), HELD_OUT)
        if (splits == "train").any():
            folds.append(replace(data, catalog=catalog.assign(split=splits)))
    return folds


def joined(folds: Sequence[Evaluation]) -> Evaluation:
    """One evaluation of all the folds' photos, each predicted by the model that never saw its camera."""
    return replace(
        folds[0],
        predictions=pd.concat(fold.predictions for fold in folds).sort_index(kind="stable"),
        trace=pd.concat((fold.trace for fold in folds), ignore_index=True),
        seconds=sum(fold.seconds for fold in folds),
    )
