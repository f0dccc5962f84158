"""The paper's tables."""

import pandas as pd
from claims import TRACKERS, published_tracking
from gains import PROTOCOLS, TASKS, explanations, on_cameras
from stored import AWARE, CONTROL, FAILURE, FLOWERS, HERE, METHODS, NAMED, OBJECTS, QUOTED, TRACKED, TTTPP, VIDEO

from ttt_utils.display.tables import comparison
from ttt_utils.display.text import percent, points, spread, with_interval
from ttt_utils.evaluation.statistics import difference, judge, mean_score

CHANGES = {
    "source": "nothing",
    "bn": "BatchNorm statistics",
    "tent": "norm scales and shifts",
    "shot": "the encoder",
    "shot-partial": "the encoder",
    "tttpp": "the encoder",
    "ttt": "the early layers, per photo",
    "ttt-online": "the early layers",
    "eata": "norm scales and shifts",
    "sar": "norm scales and shifts",
    "lame": "the outputs",
    "t3a": "the classifier",
    "label-shift": "the class prior",
}


def methods() -> pd.DataFrame:
    rows = []
    for name, changes in CHANGES.items():
        rows.append({"method": name, "what it changes": changes})
        for protocol in PROTOCOLS:
            rows[-1][protocol] = spread([run.scores["macro_f1"] for run in METHODS.runs(name, protocol=protocol)])
            rows[-1][f"Δ {protocol}"] = "" if name == "source" else with_interval(on_cameras(name, protocol))
    return pd.DataFrame(rows)


def parts() -> pd.DataFrame:
    source, names = TTTPP.runs("source", seed=0), ("contrastive only", "alignment only", "no queue", "BN refresh only")
    pairs = {"no adaptation": (source, source), "TTT++": (TTTPP.runs("tttpp", seed=0), source)}
    return comparison(pairs | {name: (TTTPP.runs("tttpp", name), source) for name in names}, "variant").iloc[:, :5]


def hypotheses() -> pd.DataFrame:
    return pd.DataFrame(
        {
            "hypothesis": name,
            "predicted to be positive": FAILURE.notes["hypotheses"][name]["predicted to be positive"].replace(
                "mended", "corrected"
            ),
            "measured": with_interval(effect),
            "verdict": judge(effect),
        }
        for name, effect in explanations().items()
    )


def pretext() -> pd.DataFrame:
    pairs = {
        name: tuple(FAILURE.runs(method, f"contrastive only, {name}") for method in ("tttpp", "source"))
        for name in TASKS
    }
    return comparison(pairs, "contrastive task").iloc[:, :5]


def aware() -> pd.DataFrame:
    rival = AWARE.notes["rival"]
    contenders = {
        "fine-tuned": "source",
        "linear probe": "linear-probe",
        "fine-tuned + time": "time-averaged",
        rival: rival.split()[0],
        "camera-aware, causal": "camera-aware",
        "camera-aware": "camera-aware",
    }
    rows = {name: {"method": name} for name in contenders}
    for split in ("held-out", "test"):
        source = AWARE.runs("source", "fine-tuned", split=split)
        for name, method in contenders.items():
            runs = AWARE.runs(method, "" if (name, split) == ("camera-aware", "test") else name, split=split)
            gain = "" if method == "source" else with_interval(difference(runs, source))
            rows[name] |= {split: percent(mean_score(runs)), f"Δ {split}": gain}
    return pd.DataFrame(rows.values())


def names() -> pd.DataFrame:
    titles = {"source": "plain zero-shot", "source + time": "plain zero-shot + time"}
    rivals = ["transclip", "transclip + time", "stata", "stata + time"]
    variants = [*titles, *rivals, "camera-aware", "no window", "no time averaging", "no self-training"]
    table = pd.DataFrame({"method": [titles.get(variant, variant) for variant in variants]})
    for title, chapter in NAMED.items():
        runs = [chapter.variant(variant) for variant in variants]
        table[title] = [percent(mean_score(run)) for run in runs]
        table[f"Δ {title}"] = ["", *(with_interval(difference(run, runs[0])) for run in runs[1:])]
    return table


def aware_parts() -> pd.DataFrame:
    def folds(method: str, variant: str) -> list:
        return AWARE.runs(method, variant, split="held-out")

    whole = "the whole method", folds("camera-aware", "camera-aware")
    against = dict.fromkeys(["no time averaging", "no zoom", "no focus", "no fallback"], whole)
    against |= {
        name: ("a linear probe with the same", folds("linear-probe", name))
        for name in ("mirror images", *AWARE.settings["aware"]["variants"])
    }
    against |= {
        name: ("source, on the same photos", folds("source", name))
        for name in ("stopped clock", "moving camera", "still animal")
    }
    return pd.DataFrame(
        {
            "variant": name,
            "against": title,
            "macro-F1": percent(mean_score(runs)),
            "Δ": with_interval(difference(runs, base)),
        }
        for name, (title, base) in against.items()
        for runs in [folds("camera-aware", name)]
    )


