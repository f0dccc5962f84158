"""Between photo files and pixels."""

import io
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ttt_utils.data.folders import OK
from ttt_utils.data.pixels import Pixels, in_threads, store
from ttt_utils.errors import StudyError
from ttt_utils.fingerprint import fingerprint

MOST_PIXELS = 80_000_000


def decode(path: Path, size: tuple[int, int]) -> tuple[np.ndarray, str, str]:
    """One upright RGB photo of (height, width) `size`, its time as text, and `ok` or why it is left black."""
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
        return np.asarray(upright.convert("RGB").resize(size[::-1], Image.Resampling.BILINEAR)), str(time), OK
    except Image.DecompressionBombError:
        status = f"over {MOST_PIXELS // 10**6} megapixels"
    except UnidentifiedImageError:
        status = "not an image" if path.stat().st_size else "empty file"
    except Exception as error:  # Pillow's decoders raise many kinds for a damaged file
        status = getattr(error, "strerror", None) or "cut short or damaged"
    return np.zeros((*size, 3), np.uint8), "", status


def as_jpeg(photo: np.ndarray) -> bytes:
    Image.fromarray(photo).save(content := io.BytesIO(), "jpeg", quality=88)
    return content.getvalue()


def decode_all(files: Sequence[Path], size: tuple[int, int], cache: Path, refuse_bad: bool = True) -> Pixels:
    """Its notes have each file's `time` and `status`."""
    names = [str(file.absolute()) for file in files]
    sys.audit("ttt_utils.photos", names)  # once cached they are never opened, so the runner would not see them
    stamps = np.array([(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files)])
    folder = cache / "pixels" / fingerprint(decode_all, repr(names), stamps, size, refuse_bad)
    pixels = store(folder, len(files), size, partial(_decode_rows, names, size, refuse_bad))
    # A streamed photo that goes bad later must not turn black unnoticed.
    return replace(pixels, draw=pixels.draw and partial(_decode_rows, names, size, True))


def _decode_rows(names: list[str], size: tuple[int, int], refuse_bad: bool, rows: np.ndarray) -> dict[str, Any]:
    decoded = in_threads(lambda row: decode(Path(names[row]), size), rows)
    columns = {name: [one[place] for one in decoded] for place, name in enumerate(("photo", "time", "status"))}
    for row, status in zip(rows, columns["status"], strict=True):
        if refuse_bad and status != OK:
            raise StudyError(f"{names[row]} cannot be read as a photo ({status}). Extract or copy it again.")
    return columns
