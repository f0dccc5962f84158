"""A detector's boxes for a user's photos, from MegaDetector's batch output or SpeciesNet's predictions."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import AliasChoices, AliasPath, BaseModel, Field, ValidationError

from ttt_utils.data.photos import BOX, kind_of
from ttt_utils.data.tables import read_text
from ttt_utils.errors import Share, StudyError
from ttt_utils.field.folders import Notes
from ttt_utils.field.labels import match_rows

THRESHOLD = 0.2  # typical of MegaDetector 5, which SpeciesNet also runs
_WHOLE_IMAGE = "whole_image_classification"  # SpeciesNet's place for a class that belongs to no box
_Coordinate = Annotated[float, Field(ge=-1, le=2)]  # a box may overhang the photo, but pixels are a mistake


class _Detection(BaseModel, coerce_numbers_to_str=True):
    category: str
    conf: float = Field(ge=-1, le=1)  # MegaDetector's tools negate that of a rock that is detected again and again
    bbox: tuple[_Coordinate, _Coordinate, _Coordinate, _Coordinate]
    raw_classifications: Any = None
    processed_classification: Any = None


class _Entry(BaseModel):
    file: str = Field(validation_alias=AliasChoices("file", "filepath"))
    detections: list[_Detection] | None = None
    failure: str | None = None
    failures: list[str] | None = None

    def processed(self) -> bool:
        """SpeciesNet's classifier, run alone, writes one box of category 0 that its ensemble has not seen."""
        if self.detections is None or self.failure or "DETECTOR" in (self.failures or ()):
            return False
        if len(self.detections) != 1:
            return True
        (only,) = self.detections
        return not (only.category == "0" and only.raw_classifications and not only.processed_classification)


class _Results(BaseModel):
    images: list[_Entry] = Field(validation_alias=AliasChoices("images", "predictions"))
    detection_categories: dict[str, str] = {"1": "animal", "2": "person", "3": "vehicle"}
    detector: Any = Field(None, validation_alias=AliasPath("info", "detector"))
    threshold: Share | None = Field(
        None, validation_alias=AliasPath("info", "detector_metadata", "typical_detection_threshold")
    )


def read_detections(file: Path, photos: pd.DataFrame, root: Path, notes: Notes) -> pd.DataFrame:
    """For each of `photos` that the detector processed: its surest box as shares, `kind` and `detector_confidence`.

    Below the threshold the kind is `empty` and the box is NaN, but the confidence stays.
    """
    results = _results(file)
    kinds = {key: kind_of(name) for key, name in results.detection_categories.items() if name != _WHOLE_IMAGE}
    surest = [(entry.file, *_surest(entry, kinds)) for entry in results.images if entry.processed()]
    if not surest:
        raise StudyError(f"{file} has no photo that a detector processed. Run MegaDetector, or all of SpeciesNet.")
    notes["Files on which the detector failed or did not run"] = [
        entry.file for entry in results.images if not entry.processed()
    ]
    entries = pd.DataFrame(surest, columns=["path", "kind", "detector_confidence", *BOX])
    # As the rows of a label file that gives only paths.
    entries = entries.assign(case=entries["path"], original="", deployment="", camera=None, time=pd.NaT)
    rows = match_rows(entries, photos, root, file, notes, "Detections")
    if rows.empty:
        raise StudyError(
            f"No entry of {file} is clearly a photo in {root}: it has {entries['path'][0]}, and the folder has "
            f"{photos['path'].iloc[0]}. Run the detector on this folder, or start the file's paths below it."
        )
    rows = rows.sort_values("detector_confidence", kind="stable")
    found = rows.groupby("photo")[[*BOX, "kind", "detector_confidence"]].last()
    notes["Photos that the detector's file has no answer for"] = photos["path"].drop(found.index)
    threshold = results.threshold or THRESHOLD
    faint = found["detector_confidence"] < threshold
    notes[f"Photos with no detection of confidence {threshold:g} or more"] = photos["path"][found.index[faint]]
    found.loc[faint, BOX] = np.nan
    found.loc[faint, "kind"] = "empty"
    return found


def _results(file: Path) -> _Results:
    try:
        results = _Results.model_validate_json(read_text(file))
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc'])) or 'it has no `images`'}: {first['msg']}"
        raise StudyError(
            f"{file} is not MegaDetector's or SpeciesNet's JSON ({problem}). Give --detections the file that one of "
            "them wrote, with boxes as shares of the photo."
        ) from None
    if results.detector == "whole photo":
        raise StudyError(
            f"{file} is from `ttt-study predict`, and its boxes are whole photos. Give --detections the file of "
            "MegaDetector or SpeciesNet, or leave it out."
        )
    return results


def _surest(entry: _Entry, kinds: dict[str, str]) -> tuple[Any, ...]:
    """By MegaDetector's specification, a category that the file does not list is no detection."""
    for detection in sorted(entry.detections or (), key=lambda detection: -detection.conf):
        kind = kinds.get(detection.category, "empty")
        start, end = np.reshape(detection.bbox, (2, 2)).cumsum(0).clip(0, 1)
        if kind != "empty" and detection.conf > 0 and all(end > start):
            return kind, detection.conf, *start, *(end - start)
    return "empty", 0.0, *[np.nan] * len(BOX)
