"""The page on which a person checks bursts: one file, with no server and no network, that links to the photos."""

import functools
import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
from PIL import Image
from scipy.stats import beta

from ttt_utils.data.decoding import eight_bit, upright
from ttt_utils.data.photos import BOX, kind_of
from ttt_utils.data.pixels import in_threads
from ttt_utils.field.folders import in_number_order
from ttt_utils.files import atomic
from ttt_utils.progress import progress

MOST_FRAMES = 20  # a longer burst comes in parts, so that no key confirms more than a screen shows
AUDIT_SIZES = (50, 100, 200)
PREVIEW_SIDE = 2048
_PREVIEWED = (".tif", ".tiff", ".heic", ".heif", ".hif")


def review_page(table: pd.DataFrame, classes: Sequence[str], root: Path, out: Path) -> str:
    """The page that belongs beside `out`. Previews of photos that browsers cannot show go to a folder there."""
    files = table.dropna(subset="row").sort_values("path", key=in_number_order, kind="stable")
    photos = files.drop_duplicates("row").sort_values(["rank", "burst", "time"], kind="stable")
    empty = next((name for name in classes if kind_of(name) == "empty"), "empty")
    copies = files[files.duplicated("row")].groupby("row")["path"].agg(list)
    part = photos.groupby("burst").cumcount() // MOST_FRAMES
    # The page opens sooner without what it does not show or can work out: most frames' guesses, and most links.
    place = photos.groupby(["burst", part, "prediction"])["confidence"].rank("first", False, na_option="bottom")
    misspelt = photos["file"][photos["path"].str.contains("\\", regex=False)]  # bytes of a name that are no UTF-8
    columns = {
        "id": list(map(_identity, photos["path"], photos["file"], photos["time"])),
        **photos[["path", "camera", "burst", "prediction", "confidence"]],
        "copies": photos["row"].map(copies),
        "link": misspelt.map(lambda file: _link(file, root)),
        "preview": _previews(photos["file"], out.with_suffix(".previews")),
        "time": photos["time"].dt.strftime("%Y-%m-%d %H:%M:%S"),
        "part": part,
        "proposal": _proposals(photos, empty),
        "guesses": photos["guesses"].where(place == 1),
        "given": photos["prediction"].where(photos["verified"].notna()),
        "box": photos[BOX].to_numpy(float).tolist(),
    }
    shown = pd.DataFrame(columns, photos.index)  # without the index, pandas would sort the rows by it
    content = {
        "folder": root.resolve().name,
        "key": _digest(root.resolve()),
        "run": _digest(columns["id"], photos["prediction"].tolist(), photos["verified"].tolist()),
        "roots": _links(root, out.parent),
        "file": out.with_suffix(".checked.csv").name,
        "empty": empty,
        "names": list(dict.fromkeys([*classes, empty, "person", "vehicle", "unknown"])),
        "cameras": photos["camera"].drop_duplicates().sort_values(key=in_number_order).tolist(),
        "intervals": {size: _intervals(size) for size in AUDIT_SIZES},
        "photos": json.loads(shown.to_json(orient="split", index=False, double_precision=3)),
    }
    markup, style, script = (Path(__file__).with_suffix(kind).read_text("utf-8") for kind in (".html", ".css", ".js"))
    data = json.dumps(content, separators=(",", ":")).replace("<", r"\u003c")  # so that no name ends the element
    return Template(markup).substitute(style=style, script=script, data=data)


def _proposals(photos: pd.DataFrame, empty: str) -> pd.Series:
    """What confirming gives each frame. Its animals get the burst's leading species, or one slip would make two."""
    kinds = photos["prediction"].map(functools.cache(kind_of))
    votes = photos[kinds == "animal"].groupby(["burst", "prediction"])["confidence"].transform("sum")
    leading = photos.loc[votes.sort_values(kind="stable").index].groupby("burst")["prediction"].transform("last")
    return leading.reindex(photos.index).fillna(photos["prediction"]).mask(kinds == "empty", empty)


def _intervals(size: int) -> list[list[float]]:
    """Clopper and Pearson's at 95%, for each count of wrong photos.

    Photos are drawn one by one, so they hold however errors gather in bursts.
    """
    wrong = np.arange(size + 1)
    low = np.nan_to_num(beta.ppf(0.025, wrong, size - wrong + 1))
    return np.c_[low, 1 - low[::-1]].round(4).tolist()


def _identity(path: str, file: Path, time: Any) -> str:
    """More than the name, since the next card in the same place has the same names."""
    return _digest(path, file.stat().st_size if file.exists() else 0, str(time))


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def _links(root: Path, page_folder: Path) -> list[str]:
    """The relative one lets the two folders move together, and the absolute one lets the page move alone."""
    links = [root.resolve().as_uri()]
    with suppress(ValueError):  # they are on different drives
        links.insert(0, _link(root, page_folder))
    return links


def _link(target: Path, start: Path) -> str:
    return quote(os.fsencode(Path(os.path.relpath(target, start)).as_posix()))


def _previews(files: pd.Series, folder: Path) -> list[str | None]:
    """Files, not part of the page, which would take minutes to open. A rerun keeps those that it still needs."""
    previews = {
        file: folder / f"{_digest(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns)}.jpg"
        for file in files
        if file.suffix.lower() in _PREVIEWED and file.exists()
    }
    for stale in set(folder.glob("[0-9a-f]" * 12 + ".jpg")).difference(previews.values()):
        stale.unlink()
    missing = [file for file in previews if not previews[file].exists()]
    for batch in progress(list(batched(missing, 8)), "Making previews"):
        in_threads(lambda file: _write_preview(file, previews[file]), batch)
    return [_link(previews[file], folder.parent) if file in previews else None for file in files]


def _write_preview(file: Path, target: Path) -> None:
    photo = eight_bit(upright(file.read_bytes(), PREVIEW_SIDE)[0])
    photo.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE), Image.Resampling.BILINEAR)
    with atomic(target) as unfinished:
        photo.save(unfinished, quality=88)
