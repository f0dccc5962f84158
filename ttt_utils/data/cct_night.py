"""The study's sample of Caltech Camera Traps night photos, built from two commits of a public repository."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from ttt_utils.data import iwildcam
from ttt_utils.data.dataset import About
from ttt_utils.data.fetch import download, installing, unpack
from ttt_utils.data.photos import BOX
from ttt_utils.errors import StudyError

ARCHIVES = "https://github.com/ACM40960/wildlife-species-recognition/archive"
FULL_FRAMES = "931a70f8b0010d14a184d0ff1ba4ebd2b66d892c"
LETTERBOXED = "a8a59eb68fbcc1579125dc860899fe20b96d971a"
RESERVED_CAMERAS = [96, 98, 114, 129, 134]  # kept out of the study, for independent checks
VAL_CAMERAS = [83, 101, 104, 112, 115, 135]
TEST_CAMERAS = [75, 76, 78, 84, 95, 100, 103, 106, 107, 117]
ABOUT = About(
    "Caltech Camera Traps, night sample",
    credit="Caltech Camera Traps (Beery, Van Horn and Perona, ECCV 2018; LILA BC; CDLA-Permissive 1.0), as "
    "selected by the ACM40960/wildlife-species-recognition repository.",
    limits="Grey infrared photos only, with no empty class, only fragments of bursts, two source resolutions and "
    "25 to 102 photos per unseen camera; in many frames the animal is tiny or out of view. Before this study, "
    "about fifteen exploratory designs were scored on the same test cameras.",
)


def install_cct_night(target: Path, source: Path | None = None) -> None:
    """`source` is a folder with the two archives, packed or unpacked."""
    with installing(target, source) as (partial, scratch):
        full, boxed = (_manifest(commit, source, target, scratch) for commit in (FULL_FRAMES, LETTERBOXED))
        # The second commit's rows with a box are crops of the animal.
        rows = pd.concat([full, boxed[~boxed["has_bbox"]]]).drop_duplicates("image_id")
        # The manifests are sorted by species, so their order and file names would leak the label.
        rows = rows[~rows["location"].isin(RESERVED_CAMERAS)].sort_values(
            ["location", "timestamp", "image_id"], ignore_index=True
        )
        (partial / "train").mkdir(parents=True)
        labels, classes = pd.factorize(rows["class"], sort=True)
        catalog = pd.DataFrame(
            {
                "path": [_copy_photo(row, partial) for row in rows.to_dict("records")],
                "camera": rows["location"],
                "sequence": rows["seq_id"],
                "time": pd.to_datetime(rows["timestamp"]),
                "label": labels,
            }
        )
        iwildcam.write_tables(partial, catalog.assign(split=_splits(catalog)), tuple(classes), ABOUT)
        drawn = rows[rows["box_source"] == "gt"]  # the others are a detector's
        sizes = np.array([Image.open(file).size * 2 for file in drawn["file"]]).reshape(-1, 4)
        boxes = np.array(drawn["bbox"].str.split(";").tolist(), float).reshape(-1, 4) / sizes
        pd.DataFrame(boxes, catalog["path"][drawn.index], BOX).round(6).to_csv(partial / "boxes.csv")


def _manifest(commit: str, source: Path | None, target: Path, scratch: Path) -> pd.DataFrame:
    if source is None:
        found = download(f"{ARCHIVES}/{commit}.tar.gz", target)
    elif matches := sorted(source.glob(f"*{commit}*")):
        found = matches[0]
    else:
        raise StudyError(f"Give --from a folder with both archives of {ARCHIVES}: {commit} is not in {source}.")
    folder = unpack(found, scratch / commit)
    manifest = next(folder.glob("**/night_wildlife/manifest.csv"), None)
    if manifest is None:
        raise StudyError(f"{found} has no data/night_wildlife/manifest.csv. Download or extract it again.")
    table = pd.read_csv(manifest)
    return table.assign(file=[manifest.parent / name for name in table["filename"]], commit=commit)


def _copy_photo(row: dict, root: Path) -> str:
    content = row["file"].read_bytes() if row["file"].exists() else b""
    if hashlib.sha256(content).hexdigest() != row["checksum"]:
        raise StudyError(
            f"{row['filename']} of {row['commit']} is missing or fails its checksum. Download that archive again."
        )
    if row["commit"] == LETTERBOXED:
        path = f"train/{row['image_id']}.png"  # lossless, so that cutting adds no second compression
        Image.open(row["file"]).crop((0, 30, 224, 194)).save(root / path)
    else:
        path = f"train/{row['image_id']}.jpg"
        (root / path).write_bytes(content)
    return path


def _splits(catalog: pd.DataFrame) -> np.ndarray:
    """Whole days of the training cameras are held out, so no burst is on both sides."""
    days = catalog["camera"].astype(str) + catalog["time"].dt.strftime(" %Y-%m-%d")
    draw = days.map(lambda day: hashlib.sha256(day.encode()).digest()[0] / 256)
    return np.select(
        [catalog["camera"].isin(TEST_CAMERAS), catalog["camera"].isin(VAL_CAMERAS), draw < 0.05, draw < 0.15],
        ["test", "val", "id_val", "id_test"],
        "train",
    )
