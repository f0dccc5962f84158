"""From a folder of photos and a model to a table of predictions."""

import shutil
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from safetensors import SafetensorError

from ttt_utils.data.iwildcam import read_categories
from ttt_utils.data.survey import UNLABELLED, check_apart, survey
from ttt_utils.data.tables import read_text
from ttt_utils.errors import StudyError
from ttt_utils.field.exports import contact_sheet, megadetector
from ttt_utils.field.labelling import label_cameras
from ttt_utils.field.predictor import choose, open_models
from ttt_utils.files import atomic, write_csv, write_json
from ttt_utils.methods import OnlineMethod, State
from ttt_utils.metrics import scores
from ttt_utils.models.checkpoint import read_details
from ttt_utils.models.foreign import foreign

COLUMNS = ["path", "camera", "time", "prediction", "confidence", "unadapted_prediction", "status"]


def predict(
    photos: str | Path,
    model: str | Path,
    out: str | Path,
    method: str | None = None,
    labels: str | Path | None = None,
    camera_depth: int | None = None,
    classes: str | Path | None = None,
    backbone: str | None = None,
    size: int | None = None,
    say: Callable[[str], object] = print,
) -> pd.DataFrame:
    """Write `out` with a row per file, and beside it the same for Timelapse and a page to review; return the table.

    The arguments are those of `ttt-study predict`. Work is kept beside `out` until it is done, so a rerun resumes.
    """
    root, out, labels = Path(photos), Path(out), Path(labels) if labels else None
    detections, sheet, work = (
        out.with_name(name)
        for name in (f"{out.stem}.megadetector.json", f"{out.stem}.review.html", f".{out.name}.work")
    )
    check_apart(root, out)
    if (
        out.suffix.lower() != ".csv"
        or out.is_dir()
        or any(Path(file).resolve() == out.resolve() for file in (labels, classes) if file)
    ):
        raise StudyError(
            f"Cannot write the predictions to {out}. Give --out a .csv file that is not one of the inputs."
        )
    if _is_ours(Path(model)):
        if classes or backbone or size:
            raise StudyError(f"{model} knows its own classes, backbone and size. Leave those options out.")
        source, offers = open_models(Path(model))
    else:
        source, offers = foreign(str(model), _class_names(Path(classes)) if classes else None, backbone, size, work), {}
    unadapted, chosen, why = choose(source, offers, method)
    if isinstance(chosen.method, OnlineMethod) and not chosen.prepared:
        chosen.method.start(State(chosen.checkpoint.load()))  # a method that cannot work says so before the long read
    spec = source.spec
    say(f"{why} The model is {spec.architecture.backbone} at {spec.size[1]} x {spec.size[0]} pixels.")
    found = survey(root, source.spec.size, work, labels, source.spec.classes, camera_depth)
    for note in found.notes:
        say(note)
    rows = label_cameras(found.data, unadapted, chosen)
    if rows["prediction"].isna().any():
        raise StudyError(f"{model} gives NaN even without adaptation. Check its weights.")
    if failed := rows["camera"][rows["collapsed"]].unique().tolist():
        say(f"Adaptation collapsed on {', '.join(failed)}, so the unadapted predictions are kept there.")
    names = dict(enumerate(source.spec.classes))
    table = found.files.assign(
        prediction=rows["prediction"].map(names),
        confidence=rows["confidence"].round(3),
        unadapted_prediction=rows["unadapted"].map(names),
    )[COLUMNS]
    write_json(detections, megadetector(table, source.spec.classes, f"{chosen.checkpoint.name}, {chosen.method.name}"))
    with atomic(sheet) as partial:
        partial.write_text(contact_sheet(table, found.data.pixels), encoding="utf-8")
    write_csv(out, table, "utf-8-sig")  # without the mark, Excel misreads accents
    if (rows["label"] != UNLABELLED).any():
        say(f"In percent, before and after adaptation:\n{camera_scores(rows).round(1).to_string(index=False)}")
    say(f"Also written: {detections.name}, for Timelapse, and {sheet.name}, with the photos to check.")
    shutil.rmtree(work)
    return table.reset_index(drop=True)


def camera_scores(rows: pd.DataFrame) -> pd.DataFrame:
    """From `label_cameras`, for the labelled photos of each camera and of all."""
    labelled, table = rows[rows["label"] != UNLABELLED], []
    for camera, photos in [*labelled.groupby("camera", sort=False), ("all cameras", labelled)]:
        before, after = (
            scores(photos["label"].to_numpy(), photos[part].to_numpy(int)) for part in ("unadapted", "prediction")
        )
        table.append(
            {"camera": camera, "photos": len(photos)}
            | {
                f"{title} {when}": 100 * side[metric]
                for title, metric in (("accuracy", "accuracy"), ("macro-F1", "macro_f1"))
                for when, side in (("before", before), ("after", after))
            }
        )
    return pd.DataFrame(table)


def _is_ours(model: Path) -> bool:
    if model.suffix != ".safetensors" or model.is_dir():
        return model.is_dir()
    try:
        return bool(read_details(model))
    except (OSError, SafetensorError, KeyError):
        return False


def _class_names(file: Path) -> list[str]:
    """One a line, or the `categories.csv` of WILDS."""
    if file.suffix.lower() != ".csv":
        return [line.strip() for line in read_text(file).splitlines() if line.strip()]
    names = read_categories(file)
    if sorted(names) != list(range(len(names))):
        raise StudyError(f"{file} must number its classes from 0 without gaps in the column y. Mend that.")
    return [names[number] for number in sorted(names)]
