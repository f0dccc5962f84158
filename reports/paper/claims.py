"""Each claim of the five papers, with its published figure, ours, and the verdict that follows from them."""

from gains import (
    explanations,
    in_accuracy,
    in_tracking,
    of_variant,
    of_views,
    on_clean_images,
    on_stream,
    online_over_standard,
    under_corruption,
)
from stored import FLOWERS, METHODS, QUOTED, STREAM

from ttt_utils.display.text import points, with_interval
from ttt_utils.evaluation.statistics import Expected, Interval, judge

TRACKERS = {"videowalk": "VideoWalk", "mast": "MAST"}
Row = tuple[str, str, str, str]


def row(claim: str, ours: Interval | None, published: float | None = None, expected: Expected = "gain") -> Row:
    theirs = "–" if published is None else points(published)
    return claim, theirs, with_interval(ours) if ours else "–", judge(ours, expected, published)


def published_tracking(kind: str, method: str, protocol: str, shift: str) -> float:
    return QUOTED.filter(like=f"davis {shift} {method} {kind} {protocol} ").mean()


def student_report() -> list[Row]:
    source = METHODS.runs("source", protocol="pooled")
    ours = {name: in_accuracy(METHODS.runs(name, protocol="pooled"), source) for name in ("tttpp", "tent", "shot")}
    theirs = {name: QUOTED[f"report {name}"] - QUOTED["report source"] for name in ours}
    return [
        row("TTT++ loses accuracy", ours["tttpp"], theirs["tttpp"], "loss"),
        row("TENT gains a little", ours["tent"], theirs["tent"]),
        row("SHOT loses heavily", ours["shot"], theirs["shot"], "loss"),
        *(row(f"Guess: {guess} (macro-F1)", effect) for guess, effect in list(explanations().items())[:2]),
        row("The same holds on iWildCam", None),
    ]


def rotation_training() -> list[Row]:
    return [
        row("Standard TTT helps under corruption", under_corruption("ttt")),
        row("Online TTT beats standard TTT", online_over_standard()),
        row("Standard TTT does no harm on clean images", on_clean_images("ttt"), expected="no loss"),
        row("Online TTT does no harm on clean images", on_clean_images("ttt-online"), expected="no loss"),
        row("Online TTT improves along an ImageNet-C stream", None),
    ]


def noise_robust() -> list[Row]:
    def worth(part: str) -> Interval:
        return -of_variant("noise-robust", part)

    soft, one_hot = (
        STREAM.runs("noise-robust", f"with squared error {how}") for how in ("for the series", "and one-hot labels")
    )
    clean, noisy = (STREAM.runs("cotta", shift=f"noise {variance}") for variance in ("0", "0.03"))
    return [
        row("Added noise degrades CoTTA", in_accuracy(noisy, clean), expected="loss"),
        row("The new loss beats CoTTA without added noise", on_stream(STREAM, "noise-robust", "0", "cotta")),
        *(
            row(
                f"The new loss beats CoTTA at noise of variance {level}",
                on_stream(STREAM, "noise-robust", level, "cotta"),
            )
            for level in ("0.03", "0.06", "0.09")
        ),
        row("The Taylor series helps", worth("without the Taylor series")),
        row("Weighting by uncertainty helps", worth("without reweighting")),
        row("Negative learning helps", worth("without negative learning")),
        row("Soft pseudo-labels beat one-hot ones (squared error)", in_accuracy(soft, one_hot)),
        row("The same holds on CIFAR-100-C and ImageNet-C", None),
    ]


def video() -> list[Row]:
    def helps(
        kind: str, title: str, protocol: str, shift: str, methods: tuple[str, ...] = ("bn", "tent", "ttt")
    ) -> Row:
        theirs, best = max((published_tracking(kind, method, protocol, shift), method) for method in methods)
        return row(f"{TRACKERS[kind]}: {title}", in_tracking(kind, best, protocol, shift), theirs)

    rows = []
    for kind in TRACKERS:
        rows += [
            helps(kind, "statistics gain a little on clean video", "offline", "clean", ("bn",)),
            helps(kind, "a gain under noise, offline", "offline", "gaussian_noise"),
            helps(kind, "a gain in fog, offline", "offline", "fog"),
            helps(kind, "a gain in fog, online", "online", "fog"),
        ]
    return rows


def views() -> list[Row]:
    mobile = of_views(FLOWERS, "learned", "mean", "MobileNetV2")

    def lead(one: str, other: str) -> float:
        return QUOTED[one] - QUOTED[other]

    return [
        row(
            "Averaging views helps", of_views(FLOWERS, "mean", "original"), lead("ResNet-18 mean", "ResNet-18 original")
        ),
        row(
            "Learnt weights beat the mean: ResNet-18",
            of_views(FLOWERS, "learned", "mean"),
            lead("ResNet-18 learned", "ResNet-18 mean"),
        ),
        row("The same with MobileNetV2", mobile, lead("MobileNetV2 learned", "MobileNetV2 mean")),
        row("The same with ResNet-18 and the expanded views", of_views(FLOWERS, "learned", "mean", "expanded")),
        row(
            "MobileNetV2 with views beats plain ResNet-50",
            in_accuracy(FLOWERS.runs("views-learned", "MobileNetV2"), FLOWERS.runs("source", "ResNet-50")),
            lead("MobileNetV2 learned", "ResNet-50 original"),
        ),
        row("The same holds on ImageNet, CIFAR-100 and STL-10", None),
    ]


def claims() -> dict[str, list[Row]]:
    """By the key of each paper's reference."""
    return {
        "report": student_report(),
        "sun": rotation_training(),
        "noise": noise_robust(),
        "azimi": video(),
        "shanmugam": views(),
    }
