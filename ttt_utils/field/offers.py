"""What a run offers to `predict`: methods with their models, what they prepared, and their calibration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit
from torch import Tensor

from ttt_utils.data.photos import UNLISTED, kind_of
from ttt_utils.device import seeded
from ttt_utils.errors import StudyError
from ttt_utils.evaluation.statistics import Interval
from ttt_utils.evaluation.streams import checked
from ttt_utils.field.folders import some_of
from ttt_utils.files import read_json
from ttt_utils.fingerprint import fingerprint
from ttt_utils.methods import Method
from ttt_utils.methods.camera_aware import CameraAware
from ttt_utils.methods.own import method_class, method_names
from ttt_utils.models.checkpoint import NAMED, Checkpoint, is_checkpoint, read_weights
from ttt_utils.models.foreign import foreign
from ttt_utils.models.model import Model
from ttt_utils.models.towers import ZeroShot

NAMES_SAID = 40


class Calibration(NamedTuple):
    """A line on the log-odds of the top probability. The default changes nothing."""

    slope: float = 1.0
    shift: float = 0.0

    def __call__(self, confidence: pd.Series) -> pd.Series:
        return expit(self.slope * _log_odds(confidence) + self.shift)


def fit_calibration(predictions: pd.DataFrame) -> Calibration:
    """Platt scaling, with a unit Gaussian prior about no change for when every answer is right."""
    odds = _log_odds(predictions["confidence"]).to_numpy()
    signs = np.where((predictions["prediction"] == predictions["label"]).to_numpy(bool), 1, -1)

    def loss(line: np.ndarray) -> float:
        return -log_expit(signs * (line[0] * odds + line[1])).sum() + np.square(line - Calibration()).sum() / 2

    return Calibration(*minimize(loss, Calibration(), bounds=[(0.01, None), (None, None)]).x.tolist())


def _log_odds(confidence: pd.Series) -> pd.Series:
    return logit(confidence.astype(float).clip(1e-6, 1 - 1e-6))


@dataclass(frozen=True, eq=False)
class Predictor:
    method: Method
    model: Model | Checkpoint
    prepared: dict[str, Tensor]
    calibration: Calibration | None = None
    needs_clock: bool = False  # so a camera without one is left unadapted


def load_model(
    model: str | Path, classes: Sequence[str] | None = None, backbone: str | None = None, size: int | None = None
) -> Model:
    """From a run's models folder, a checkpoint, or a timm name. The other arguments describe a file made elsewhere."""
    path = Path(model)
    if not (path.is_dir() or is_checkpoint(path)):
        with seeded():
            return foreign(model, classes, backbone, (size, size) if size else None)
    if classes or backbone or size:
        raise StudyError(f"{model} knows its own classes, backbone and size. Leave those options out.")
    folder = path / "models" if (path / "models").is_dir() else path if path.is_dir() else path.parent
    file = folder / "manifest.json"
    manifest = read_json(file, "Name a run's models folder, or a checkpoint.") if path.is_dir() or file.exists() else {}
    name = default_model(manifest) if path.is_dir() else path.name
    if name is None:
        raise StudyError(f"{folder} lists no trained classifier. Run notebook 12 into its run, or name a checkpoint.")
    checkpoint = Checkpoint(folder / name)
    if checkpoint.details.get("recipe", {}).get("task") in (None, "pretrained"):
        raise StudyError(f"{checkpoint.path} holds no trained classifier. Name the models folder that it is in.")
    loaded = checkpoint.load()
    if manifest.get("offers") and name == default_model(manifest):
        loaded.offers = {method: offer | {"folder": folder.absolute()} for method, offer in manifest["offers"].items()}
    if aware := loaded.offers.get(CameraAware.name):
        aware["settings"] = {"window": "fixed"} | aware["settings"]  # the only one there was, where none is stored
    return loaded


def default_model(manifest: Mapping[str, Any]) -> str | None:
    """Notebook 12's, or else the first classifier that the run stored."""
    if manifest.get("offers"):
        return manifest["offers"]["source"]["model"]
    trained = (
        name
        for task in ("foreign", "simclr", "probe", "supervised", NAMED)
        for name, entry in manifest.get("models", {}).items()
        if entry.get("recipe", {}).get("task") == task and entry["seed"] == 0
    )
    return manifest.get("default") or next(trained, None)


def code_of(method: Method) -> str:
    """Tells whether a user's method was edited after it was tuned."""
    return fingerprint(fingerprint(method), fingerprint(method, only="prepare"))