def cameras() -> pd.DataFrame:
    table = pd.DataFrame(FAILURE.notes["cameras"]).T.rename_axis("camera").reset_index()
    shares = table.columns[4:]
    table[shares] = table[shares].map(percent)
    changes = table["camera"].map(AWARE.notes["by_camera"]["camera-aware"]).map(points)
    return table.assign(**{"Δ camera-aware": changes})


def tuned() -> pd.DataFrame:
    rows = {}
    for key, tuning in METHODS.record["tuned"].items():
        _, name, protocol = key.split("/")
        (setting, *_), tried = tuning["validation"][0], tuning["validation"]
        row = rows.setdefault(name, {"method": name, "setting": setting.replace("_", " ")})
        row["tried"] = ", ".join(f"{candidate[setting]:g}" for candidate in tried)
        row[protocol] = f"{tuning['settings'][setting]:g}" + "*" * bool(tuning["at_edge"])
    return pd.DataFrame(rows.values())


def corruptions() -> pd.DataFrame:
    names, shifts = ("source", "bn", "tent", "eata", "sar", "shot", "tttpp"), CONTROL.settings["control"]["corruptions"]
    errors = pd.DataFrame(
        {
            name: {shift: 1 - mean_score(CONTROL.runs(name, shift=shift), "accuracy") for shift in ("clean", *shifts)}
            for name in names
        }
    )
    errors.loc["mean, corrupted"] = errors.drop("clean").mean()
    errors.loc["snow, quoted"] = [QUOTED.get(f"snow {name}") for name in names]
    text = errors.astype(float).map(percent, na_action="ignore").fillna("–")
    return text.rename(lambda shift: shift.replace("_", " ")).rename_axis("shift").reset_index()


def views() -> pd.DataFrame:
    rules, rows = ("original", "max", "mean", "gps", "learned"), []
    for title, variant in (
        ("ResNet-18", ""),
        ("MobileNetV2", "MobileNetV2"),
        ("ResNet-18, expanded views", "expanded"),
    ):
        rows.append(
            [
                title,
                "ours",
                *(percent(mean_score(FLOWERS.runs(f"views-{rule}", variant), "accuracy")) for rule in rules),
            ]
        )
        if f"{title} mean" in QUOTED:
            rows.append(["", "quoted", *(percent(QUOTED[f"{title} {rule}"]) for rule in rules)])
    return pd.DataFrame(rows, columns=["network", "figures", *rules])


def tracking() -> pd.DataFrame:
    rows = []
    for kind, title in TRACKERS.items():
        for shift in ("clean", *VIDEO.settings["tracking"]["shifts"]):
            ours, first = TRACKED[kind, "offline", shift].unstack() @ OBJECTS / OBJECTS.sum(), shift == "clean"
            row = {"tracker": title * first, "condition": shift.replace("_", " ")}
            row["source"] = (
                f"{percent(ours['source'])} ({percent(published_tracking(kind, 'source', 'offline', shift))})"
            )
            for method in ("bn", "tent", "ttt"):
                theirs = published_tracking(kind, method, "offline", shift)
                row[f"Δ {method}"] = f"{points(ours[method] - ours['source'])} ({points(theirs)})"
            rows.append(row)
    return pd.DataFrame(rows)


def spot_check() -> pd.DataFrame:
    table = pd.read_csv(HERE / "spot_check.csv")
    return table.iloc[:, :4].assign(
        score=table["metric"].map({"macro_f1": "macro-F1", "accuracy": "accuracy", "jf": "J&F"}),
        stored=table["stored"].map(percent),
        repeated=table["today"].map(percent),
        difference=(table["today"] - table["stored"]).map(points),
        **{"SD of seeds": table["seed_sd"].map(percent, na_action="ignore").fillna("–")},
    )


def speed() -> pd.DataFrame:
    table = pd.read_csv(HERE.parents[1] / "benchmarks" / "results.csv")
    table = table[~table["task"].str.startswith("adapt")]  # their peer is another library
    figures = table[["ours_per_s", "peer_per_s", "ratio"]].map("{:,.1f}".format)
    return pd.concat([table["task"], figures.set_axis(["ours", "stock", "ratio"], axis="columns")], axis="columns")


TABLES = (
    methods,
    parts,
    hypotheses,
    pretext,
    names,
    aware,
    aware_parts,
    cameras,
    tuned,
    corruptions,
    views,
    tracking,
    spot_check,
    speed,
)
