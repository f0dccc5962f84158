"""Videos in the DAVIS layout: `JPEGImages/<resolution>/<video>/`, `Annotations/...` and `ImageSets/2017/`."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import ExifTags, Image

from ttt_utils.data.dataset import About, Dataset, decoded, read_about
from ttt_utils.data.fetch import install_linked
from ttt_utils.data.photos import Photos
from ttt_utils.data.shifts import corrupted
from ttt_utils.errors import StudyError

ARCHIVE = "https://data.vision.ee.ethz.ch/csergi/share/davis/DAVIS-2017-trainval-480p.zip"
OFFICIAL_VAL_VIDEOS = 30
VOID = 255
# DAVIS's colours: the bits of an object's number are dealt out to red, green and blue, from the top bit down.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, count=9, bitorder="little")
PALETTE = np.packbits(_BITS.reshape(256, 3, 3), axis=1)[:, 0]


@dataclass(frozen=True, eq=False)
class Video:
    name: str
    data: Dataset  # its frames, as one split of that name
    mask_files: tuple[Path, ...]  # one per frame, whether it exists or not

    def __len__(self) -> int:
        return len(self.mask_files)

    @property
    def frames(self) -> Photos:
        return self.data.photos(self.data.catalog)

    def mask(self, frame: int) -> np.ndarray:
        return read_mask(self.mask_files[frame], self.frames.size)

    def under(self, shift: str, severity: int) -> "Video":
        return self if shift == "clean" else replace(self, data=corrupted(self.data, self.name, shift, severity))


def read_davis(folder: Path) -> tuple[Path, pd.DataFrame]:
    """The root, and a catalog of frames whose `camera` is the video."""
    root = next((path.parent for depth in range(3) for path in sorted(folder.glob("*/" * depth + "JPEGImages"))), None)
    if root is None:
        raise StudyError(f"{folder} has no JPEGImages folder. Run `ttt-study data davis`, or name a DAVIS folder.")
    resolutions = [*root.glob("JPEGImages/480p/")] or [*root.glob("JPEGImages/[!.]*/")]
    if len(resolutions) != 1:
        raise StudyError(f"{root}/JPEGImages must hold one folder for its resolution, or one named 480p.")
    (images,) = resolutions
    rows = []
    for split, listed in _splits(root / "ImageSets" / "2017").items():
        for name in listed:
            files = [path for path in (images / name).glob("[!.]*") if path.suffix.lower() in (".jpg", ".jpeg", ".png")]
            if not files:
                raise StudyError(f"{images / name} has no frames, but {split}.txt lists it. Extract it again.")
            # By length first, so that frame 10 follows frame 9 without leading zeros too.
            files.sort(key=lambda path: (len(path.stem), path.stem))
            rows += [(path.relative_to(root).as_posix(), name, split) for path in files]
    return root, pd.DataFrame(rows, columns=["path", "camera", "split"]).assign(sequence=0, time=pd.NaT, label=0)


def _splits(folder: Path) -> dict[str, list[str]]:
    """Without a `tune` list, a tenth of `train` becomes it."""
    train = _listed(folder / "train.txt")
    val = _listed(folder / "val.txt")
    if (folder / "tune.txt").exists():
        tune = _listed(folder / "tune.txt")
    else:
        tune = train[::10]
        train = [name for name in train if name not in tune]
    if not (train and pd.Index(train + val + tune).is_unique):
        raise StudyError(f"{folder} must list each video once, and leave at least one to train on.")
    return {"train": train, "val": val, "tune": tune}


def _listed(path: Path) -> list[str]:
    try:
        names = [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except (OSError, UnicodeDecodeError):
        names = []
    if not names:
        raise StudyError(f"{path} is missing, empty or not UTF-8. List one video's folder per line.")
    for name in names:
        if Path(name).name != name or name == "..":
            raise StudyError(f"{path} lists {name}, which is a path. List the names of the videos' folders.")
    return names


def load_davis(folder: Path, size: tuple[int, int], cache: Path) -> Dataset:
    """Every frame at a small `size`: it identifies the data in a run's record."""
    root, catalog = read_davis(folder)
    return decoded(root, catalog, ["video"], _about(root, catalog), size, cache)


def _about(root: Path, catalog: pd.DataFrame) -> About:
    if described := read_about(root):
        return described
    count = catalog.groupby("split")["camera"].nunique()
    resolution = Path(catalog["path"].iloc[0]).parts[1]
    subset = "{train} videos to train on, {tune} to tune on and {val} to score".format_map(count)
    official = count["val"] == OFFICIAL_VAL_VIDEOS and resolution == "480p"
    limits = "" if official else f"Not the official benchmark: {subset}, at {resolution}."
    return About("DAVIS 2017", credit="DAVIS (Perazzi et al. 2016; Pont-Tuset et al. 2017).", limits=limits)


def load_videos(folder: Path, split: str, cache: Path) -> list[Video]:
    """At their own resolution. `split` is `train`, `tune` or `val`."""
    root, catalog = read_davis(folder)
    about = _about(root, catalog)
    videos = []
    for name, rows in catalog[catalog["split"] == split].groupby("camera", sort=False):
        paths = rows["path"]
        sizes = {frame_size(root / path) for path in paths}
        if len(sizes) > 1:
            raise StudyError(f"The frames of {name} are not all of one size. Export the video again.")
        data = decoded(root, rows.assign(split=name).reset_index(drop=True), ["video"], about, sizes.pop(), cache)
        masks = (root.joinpath("Annotations", *Path(path).parts[1:]).with_suffix(".png") for path in paths)
        videos.append(Video(str(name), data, tuple(masks)))
    return videos


def frame_size(path: Path) -> tuple[int, int]:
    try:
        with Image.open(path) as frame:
            sideways = frame.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            return frame.size if sideways else frame.size[::-1]
    except (OSError, Image.DecompressionBombError) as error:
        raise StudyError(f"{path} cannot be read as a frame ({error}). Extract or copy it again.") from None


def install_davis(target: Path, source: Path | None = None) -> None:
    checksum = "sha256:e3d0b5b77c3d031b000a19e0e25e3e2cac65d183755601bc2cf066df1a2aa492"
    install_linked(target, source, lambda folder: read_davis(folder)[0], ARCHIVE, checksum, size=832_766_765)


def read_mask(path: Path, size: tuple[int, ...]) -> np.ndarray:
    """A black-and-white mask is one object; elsewhere 255 is DAVIS's mark for pixels that belong to none."""
    try:
        with Image.open(path) as picture:
            mask = np.array(picture)
    except FileNotFoundError:
        raise StudyError(f"The mask {path} is missing. Tracking needs the first frame's, and scoring all.") from None
    except (OSError, Image.DecompressionBombError) as error:
        raise StudyError(f"{path} cannot be read as a mask ({error}). Extract or copy it again.") from None
    if picture.mode not in ("P", "L", "1"):
        raise StudyError(
            f"{path} is saved as {picture.mode}, so its objects have no numbers. Save it as a palette PNG."
        )
    if mask.shape != size:
        raise StudyError(
            f"{path} is {mask.shape[1]} x {mask.shape[0]} pixels and its frame is {size[1]} x {size[0]}. Save it at "
            "the frame's size."
        )
    if picture.mode != "P" and np.isin(mask, (0, VOID)).all():
        return (mask > 0).astype(np.uint8)
    return np.where(mask == VOID, 0, mask).astype(np.uint8)


def write_mask(path: Path, mask: np.ndarray) -> None:
    picture = Image.fromarray(mask)
    picture.putpalette(PALETTE.tobytes())
    picture.save(path, compress_level=1)