def recommended(offers: Mapping[str, Mapping[str, Any]]) -> tuple[str, str]:
    """The method to use and why, from each one's `macro_f1` and `gain` over `source` on held-out cameras."""
    risky = [name for name, offer in offers.items() if offer.get("one_species", 0) < 0]
    aside = f"; passed over for harming cameras that see one species: {', '.join(risky)}" if risky else ""
    rivals = {
        name: offer for name, offer in offers.items() if name not in ("source", *risky) and not offer["labels_used"]
    }
    if not rivals:
        return "source", f"no other method qualified on held-out cameras{aside}"
    best = max(rivals, key=lambda name: rivals[name]["macro_f1"])
    gain = Interval(*np.array(rivals[best]["gain"], float))
    ends = "no interval" if np.isnan(gain.low) else f"95% interval {100 * gain.low:+.1f} to {100 * gain.high:+.1f}"
    evidence = (
        f"on {rivals[best]['cameras']} held-out cameras the best method, {best}, changes macro-F1 by "
        f"{100 * gain.value:+.1f} points ({ends})"
    )
    if gain.verdict == "helps":
        return best, f"{evidence}{aside}"
    return "source", f"{evidence}, which is no clear gain{aside}"


def describe_model(model: Model, chosen: Predictor) -> str:
    """What it can name, and how often it was right."""
    spec = model.spec
    listed = [name for name in spec.classes if name != UNLISTED]
    named = [name if kind_of(name) in ("animal", name) else f"{name} (as {kind_of(name)})" for name in listed]
    if UNLISTED in spec.classes:
        return (
            f"The model is {spec.architecture.backbone}, which was given only the names {some_of(named, NAMES_SAID)}. "
            "How often it is right depends on the species: the audit of the review page measures that on your photos."
        )
    height, width = spec.size
    lacks = [kind for kind in ("empty", "person", "vehicle") if kind not in map(kind_of, listed)]
    offer = model.offers.get(chosen.method.name, {}) if chosen.calibration else {}
    if "accuracy" in offer:
        record = f"It was right on {offer['accuracy']:.0%} of the photos of {offer['test_cameras']} unseen cameras."
    elif offer:
        record = f"Its macro-F1 was {offer['macro_f1']:.0%} on {offer['cameras']} validation cameras."
    else:
        record = "How often it is right on unseen cameras was not measured."
    return (
        f"The model is {spec.architecture.backbone} at {width} x {height} pixels. It knows "
        f"{some_of(named, NAMES_SAID)}, and gives every photo one of those names. "
        + f"It has no class for {' or '.join(lacks)} frames. " * bool(lacks)
        + record
    )


def choose(model: Model, wanted: Method | str | None) -> tuple[Predictor, str]:
    """With a sentence on why. A name stands for the tuned settings, and None for the recommended method."""
    why, by_default = "you asked for it", wanted is None
    from_names = isinstance(model, ZeroShot) and not model.offers
    if wanted is None and from_names:
        wanted, why = CameraAware(), "it is the default for a list of species"
    elif wanted is None:
        wanted, why = recommended(model.offers)
        if model.offers.get(wanted, {}).get("code"):  # a user's own, whose file is never run unasked
            why += f", but {wanted} is your own: name its file with --method to use it"
            wanted, _ = recommended({name: offer for name, offer in model.offers.items() if not offer["code"]})
    if isinstance(wanted, str):
        name, *others = method_names(wanted)
        if others:
            raise StudyError(
                f"{wanted} defines {name}, {', '.join(others)}. Keep one method in the file for `predict`."
            )
        chosen = _predictor(model, method_class(name)(), as_tuned=True)
    else:
        chosen = _predictor(model, checked(wanted), as_tuned=False)
    if by_default and model.offers.get(chosen.method.name, {}).get("no_clock", 0) < 0:
        chosen = replace(chosen, needs_clock=True)
    if from_names:
        why += ". Its confidence is uncalibrated" * (chosen.method != CameraAware())
    elif chosen.calibration is None:
        why += (
            ". It was not tried on validation cameras (notebook 12 does that), so its settings are not tuned and "
            "its confidence is uncalibrated"
        )
    return chosen, f"Using {chosen.method.name}: {why}."


def _predictor(model: Model, method: Method, as_tuned: bool) -> Predictor:
    if offer := model.offers.get(method.name):
        settings = offer["settings"]
        tuned = replace(method, **{name: value for name, value in settings.items() if hasattr(method, name)})
        unedited = offer.get("digest", code_of(tuned)) == code_of(tuned)
        given = tuned if as_tuned else method
        if isinstance(given, CameraAware) and isinstance(tuned, CameraAware):
            given = replace(given, window=tuned.window)  # its classifier was fitted on that one
        if unedited and (
            not offer["prepared"] or fingerprint(given, only="prepare") == fingerprint(tuned, only="prepare")
        ):
            prepared = read_weights(offer["folder"] / offer["prepared"]) if offer["prepared"] else {}
            calibration = Calibration(*offer["calibration"]) if given == tuned else None
            return Predictor(given, Checkpoint(offer["folder"] / offer["model"]), prepared, calibration)
    needs_no_training = isinstance(model, ZeroShot) and isinstance(method, CameraAware)
    if type(method).prepare is not Method.prepare and not needs_no_training:
        raise StudyError(
            f"{method.name} needs the labelled training photos, and nothing was prepared from them for this model and "
            "these settings. Run notebook 12 with it among the `methods`, or choose another method."
        )
    return Predictor(method, getattr(model, "checkpoint", None) or model, {})
