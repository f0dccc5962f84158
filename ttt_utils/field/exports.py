"""The files that `predict` leaves: MegaDetector's batch format, and a page of photos to check by eye."""

import base64
import html
from collections.abc import Sequence
from typing import Any

import pandas as pd

from ttt_utils.data.decoding import as_jpeg
from ttt_utils.data.folders import OK
from ttt_utils.data.pixels import Pixels
from ttt_utils.methods.timeline import empty_class

SHOWN = 48
_NOT_ANIMALS = {"person": "2", "human": "2", "vehicle": "3", "car": "3"}
_STYLE = (
    "body{font:14px sans-serif;margin:2em}"
    "figure{display:inline-block;vertical-align:top;width:240px;margin:6px;overflow-wrap:anywhere}img{width:100%}"
)


def megadetector(table: pd.DataFrame, classes: Sequence[str], classifier: str) -> dict[str, Any]:
    """Version 1.4 (lila.science/megadetector-output-format). A classifier has no boxes, so the box is the photo."""
    numbers, empty = {name: number for number, name in enumerate(classes)}, empty_class(classes)

    def entry(row: Any) -> dict[str, Any]:
        if row.status != OK:
            return {"file": row.path, "failure": row.status, "detections": None}
        found = [[str(numbers[row.prediction]), row.confidence]]
        detection = {
            "category": _NOT_ANIMALS.get(row.prediction.lower(), "1"),
            "conf": 1.0,
            "bbox": [0.0, 0.0, 1.0, 1.0],
            "classifications": found,
        }
        return {"file": row.path, "detections": [] if numbers[row.prediction] == empty else [detection]}

    return {
        "info": {"format_version": "1.4", "detector": "whole photo", "classifier": classifier},
        "detection_categories": {"1": "animal", "2": "person", "3": "vehicle"},
        "classification_categories": {str(number): name for number, name in enumerate(classes)},
        "images": [entry(row) for row in table[table["status"] != "not a photo"].itertuples()],
    }


def contact_sheet(table: pd.DataFrame, pixels: Pixels) -> str:
    def card(row: Any) -> str:
        was = f" (unadapted: {row.unadapted_prediction})" if row.prediction != row.unadapted_prediction else ""
        answer, path = html.escape(f"{row.prediction}, {row.confidence:.0%}{was}"), html.escape(row.path)
        source = f"data:image/jpeg;base64,{base64.b64encode(as_jpeg(pixels.array[row.Index])).decode()}"
        return f'<figure><img src="{source}" alt=""><figcaption><b>{answer}</b><br>{path}</figcaption></figure>'

    doubtful = table[table["status"] == OK].sort_values("confidence", kind="stable")
    changed = doubtful[doubtful["prediction"] != doubtful["unadapted_prediction"]]
    sections = [
        f"<h2>{title}: {min(SHOWN, len(rows))} of {len(rows):,}</h2>{''.join(map(card, rows.head(SHOWN).itertuples()))}"
        for title, rows in (("Least certain", doubtful), ("Changed by adaptation", changed))
    ]
    return (
        f'<!doctype html><meta charset="utf-8"><title>Photos to check</title><style>{_STYLE}</style>{"".join(sections)}'
    )
