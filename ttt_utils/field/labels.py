"""Which photo each row of a label file means, and which species."""

import filecmp
import functools
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from ttt_utils.data.photos import kind_of
from ttt_utils.field.folders import Notes, plain, words

_NO_LABEL = {"", "0", "na", "n a", "nan", "null", "none"}
_DOUBT = re.compile(
    r"(?i)\?|(?<![a-z])(unk|unknown|unid|unidentif\w+|unclassified|unsure|uncertain|unclear|not sure|maybe|possibl[ey]"
    r"|probabl[ey]|no cv result|no.?id)(?![a-z])"
)
DOUBTFUL = "?"
LONGEST_COUNTER = 16  # characters of a name that cameras repeat, such as IMG_0001.JPG


def class_names(labels: pd.Series) -> tuple[str, ...]:
    """Each label that names one species, as it is most often spelt."""
    counts = labels.value_counts().sort_index().sort_values(kind="stable")
    zero = {"0": "0"} if counts.index.astype(str).str.isdigit().sum() > 1 else {}  # a class among numbers only
    spellings = {_meaning(label): label for label in counts.index if species_in(label, zero) - {DOUBTFUL} == {label}}
    known = by_spelling(spellings.values())
    return tuple(sorted((name for name in spellings.values() if not _joins_classes(name, known)), key=words))


def _meaning(label: str) -> str:
    singular = re.sub("((?<=x)e|(?<=[cs]h)e|(?<=[a-z]{3}))s$", "", words(label))
    return "empty" if kind_of(label) == "empty" else re.sub("^(people|human|homo sapien)$", "person", singular)


def by_spelling(classes: Collection[str]) -> dict[str, str]:
    """Classes by their words, and by what else they are called."""
    return {key(name): name for key in (_meaning, words) for name in classes}


def _joins_classes(label: str, known: dict[str, str]) -> bool:
    """`fox and skunk`, but not `black and white colobus`."""
    parts = words(label).split(" and ")
    return len(parts) > 1 and not known.keys().isdisjoint(parts)


def species_in(label: str, known: dict[str, str]) -> set[str]:
    """The animals that a cell lists, each as its class if it has one."""
    if "?" not in label:
        if words(label) in known:
            return {known[words(label)]}
        if words(label) in _NO_LABEL:
            return set()
    if len(parts := re.split(r"(?i)[;|,+/&]| or " + "| and " * _joins_classes(label, known), label)) > 1:
        return set().union(*(species_in(part.strip(), known) for part in parts))
    if _DOUBT.search(label):
        return {DOUBTFUL}
    return {known.get(_meaning(label)) or known.get(kind_of(label), label)}


def _seen(rows: pd.DataFrame, classes: Collection[str]) -> pd.Series:
    """By `photo`, each thing that it is said to show, in one spelling."""
    known = by_spelling(classes)
    seen = rows.set_index("photo")["label"].map(functools.cache(lambda label: species_in(label, known)))
    seen = seen.explode().dropna().sort_values()
    return seen.groupby(seen.map(words).to_numpy()).transform("first")


def stated_labels(rows: pd.DataFrame, classes: Collection[str]) -> pd.Series:
    """By `photo`, all that a person said: also `fox;skunk`, or `unknown`."""
    return _seen(rows, classes).replace(DOUBTFUL, "unknown").groupby("photo").unique().map(";".join)


def single_labels(rows: pd.DataFrame, paths: pd.Series, classes: Collection[str], notes: Notes) -> pd.Series:
    """By `photo`, the label of those that show one species for sure."""
    labels = _seen(rows, classes).groupby("photo")
    label, several = labels.first(), labels.nunique() > 1
    notes["Photos with several species, which count as unlabelled"] = paths[label.index[several]]
    doubtful = ~several & (label == DOUBTFUL)
    notes["Photos labelled as unknown or in doubt, which count as unlabelled"] = paths[label.index[doubtful]]
    label = label[~several & ~doubtful]
    notes["Labels that are no class of the model"] = label[~label.isin(classes)]
    return label


