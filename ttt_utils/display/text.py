"""Numbers and users' names as Markdown text."""

import math
import re
from collections.abc import Iterable, Sequence
from statistics import mean, stdev

NO_BREAK = "\u00a0"
_LATEX = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {sign: f"${sign}$" for sign in "<>|[]"}
    | {"\\": r"$\backslash$", "~": r"$\sim$", "^": r"\^{}", NO_BREAK: "~", "\n": " ", "−": "$-$", "Δ": r"$\Delta$"}
    | {"α": r"$\alpha$", "→": r"$\to$"}
)


def escape(text: object) -> str:
    """So that a name with `$`, `_` or `<` stays text."""
    return re.sub(r"([\\`*_\[\]<>#|$~&@])", r"\\\1", " ".join(str(text).splitlines()))


def percent(fraction: float) -> str:
    return "diverged" if math.isnan(fraction) else f"{100 * fraction:.1f}"


def spread(fractions: Sequence[float]) -> str:
    """The mean over seeds, in percent, ± their standard deviation."""
    if len(fractions) == 1 or any(map(math.isnan, fractions)):
        return percent(mean(fractions))
    return f"{percent(mean(fractions))}{NO_BREAK}±{NO_BREAK}{percent(stdev(fractions))}"


def points(difference: float) -> str:
    return "diverged" if math.isnan(difference) else f"{round(100 * difference, 1) + 0.0:+.1f}".replace("-", "−")


def with_interval(interval: tuple[float, float, float]) -> str:
    value, low, high = interval
    if math.isnan(value):
        return "diverged (NaN loss)"
    if math.isnan(low):
        return f"{points(value)} (no interval)"
    return f"{points(value)}{NO_BREAK}({points(low)},{NO_BREAK}{points(high)})"


def listed(names: Iterable[object]) -> str:
    *first, last = [escape(name) for name in names] or ["none"]
    return f"{', '.join(first)} and {last}" if first else last


def latex_table(rows: Sequence[Sequence[str]], right: Sequence[bool], caption: str) -> str:
    """For a document that loads booktabs."""
    head, *body = (" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in rows)
    alignment = "".join("r" if numeric else "l" for numeric in right)
    opening = rf"\begin{{table}}\centering\caption{{{caption.translate(_LATEX)}}}\begin{{tabular}}{{{alignment}}}"
    return "\n".join([opening, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}\end{table}", ""])
