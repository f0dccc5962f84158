"""The boxed part of Missouri Camera Traps, from one commit of a public repository: whole bursts, with empty frames."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from ttt_utils.data import iwildcam
from ttt_utils.data.dataset import About
from ttt_utils.data.fetch import download, installing, unpack
from ttt_utils.data.photos import BOX
from ttt_utils.errors import StudyError

ARCHIVES = "https://github.com/jasonkyungkim/tnc-camera-trap/archive"
COMMIT = "ecbcc3d48b9927e4dd8abac8fb316fba7019d0b7"
# Of the frames and their boxes, since GitHub does not promise the same archive twice.
CHECKSUM = "57beda71d175ed35a95798ed8e9b09055c8659aef0e8cf175c5d1967e6860959"
CAMERAS = Path(__file__).with_name("missouri_cameras.csv")
DAYS_APART = 7
# The other folders' names are plain once they lose their number and underscores.
RENAMED = {"bird spec": "bird", "white tailed deer": "white-tailed deer"}
ABOUT = About(
    "Missouri Camera Traps, boxed sample",
    credit="Missouri Camera Traps (Zhang, He, Cao and Cao, IEEE Transactions on Multimedia, 2016; LILA BC; "
    "CDLA-Permissive), as kept in the jasonkyungkim/tnc-camera-trap repository.",
    limits="The 1,275 frames are 100 independent events. Most cameras have one sequence and so one species, so a "
    "model trained here can learn the scene, or the site that a banner shows. Cameras are model-labelled from those "
    "banners. Times are synthetic: frames are a second apart, and sequences a week. Frames were stretched to a "
    "square. One with no box counts as empty, and every such frame lies in an animal's sequence. Agouti and Coiban "
    "agouti hardly differ. Before this study, one exploratory design was scored on the same test cameras.",
)


def install_missouri(target: Path, source: Path | None = None) -> None:
    """`source` is the archive, or a folder that holds it, packed or unpacked."""
    with installing(target, source) as (partial, scratch):
        rows = _frames(source or download(f"{ARCHIVES}/{COMMIT}.tar.gz", target), scratch)
        rows = rows.merge(pd.read_csv(CAMERAS), on="sequence")
        # The folders and the sequence numbers are sorted by species, and the cameras' names tell the country.
        rows[["camera", "sequence"]] = rows[["camera", "sequence"]].map(_scrambled)
        rows = rows.sort_values(["camera", "sequence", "file"], ignore_index=True)
        rows["path"] = [f"train/{number:04}.jpg" for number in rows.index]
        (partial / "train").mkdir(parents=True)
        for file, path in zip(rows["file"], rows["path"], strict=True):
            shutil.copyfile(file, partial / path)
        boxes = pd.DataFrame(map(_largest_box, rows["file"]), rows["path"], BOX).dropna()
        boxes.round(6).to_csv(partial / "boxes.csv")
        labels, classes = pd.factorize(rows["species"].where(rows["path"].isin(boxes.index), "empty"), sort=True)
        seconds = pd.factorize(rows["sequence"])[0] * DAYS_APART * 86_400 + rows.groupby("sequence").cumcount()
        catalog = rows.assign(
            camera=pd.factorize(rows["camera"])[0],
            time=pd.Timestamp("2010-01-01 12:00") + pd.to_timedelta(seconds, "s"),
            label=labels,
        )
        iwildcam.write_tables(partial, catalog, tuple(classes), ABOUT)


def _frames(source: Path, scratch: Path) -> pd.DataFrame:
    found = min(source.glob(f"*{COMMIT}*"), default=source)
    folder = unpack(found, scratch / COMMIT)
    files = sorted(folder.glob("**/processed/*/SEQ*/SEQ*.JPG"), key=lambda file: file.name)
    if not files:
        raise StudyError(f"{found} has no images/processed. Give --from {ARCHIVES}/{COMMIT}.tar.gz, once downloaded.")
    digest = hashlib.sha256()
    for file in files:
        digest.update(file.read_bytes())
        digest.update(b" ".join(_box_numbers(file)))
    if digest.hexdigest() != CHECKSUM:
        raise StudyError(f"Frames or boxes in {found} are missing or fail their checksum. Download it again.")
    folders = pd.Series([file.parents[1].name for file in files])
    species = folders.str.partition("-")[2].str.replace("_", " ").str.lower().replace(RENAMED)
    return pd.DataFrame({"file": files, "sequence": [file.parent.name for file in files], "species": species})


def _box_numbers(frame: Path) -> list[bytes]:
    """Five for each box: a class, the centre's x and y, the width and the height."""
    file = frame.with_suffix(".txt")
    return file.read_bytes().split() if file.exists() else []


def _largest_box(frame: Path) -> list[float]:
    boxes = np.array(_box_numbers(frame), dtype=float).reshape(-1, 5)
    _, x, y, width, height = max(boxes, key=lambda box: box[3] * box[4], default=[np.nan] * 5)
    return [x - width / 2, y - height / 2, width, height]


def _scrambled(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()
