"""Photos are decoded once, at the model's input size, into one memory-mapped array."""

import hashlib
import itertools
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import joblib
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ttt_utils.errors import StudyError
from ttt_utils.files import atomic
from ttt_utils.fingerprint import fingerprint
from ttt_utils.progress import progress

MOST_PIXELS = 80_000_000


@dataclass(frozen=True)
class Pixels:
    """A stored (photos, height, width, 3) array of bytes, and a digest of each photo."""

    folder: Path

    @cached_property
    def array(self) -> np.ndarray:
        return np.load(self.folder / "pixels.npy", mmap_mode="r")

    @cached_property
    def digests(self) -> np.ndarray:
        return np.load(self.folder / "digests.npy")

    def __getstate__(self) -> dict[str, Path]:
        return {"folder": self.folder}


class UnreadablePhoto(StudyError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} cannot be read as a photo ({reason}). Extract or copy it again.")
        self.reason = reason


def decode(path: Path, size: tuple[int, int]) -> np.ndarray:
    """One upright RGB photo of (height, width) `size`."""
    return decode_timed(path, size)[0]


def decode_timed(path: Path, size: tuple[int, int]) -> tuple[np.ndarray, str]:
    """With the time in its EXIF, as text."""
    try:
        with Image.open(path) as photo:
            if photo.width * photo.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            photo.draft("RGB", (max(size), max(size)))  # a large JPEG decodes much faster at reduced scale
            exif, upright = photo.getexif(), ImageOps.exif_transpose(photo)
            time = exif.get_ifd(ExifTags.IFD.Exif).get(
                ExifTags.Base.DateTimeOriginal, exif.get(ExifTags.Base.DateTime, "")
            )
        if upright.mode.startswith("I;16"):  # converting would clip it, not scale it
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        return np.asarray(upright.convert("RGB").resize(size[::-1], Image.Resampling.BILINEAR)), str(time)
    except Image.DecompressionBombError:
        raise UnreadablePhoto(path, f"over {MOST_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise UnreadablePhoto(path, "not an image" if path.stat().st_size else "empty file") from None
    except Exception as error:  # Pillow's decoders raise many kinds for a damaged file
        raise UnreadablePhoto(path, getattr(error, "strerror", None) or "cut short or damaged") from None


def decode_all(root: Path, paths: Sequence[str], size: tuple[int, int], cache: Path) -> Pixels:
    files = [root / path for path in paths]
    stamps = np.array([(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files)])
    folder = cache / "pixels" / fingerprint(decode, "\n".join(paths), stamps, size)
    if not folder.exists():
        threads = joblib.Parallel(n_jobs=-1, prefer="threads", return_as="generator", batch_size=32)
        store(folder, threads(joblib.delayed(decode)(file, size) for file in files), len(files))
    return Pixels(folder)


def store(folder: Path, photos: Iterable[np.ndarray], count: int) -> Pixels:
    """Write `count` photos of one size without holding them in memory."""
    stream = iter(progress(photos, "Caching pixels", count))
    first = next(stream)
    with atomic(folder, same_if_present=True) as partial:
        partial.mkdir()
        check_room(partial, count * first.nbytes)
        digests = []
        with (partial / "pixels.npy").open("wb") as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": (count, *first.shape)}
            np.lib.format.write_array_header_1_0(file, header)
            for photo in itertools.chain([first], stream):
                content = photo.tobytes()
                file.write(content)
                digests.append(digest(content))
        np.save(partial / "digests.npy", np.frombuffer(b"".join(digests), np.uint64))
    return Pixels(folder)


def digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:8]


def check_room(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise StudyError(
            f"The pixel cache needs {needed / 1e9:.1f} GB and {folder.parents[1]} has {free / 1e9:.1f} GB free. "
            "Put --out or the parameter `cache` on a larger disk, or lower `height` and `width`."
        )
