"""What `predict` runs: a method with its model, what it prepared and its calibration, from a run's manifest."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ttt_utils.errors import StudyError, unknown
from ttt_utils.evaluation.intervals import Interval
from ttt_utils.field.calibration import Calibration
from ttt_utils.files import read_json
from ttt_utils.fingerprint import fingerprint
from ttt_utils.methods import METHODS, Method, Source
from ttt_utils.methods.own import is_own, method_names
from ttt_utils.models.checkpoint import Checkpoint


@dataclass(frozen=True)
class Predictor:
    method: Method
    checkpoint: Checkpoint
    prepared: Path | None = None
    calibration: Calibration | None = None


def code_of(method: Method) -> str | None:
    """Tells whether a user's method was edited after it was tuned."""
    return fingerprint(type(method)) if is_own(type(method)) else None


def recommended(offers: Mapping[str, Mapping[str, Any]]) -> tuple[str, str]:
    """The method to use and why, from each one's `macro_f1` and `gain` over `source` on held-out cameras."""
    rivals = {name: offer for name, offer in offers.items() if name != "source" and not offer["labels_used"]}
    if not rivals:
        return "source", "no other method was compared with it on held-out cameras"
    best = max(rivals, key=lambda name: rivals[name]["macro_f1"])
    gain = Interval(*(float("nan") if end is None else end for end in rivals[best]["gain"]))
    evidence = (
        f"on {rivals[best]['cameras']} held-out cameras the best method, {best}, changes macro-F1 by "
        f"{100 * gain.value:+.1f} points (95% interval {100 * gain.low:+.1f} to {100 * gain.high:+.1f})"
    )
    return (best, evidence) if gain.verdict == "helps" else ("source", f"{evidence}, which is no clear gain")


def open_models(models: Path) -> tuple[Checkpoint, dict[str, Any]]:
    """The source model of a run's models folder, or one checkpoint; and the methods on offer with it."""
    folder = models / "models" if (models / "models").is_dir() else models if models.is_dir() else models.parent
    file = folder / "manifest.json"
    manifest = (
        read_json(file, "Name a run's models folder, or a checkpoint.") if models.is_dir() or file.exists() else {}
    )
    offers = manifest.get("offers", {})
    if not models.is_dir():
        return Checkpoint(models), offers if offers.get("source", {}).get("model") == models.name else {}
    if offers:
        return Checkpoint(folder / offers["source"]["model"]), offers
    for task in ("simclr", "probe", "supervised"):
        for name, entry in manifest["models"].items():
            if entry.get("recipe", {}).get("task") == task and entry["seed"] == 0:
                return Checkpoint(folder / name), {}
    raise StudyError(f"{folder} lists no trained classifier. Run notebook 12 into its run, or name a checkpoint.")


def choose(source: Checkpoint, offers: Mapping[str, Any], wanted: str | None) -> tuple[Predictor, Predictor, str]:
    """The unadapted predictor, the one to use, and a sentence on why."""
    if source.details.get("recipe", {}).get("task") in (None, "pretrained"):
        raise StudyError(f"{source.path} holds no trained classifier. Name the models folder that it is in.")
    if wanted is None:
        name, why = recommended(offers)
        if offers.get(name, {}).get("code"):  # a user's own, whose file is never run unasked
            winner, (name, _) = name, recommended({key: offer for key, offer in offers.items() if not offer["code"]})
            why += f", but {winner} is your own: name its file with --method to use it"
    elif len(names := method_names(wanted)) > 1:
        raise StudyError(f"{wanted} defines {', '.join(names)}. Keep one method in the file that `predict` is given.")
    elif names[0] not in METHODS:
        raise unknown("method", wanted, [*METHODS, "the path of a Python file"])
    else:
        name, why = names[0], "you asked for it"
    unadapted, chosen = (_predictor(source, offers, one) for one in ("source", name))
    if chosen.calibration is None:
        why += (
            ". It was not tried on validation cameras (notebook 12 does that), so its settings are the defaults and "
            "its confidence is uncalibrated"
        )
    return unadapted, chosen, f"Using {name}: {why}."


def _predictor(source: Checkpoint, offers: Mapping[str, Any], name: str) -> Predictor:
    method, offer = METHODS[name](), offers.get(name)
    if offer and offer["code"] == code_of(method):
        folder = source.path.parent
        prepared = folder / offer["prepared"] if offer["prepared"] else None
        if prepared and not prepared.exists():
            raise StudyError(f"{prepared} is missing. Copy the whole models folder.")
        method = dataclasses.replace(method, **offer["settings"])
        return Predictor(method, Checkpoint(folder / offer["model"]), prepared, Calibration(*offer["calibration"]))
    if type(method).prepare is not Source.prepare:
        raise StudyError(
            f"{name} needs the labelled training photos, and nothing up to date was prepared from them for this model. "
            "Run notebook 12 with it among the `methods`, or choose another method."
        )
    return Predictor(method, source)
