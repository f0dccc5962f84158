"""The numbers in the paper's prose, as text."""

import gains
import pandas as pd
from stored import (
    AWARE,
    CONTROL,
    DATA,
    FAILURE,
    FLOWERS,
    HERE,
    JOINT,
    METHODS,
    NAMED,
    NIGHT_STREAM,
    NIGHT_VIEWS,
    OWN,
    QUOTED,
    STEM,
    STREAM,
    TTTPP,
    VIDEO,
)

from ttt_utils.display.text import listed, percent, points, spread, with_interval
from ttt_utils.evaluation.statistics import difference, mean_interval, mean_score, outcomes


def intervals() -> dict[str, str]:
    source = METHODS.runs("source", protocol="pooled")
    streams = pd.DataFrame(FAILURE.notes["stream_gains"]["tttpp"])
    mast = VIDEO.notes["recovery"]["mast/offline"]

    found = {
        "pooled": gains.on_cameras("tttpp", "pooled"),
        "per-camera": gains.on_cameras("tttpp", "per-camera"),
        "on-validation": difference(OWN.runs("tttpp", split="val"), OWN.runs("source", split="val")),
        "beyond-refresh": difference(TTTPP.runs("tttpp", seed=0), TTTPP.runs("tttpp", "BN refresh only")),
        "joint": difference(source, JOINT.runs("source", "supervised")),
        "balanced": mean_interval(streams["balanced"]),
        "skewed": mean_interval(streams["skewed"]),
        "aware-folds": gains.of_aware("held-out"),
        "aware-test": gains.of_aware("test"),
        "aware-without-best": gains.of_aware_without_best_camera(),
        "aware-over-probe": difference(AWARE.runs("camera-aware"), AWARE.runs("linear-probe", "linear probe")),
        **{f"cifar-{name}": gains.under_corruption(name) for name in ("tttpp", "bn", "ttt", "ttt-online")},
        "cotta": gains.on_stream(STREAM, "cotta", "0"),
        "cotta-noisy": gains.on_stream(STREAM, "cotta", "0.03"),
        "cotta-night": gains.on_stream(NIGHT_STREAM, "cotta", "0"),
        "teacher": -gains.of_variant("cotta", "without a teacher"),
        "duel": gains.on_stream(STREAM, "noise-robust", "0.03", "cotta"),
        "drift": gains.of_variant("noise-robust", "pass 4"),
        "released": gains.of_variant("noise-robust", "with the released loss"),
        "learned": gains.of_views(FLOWERS, "learned", "mean"),
        "aug": gains.of_views(FLOWERS, "aug", "mean"),
        "learned-expanded": gains.of_views(FLOWERS, "learned", "mean", "expanded"),
        "night-views": gains.of_views(NIGHT_VIEWS, "mean", "original"),
        "night-views-whole": difference(NIGHT_VIEWS.runs("views-mean"), NIGHT_VIEWS.runs("source")),
        "mast-won": gains.in_tracking("mast", mast["method"], "offline", mast["condition"]),
    }
    return {name: with_interval(interval) for name, interval in found.items()}


def _answers(method: str) -> pd.Series:
    return pd.concat(run.predictions["prediction"] for run in METHODS.runs(method, protocol="per-camera"))


def _gain_by_camera(method: str) -> pd.Series:
    table = outcomes(*(METHODS.runs(name, protocol="per-camera") for name in (method, "source")))
    return (table["right"].astype(int) - table["was_right"]).groupby(table["camera"]).mean()


def from_names() -> dict[str, str]:
    found = {}
    for title, chapter in NAMED.items():
        ours = chapter.variant("camera-aware")
        photos = ours[0].predictions
        trials = {name: trial["camera-aware"] - trial["source"] for name, trial in chapter.notes["trials"].items()}
        of_set = {
            "points": f"{100 * difference(ours, chapter.variant('source')).value:.0f}",
            "alternate": points(trials["species alternate"]),
            "skewed": points(trials["one species at 90%"]),
            "no-clocks": points(trials["no clocks"]),
            "lone": points(trials["one photo at a time"]),
            "cameras": str(photos["camera"].nunique()),
        }
        baselines = {"gain": "source", "stata": "stata", "stata-time": "stata + time"}
        baselines["transclip-time"] = "transclip + time"
        of_set |= {name: with_interval(difference(ours, chapter.variant(base))) for name, base in baselines.items()}
        found |= {f"{title.lower()}-{name}": text for name, text in of_set.items()}
    return found