def match_rows(
    rows: pd.DataFrame, photos: pd.DataFrame, root: Path, table: Path, notes: Notes, what: str = "Label rows"
) -> pd.DataFrame:
    """The rows that mean one of `photos`, with that `photo`. Cameras repeat their file names, so a fit is no proof.

    The notes call the rows `what`, and show each one's `case`.
    """
    home = root.resolve()
    index = defaultdict(list)
    for photo, path, clock in photos[["path", "clock"]].itertuples():
        *folders, name = parts = _parts(path)
        endings = [("end", parts[start:]) for start in range(len(parts))]
        signs = [clock, plain(home.name), *folders, *map("/".join, pairwise(folders))]
        for key in {path, parts, *endings, *((name, sign) for sign in signs)}:
            index[key].append(photo)

    def find(row: Any) -> tuple[list[int], bool, str]:
        """The photos that fit, whether more than a file name agrees, and the folder that the row starts from."""
        path = row.path if ("end", _parts(row.path)[-1:]) in index or not row.original else row.original
        *folders, name = parts = _parts(path) or ("",)
        for sign in filter(pd.notna, (row.time, plain(row.deployment))):
            if not folders and len(index.get((name, sign), ())) == 1:
                return index[name, sign], True, ""
        rare = len(name) > LONGEST_COUNTER
        if found := index.get(path) or index.get(parts) or index.get(("end", parts)):
            return found, rare or bool(folders), ""
        for start in range(len(parts) - rare):
            if found := index.get(parts[start:]):
                return found, True, "/".join(re.split(r"[\\/]+", path)[: start - len(parts)])
        found = index.get(("end", (name,)), []) if rare else []
        return [photo for photo in found if same(path, photo) is not False], False, ""

    def same(path: str, photo: int) -> bool | None:
        """Whether the file that `path` leads to on this machine, if any, is that photo."""
        there = (base / path.replace("\\", "/") for base in (table.parent, root, *root.absolute().parents))
        other = next(filter(os.path.isfile, there), None)
        return filecmp.cmp(other, photos["file"][photo], shallow=False) if other else None

    rows = rows.join(pd.DataFrame(map(find, rows.itertuples()), rows.index, ["found", "sure", "origin"], dtype=object))
    count = rows["found"].map(len)
    notes[f"{what} that match no photo"] = rows["case"][count == 0]
    notes[f"{what} that fit several photos, and need their folders"] = rows["case"][count > 1]
    rows = rows[count == 1].explode("found").rename(columns={"found": "photo"}).astype({"photo": int, "sure": bool})
    foreign = _from_other_folders(rows, photos, home, same)
    notes[f"{what} that seem to be of another folder (if not, start their paths below {root})"] = rows["case"][foreign]
    rows = rows[~foreign]
    clash = rows.groupby("photo")[["camera", "time"]].transform("nunique").max(axis="columns") > 1
    notes[f"{what} that give one photo two cameras or two times, and are left out"] = rows["case"][clash]
    return rows[~clash]


def _from_other_folders(
    rows: pd.DataFrame, photos: pd.DataFrame, home: Path, same: Callable[[str, int], bool | None]
) -> pd.Series:
    def likeness(origin: str, photo: int) -> float:
        """The evidence that `origin` stands for `home`: the file, or else the folders' names and a camera's below."""
        if (proven := same(f"{origin}/{photos['path'][photo]}", photo)) is not None:
            return math.inf if proven else 0
        shared = os.path.commonprefix([_parts(origin)[::-1], _parts(str(home))[::-1]])
        return len(shared) + (photos["camera"][photo].split("/")[0] != home.name)

    # Of the folders that longer paths start from, the one most like `home` stands for it, as on another machine.
    firsts = rows[rows["origin"] != ""].groupby("origin")["photo"].first()
    scores = pd.Series({origin: likeness(origin, photo) for origin, photo in firsts.items()})
    best = scores[(scores == scores.max()) & (scores > 0)]
    foreign = ~rows["origin"].isin(["", *best.index[(len(best) == 1) | (best == math.inf)]])
    sure, camera = rows["sure"], rows["camera"]
    # A bare name with a camera means that camera's folder, if there is one.
    folders = {plain(folder.name) for parent in home.parents[:3] for folder in parent.glob("*/")}
    folders |= {folder for path in photos["path"] for folder in _parts(path)[:-1]}
    for line, name, photo in rows.loc[~sure, ["deployment", "photo"]].itertuples():
        path = photos["path"][photo]
        others = folders.intersection(_parts(name)) - {*_parts(f"{home}/{path}/{photos['camera'][photo]}")}
        if others and not same(f"{name}/{path}", photo):
            foreign[line] = True
    # A camera that loses one file name to another camera's row has its photos elsewhere.
    beaten = rows["photo"].isin(rows["photo"][sure & ~foreign])
    strangers = set(camera[beaten].dropna()) - set(camera[sure])
    return foreign | (~sure & camera.isin(strangers))


def _parts(path: str) -> tuple[str, ...]:
    return tuple(part for part in re.split(r"[\\/]", plain(path)) if part not in ("", ".", ".."))
