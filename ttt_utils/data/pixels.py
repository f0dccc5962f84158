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
from PIL import Image, ImageOps

from ttt_utils.errors import StudyError
from ttt_utils.files import atomic
from ttt_utils.fingerprint import fingerprint
from ttt_utils.progress import progress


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


def decode(path: Path, size: tuple[int, int]) -> np.ndarray:
    """One upright RGB photo of (height, width) `size`."""
    try:
        with Image.open(path) as photo:
            photo.draft("RGB", (max(size), max(size)))  # a large JPEG decodes much faster at reduced scale
            upright = ImageOps.exif_transpose(photo).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise StudyError(f"{path} cannot be read as a photo ({error}). Extract or copy it again.") from None
    return np.asarray(upright.resize(size[::-1], Image.Resampling.BILINEAR))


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
        needed, free = count * first.nbytes, shutil.disk_usage(partial).free
        if needed > free:
            raise StudyError(
                f"The pixel cache needs {needed / 1e9:.1f} GB and {folder.parent} has {free / 1e9:.1f} GB free. "
                "Set the parameter `cache` to a larger disk, or lower `height` and `width`."
            )
        digests = []
        with (partial / "pixels.npy").open("wb") as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": (count, *first.shape)}
            np.lib.format.write_array_header_1_0(file, header)
            for photo in itertools.chain([first], stream):
                content = photo.tobytes()
                file.write(content)
                digests.append(hashlib.sha256(content).digest()[:8])
        np.save(partial / "digests.npy", np.frombuffer(b"".join(digests), np.uint64))
    return Pixels(folder)