def percentages() -> dict[str, str]:
    ladder = TTTPP.notes["ladder"]
    calibration = OWN.notes["calibration_error"]
    dino, spot = "DINOv2-B at 336 pixels", pd.read_csv(HERE / "spot_check.csv")
    found = {
        "dino-probe": mean_score(AWARE.runs("linear-probe", dino, split="held-out")),
        "dino-aware": mean_score(AWARE.runs("camera-aware", dino, split="held-out")),
        "folds-source": mean_score(AWARE.runs("source", "fine-tuned", split="held-out")),
        "spot-largest": (spot["today"] - spot["stored"]).abs().max(),
        "seed-sd": spot.query("method == 'source'")["seed_sd"].max(),
        "seen": mean_score(JOINT.runs("source", split="id_test")),
        "report-recipe": ladder["the report's recipe"]["source"],
        "mended-recipe": ladder["a fine-tuning rate"]["source"],
        "oracle": mean_score(TTTPP.runs("tttpp", "oracle"), "accuracy") - mean_score(TTTPP.runs("tttpp"), "accuracy"),
        "eata-sar": (_answers("eata") == _answers("sar")).mean(),
        "rotation": METHODS.notes["pretext"]["test"]["rotation_accuracy"],
        "added-error": CONTROL.notes["added_error"],
        "moons-last": CONTROL.notes["moons"]["tttpp"]["last"],
        "moons-best": CONTROL.notes["moons"]["tttpp"]["best"],
        "moons-ttt": CONTROL.notes["moons"]["ttt"]["last"],
        "moons-their-seed": CONTROL.notes["moons_published_seed"]["tttpp"],
        "uncalibrated": calibration["as the method gives it"],
        "calibrated": calibration["calibrated"],
        "mast-lost": VIDEO.notes["recovery"]["mast/offline"]["lost"],
    }
    found |= VIDEO.notes["clean"] | {f"quoted-{name.replace(' ', '-')}": value for name, value in QUOTED.items()}
    return {name: percent(value) for name, value in found.items()}


def counts() -> dict[str, str]:
    verdicts = [gains.on_cameras(name, protocol).verdict for protocol in gains.PROTOCOLS for name in gains.RIVALS]
    folds, test = (
        AWARE.runs("source", "fine-tuned", split="held-out")[0].predictions,
        JOINT.runs("source")[0].predictions,
    )
    found = {f"{split}-photos".replace("_", "-"): count for split, count in DATA.notes["photos"].items()} | {
        "photos": DATA.record["run"]["data"]["photos"],
        "species": len(DATA.record["run"]["data"]["classes"]),
        "test-cameras": test["camera"].nunique(),
        "val-cameras": JOINT.runs("source", split="val")[0].predictions["camera"].nunique(),
        "fold-photos": len(folds),
        "fold-cameras": folds["camera"].nunique(),
        "methods": len(gains.RIVALS),
        "helps": verdicts.count("helps"),
        "harms": verdicts.count("harms"),
        "aware-helped": sum(change > 0 for change in AWARE.notes["by_camera"]["camera-aware"].values()),
        "cifar-photos": len(CONTROL.runs("source", shift="clean")[0].predictions),
        "ttt-photos": len(CONTROL.runs("ttt", shift="clean")[0].predictions),
        "flowers-photos": len(FLOWERS.runs("source")[0].predictions),
        "flowers-labels": FLOWERS.runs("views-class")[0].labels_used,
    }
    return {name: f"{count:,}" for name, count in found.items()}


def facts() -> dict[str, str]:
    typical, effects = DATA.notes["median_unseen"], FAILURE.notes["effects"]
    photos = JOINT.runs("source")[0].predictions
    shares = pd.crosstab(photos["label"], photos["camera"], normalize="columns", margins=True)
    from_even = (shares - 1 / len(shares)).abs().sum() / 2
    weak = [mean_score(FAILURE.runs("source", f"{share}% of the labels")) for share in (10, 30, 100)]
    others = {
        "weak-sources": listed(map(percent, weak)),
        **{
            f"rank-{name}": f"{_gain_by_camera(name).corr(from_even, 'spearman'):.2f}".replace("-", "−")
            for name in ("bn", "tent", "tttpp")
        },
        "pooled-distance": f"{from_even['All']:.2f}",
        "camera-distance": f"{from_even.drop('All').median():.2f}",
        "source": spread([run.scores["macro_f1"] for run in JOINT.runs("source")]),
        "typical-classes": f"{typical['classes']:g}",
        "distance": f"{typical['species']:.2f}",
        "chance": f"{typical['chance']:.2f}",
        "gib-cifar": f"{STEM.notes['gib']['CIFAR']:.0f}",
        "gib-imagenet": f"{STEM.notes['gib']['ImageNet']:.1f}",
        "true-spread": f"{FAILURE.notes['true_spread']:.1f}",
        **{f"{name}-spread": f"{effects[name]['spread']:.1f}" for name in ("source", "tttpp", "tent")},
        "cosine": f"{METHODS.notes['pretext']['test']['cosine']:.3f}".replace("-", "−"),
        "quoted-learned": points(QUOTED["ResNet-18 learned"] - QUOTED["ResNet-18 mean"]),
    }
    return intervals() | percentages() | counts() | from_names() | others
