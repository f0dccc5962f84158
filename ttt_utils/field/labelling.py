"""`predict`: the stream loop on new cameras, with the unadapted answer beside the adapted one."""

import tempfile
from collections.abc import Callable, Mapping
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from ttt_utils.cache import discard
from ttt_utils.data.dataset import Dataset
from ttt_utils.data.photos import BOX
from ttt_utils.errors import StudyError
from ttt_utils.field.answers import in_words, label_cameras
from ttt_utils.field.offers import Predictor, choose, describe_model
from ttt_utils.field.survey import PhotoFolder, Survey, survey
from ttt_utils.fingerprint import fingerprint
from ttt_utils.methods.base import Method, OnlineMethod, State
from ttt_utils.metrics import scores
from ttt_utils.models.checkpoint import Checkpoint
from ttt_utils.models.model import Model

COLUMNS = ["path", "camera", "time", "prediction", "confidence", "unadapted_prediction", "status"]
COLUMNS += ["label", "verified", "model_prediction"]  # by these, the file can come back as a label file
COLUMNS += ["species", "burst", "rank", *BOX, "copy_of"]


def predict(
    model: Model | Checkpoint,
    photos: PhotoFolder,
    method: Method | str | None = None,
    say: Callable[[str], object] = print,
) -> pd.DataFrame:
    """A row for every file of `read_photos`. By default the method is the one that the model's run recommends."""
    if not (isinstance(model, Model | Checkpoint) and isinstance(photos, PhotoFolder)):
        raise StudyError("predict takes a model from ttt.load_model or ttt.wrap, and photos from ttt.read_photos.")
    model = model.load()
    source = model.offers.get("source")
    if source and fingerprint(model) != fingerprint(Checkpoint(source["folder"] / source["model"]).load()):
        model.offers = {}  # its user has changed it since they were tuned
    work = Path(tempfile.mkdtemp())
    try:
        return label_folder(model, photos, method, work, say)[0][COLUMNS]
    finally:
        discard(work)


def label_folder(
    model: Model, photos: PhotoFolder, method: Method | str | None, work: Path, say: Callable[[str], object]
) -> tuple[pd.DataFrame, Survey, Predictor]:
    chosen, why = choose(model, method)
    if isinstance(chosen.method, OnlineMethod) and not chosen.prepared:
        chosen.method.start(State(chosen.model.load()))  # a method that cannot work says so before the long read
    say(describe_model(model, chosen))
    say(why)
    found = survey(photos, model.spec.size, work, model.spec.classes)
    for note in found.notes:
        say(note)
    labels = found.files.groupby("row")["label"].first()  # the catalog lacks those that are no class
    rows = label_cameras(found.data, choose(model, "source")[0], chosen, found.data.catalog.assign(label=labels))
    for reason, cameras in rows.groupby("left_unadapted")["camera"].unique().items():
        say(f"The unadapted predictions are kept where {reason}: {', '.join(cameras)}.")
    answered = in_words(rows, model.spec.classes).round(dict.fromkeys(["confidence", "presence", *BOX], 3))
    answered = answered.drop(columns=["camera", "time", "label"]).astype({"burst": "Int64", "rank": "Int64"})
    table = found.files.join(answered.rename(columns={"path": "copy_of"}), "row").reset_index(drop=True)
    table["copy_of"] = table["copy_of"].mask(table["copy_of"] == table["path"])
    if verified := answered["verified"].count():
        say(f"Verified photos, whose labels stand and are not scored: {verified:,}.")
    if len(labelled := table[table["verified"].isna()].dropna(subset=["row", "label"]).drop_duplicates("row")):
        scored = camera_scores(labelled, _known_cameras(model, found.data))
        say(f"In percent, before and after adaptation:\n{scored.round(1).to_string(index=False)}")
    return table, found, chosen


def _known_cameras(model: Model, data: Dataset) -> dict[str, str]:
    """Those that the model was trained on, or may have been."""
    cameras, seen = data.catalog["camera"], model.trained_on
    by_name = cameras[cameras.isin(seen) | cameras.str.rpartition("/")[2].isin(seen)]
    by_photo = cameras[np.isin(data.pixels.digests[cameras.index], np.array(list(chain(*seen.values())), np.uint64))]
    return dict.fromkeys(by_name, "same name") | dict.fromkeys(by_photo, "yes")


def camera_scores(labelled: pd.DataFrame, trained_on: Mapping[str, str] | None = None) -> pd.DataFrame:
    """For each camera and for all. A label that is no class of the model counts as a mistake."""
    names = labelled[["label", "unadapted_prediction", "prediction"]].to_numpy(object)
    codes = pd.DataFrame(pd.factorize(names.ravel())[0].reshape(names.shape), labelled.index)
    groups = [*codes.groupby(labelled["camera"], sort=False), ("all cameras", codes)]
    if trained_on and len(unseen := codes[~labelled["camera"].isin(trained_on)]):
        groups.append(("unseen cameras", unseen))
    table = []
    for camera, photos in groups:
        labels, before, after = photos.to_numpy().T
        row = {"camera": camera, "photos": len(photos)}
        for title, metric in (("accuracy", "accuracy"), ("macro-F1", "macro_f1")):
            row[f"{title} before"] = 100 * scores(labels, before)[metric]
            row[f"{title} after"] = 100 * scores(labels, after)[metric]
        if trained_on:
            row["trained on"] = trained_on.get(str(camera), "")
        table.append(row)
    return pd.DataFrame(table)
