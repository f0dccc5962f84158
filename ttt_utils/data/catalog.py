"""The one table that every reader returns."""

import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ttt_utils.errors import StudyError

COLUMNS = ["path", "camera", "sequence", "time", "label", "split"]
SPLITS = ["train", "id_val", "id_test", "val", "test"]
AS_TRAINING = {"id_val": "train", "id_test": "train"}  # other days at the training cameras


@dataclass(frozen=True)
class About:
    """What a report must say about its data."""

    name: str
    simulated: bool = False
    credit: str = ""
    limits: str = ""


def read_about(root: Path) -> About | None:
    file = root / "about.json"
    try:
        return About(**json.loads(file.read_bytes())) if file.exists() else None
    except (ValueError, TypeError) as error:
        raise StudyError(f"{file} is not a valid description ({error}). Mend or delete it.") from None


def check_splits(catalog: pd.DataFrame, where: object) -> None:
    """Settings are chosen on `val`, so without it there is no honest result."""
    for split in ("train", "val", "test"):
        if not (catalog["split"] == split).any():
            raise StudyError(
                f"{where} has no photos in the '{split}' split. Give whole cameras to each of train, val and "
                "test: settings are chosen on val, never on test."
            )
