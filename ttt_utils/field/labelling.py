"""Each camera's predictions before and after adaptation, by the study's own evaluator."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pandas as pd

from ttt_utils.data.dataset import Dataset
from ttt_utils.evaluation.evaluate import evaluate
from ttt_utils.evaluation.protocols import Protocol, Stream
from ttt_utils.field.calibration import Calibration
from ttt_utils.field.predictor import Predictor
from ttt_utils.progress import progress

PART = 1000  # photos between two saves, where a method's streams allow it
LEAST_TO_JUDGE = 20


@dataclass(frozen=True)
class _EachCamera(Protocol):
    """The study's shuffle is seeded by a camera's number. Any other name must not change a prediction."""

    def streams(self, rows: pd.DataFrame, seed: int) -> list[Stream]:
        cameras = [(str(name), group) for name, group in rows.groupby("camera", sort=False)]
        return [
            replace(Protocol.streams(self, group.assign(camera=name if name.isdigit() else ""), seed)[0], name=name)
            for name, group in cameras
        ]


def collapsed(adapted: pd.Series, unadapted: pd.Series) -> bool:
    """If a camera's adaptation diverged, or gave 95% of its photos a class that under half had before."""
    if adapted.isna().any():
        return True
    commonest = adapted.mode().iloc[0]
    return bool(
        len(adapted) >= LEAST_TO_JUDGE and (adapted == commonest).mean() >= 0.95 > 1.9 * (unadapted == commonest).mean()
    )


def label_cameras(data: Dataset, unadapted: Predictor, chosen: Predictor) -> pd.DataFrame:
    """The `test` rows with `prediction`, `confidence`, `unadapted` and whether their camera `collapsed`."""
    before = _predictions(data, unadapted)
    after = before if chosen == unadapted else _predictions(data, chosen)
    rows = data.split("test").assign(unadapted=before["prediction"], prediction=after["prediction"])
    failed = [
        name for name, of_camera in rows.groupby("camera") if collapsed(of_camera["prediction"], of_camera["unadapted"])
    ]
    kept = rows["camera"].isin(failed)
    return rows.assign(
        collapsed=kept, **{part: after[part].mask(kept, before[part]) for part in ("prediction", "confidence")}
    )


def _predictions(data: Dataset, predictor: Predictor) -> pd.DataFrame:
    method, protocol = predictor.method, _EachCamera("per-camera", by_camera=True)
    runs = [
        evaluate(data.keeping(rows), predictor.checkpoint, method, protocol, prepared_file=predictor.prepared)
        for rows in progress(list(_parts(data.split("test"), method.episodic)), f"Predicting ({method.name})")
    ]
    table = pd.concat(run.predictions for run in runs).loc[data.split("test").index]
    return table.assign(confidence=(predictor.calibration or Calibration())(table["confidence"]))


def _parts(rows: pd.DataFrame, episodic: bool) -> Iterator[pd.DataFrame]:
    if episodic:
        return (rows.iloc[start : start + PART] for start in range(0, len(rows), PART))
    sizes = rows.groupby("camera", sort=False).size()
    return (part for _, part in rows.groupby(rows["camera"].map((sizes.cumsum() - sizes) // PART)))
