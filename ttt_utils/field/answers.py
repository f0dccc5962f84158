"""From a method's probabilities to what a user is told of each photo."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from ttt_utils.data.dataset import Dataset
from ttt_utils.data.photos import BOX, UNLISTED, kind_of
from ttt_utils.errors import StudyError
from ttt_utils.evaluation.protocols import PER_CAMERA, POOLED
from ttt_utils.evaluation.streams import in_given_order, run_streams
from ttt_utils.field.events import UNKNOWN
from ttt_utils.field.offers import Calibration, Predictor
from ttt_utils.field.ranking import rank_bursts
from ttt_utils.methods.camera_aware import CameraAware
from ttt_utils.models.model import is_zero_shot

GUESSES = 3


def label_cameras(data: Dataset, unadapted: Predictor, chosen: Predictor, rows: pd.DataFrame) -> pd.DataFrame:
    """The catalog's `rows`, with the answers and, where a camera was `left_unadapted`, the reason.

    Their `label` only tells, by being there or missing, which photos will be scored.
    """
    after = answers(data, rows, chosen)
    no_clock = rows["time"].isna().groupby(rows["camera"]).transform("mean") > 0.5
    reason = pd.Series(None, rows.index, object)
    reason[no_clock & chosen.needs_clock] = f"there is no clock, without which {chosen.method.name} did harm"
    reason[after["confidence"].isna().groupby(rows["camera"]).transform("any")] = "adaptation diverged"
    asked = rows
    if is_zero_shot(chosen.model.spec.architecture.backbone) and isinstance(chosen.method, CameraAware):
        asked = rows[reason.notna() | rows["label"].notna()]  # for all, it would take longer than the answers did
    before = answers(data, asked, unadapted) if len(asked) else after[:0]
    if before["confidence"].isna().any():
        raise StudyError(f"{unadapted.model.name} gives NaN even without adaptation. Check its weights.")
    kept = after.mask(reason.notna(), before, axis="index")
    return rows.assign(**kept, unadapted_prediction=before["prediction"], left_unadapted=reason)


def answers(data: Dataset, rows: pd.DataFrame, predictor: Predictor) -> pd.DataFrame:
    """With classes as numbers. A zero-shot model adapts to all the cameras together, and to the `verified` labels."""
    model, prepared = predictor.model, predictor.prepared
    from_names = is_zero_shot(model.spec.architecture.backbone)
    if from_names and "verified" in rows and isinstance(predictor.method, CameraAware):
        labels = rows["verified"].map({name: number for number, name in enumerate(model.spec.classes)}).dropna()
        prepared = prepared | {"verified": torch.tensor(np.c_[labels.index, labels].astype(int))}
    protocol = POOLED if from_names and not predictor.calibration else PER_CAMERA  # as it was calibrated
    results = run_streams(model, data.photos(rows), predictor.method, prepared, protocol, model.seed)
    table = _decided(in_given_order(results).numpy(), model.spec.classes, rows, predictor.calibration or Calibration())
    details = {name: in_given_order(results, name).numpy() for name in results[0][1].details}
    table[BOX] = np.asarray(details.get("box", rows.reindex(columns=BOX)), float)
    if "kind" in rows:
        is_detected = rows["kind"] == table["prediction"].map(dict(enumerate(map(kind_of, model.spec.classes))))
        table["presence"] = table["presence"].mask(is_detected, rows["detector_confidence"])
    return table.assign(clarity=details.get("clarity", 1.0))


def _decided(
    probabilities: np.ndarray, classes: Sequence[str], rows: pd.DataFrame, calibration: Calibration
) -> pd.DataFrame:
    """`presence` is the chance of the answer's kind, such as an animal, or its confidence if the model has one kind."""
    names, kinds = np.array(classes), np.array([kind_of(name) for name in classes])
    if "kind" in rows:  # a detector tells animals, people and vehicles apart better than a classifier does
        detected = (rows["kind"].to_numpy(object, na_value="")[:, None] == kinds) & (kinds != "empty")
        within = np.where(detected | ~detected.any(1, keepdims=True), probabilities.clip(1e-30), 0)
        probabilities = within / within.sum(1, keepdims=True)
    of_kind = probabilities @ (kinds[:, None] == kinds)
    named = np.where(names == UNLISTED, -1, probabilities)
    # With a list, an animal's chance is spread over many names and what the list lacks, so the kind is chosen first.
    likeliest_kind = kinds == kinds[of_kind.argmax(1), None]
    best = np.where(likeliest_kind | (UNLISTED not in classes), named, -1).argmax(1)
    photos = np.arange(len(best))
    confidence = calibration(pd.Series(probabilities[photos, best], rows.index))
    tops = np.argsort(-named, kind="stable")[:, : min(GUESSES, len(classes) - (UNLISTED in classes))]
    chances = np.take_along_axis(probabilities, tops, 1).astype(float).round(3)
    return pd.DataFrame(
        {
            "prediction": best,
            "confidence": confidence,
            "presence": of_kind[photos, best] if len(set(kinds)) > 1 else confidence,
            "species": np.where(kinds == "animal", named, -2).argmax(1),
            "guesses": list(map(list, map(zip, names[tops].tolist(), chances.tolist()))),
        },
        rows.index,
    )


def in_words(rows: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """The `answers` by name, with a person's labels standing, and the bursts ranked."""
    names = dict(enumerate(classes))
    animals = {number: name for number, name in names.items() if kind_of(name) == "animal"}
    given = rows.get("verified", pd.Series(None, rows.index, object))
    verified = given.notna()
    seen = given[given.map(kind_of, na_action="ignore") == "animal"]
    # A burst in which a person saw one species has that species in its other frames too.
    sure = seen[~seen.str.contains(";") & (seen != UNKNOWN)].groupby(rows["sequence"])
    agreed = rows["sequence"].map(sure.first()[sure.nunique() == 1])
    species = agreed.combine_first(rows["species"].map(animals))
    is_animal = rows["prediction"].isin(animals)
    prediction = rows["prediction"].map(names).mask(is_animal, species)
    table = rows.assign(
        prediction=prediction.mask(verified, given),
        model_prediction=prediction,
        unadapted_prediction=rows["unadapted_prediction"].map(names),
        species=seen.combine_first(species),
        confidence=rows["confidence"].mask(is_animal & agreed.notna(), rows["presence"]),
        burst=rows["sequence"],
        verified=verified,
    )
    table.loc[verified, ["confidence", "presence"]] = 1.0
    return table.assign(rank=rank_bursts(table), verified=verified.map({True: "yes"}))
