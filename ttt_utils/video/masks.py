"""Masks on disk: palette PNGs whose values number the objects, with 0 for the background."""

from pathlib import Path

import numpy as np
from PIL import Image

from ttt_utils.errors import StudyError

VOID = 255
# DAVIS's colours: the bits of an object's number are dealt out to red, green and blue, from the top bit down.
PALETTE = np.array(
    [
        [sum((number >> (3 * place + channel) & 1) << (7 - place) for place in range(3)) for channel in range(3)]
        for number in range(256)
    ],
    np.uint8,
)


def read_mask(path: Path, size: tuple[int, int]) -> np.ndarray:
    """A black-and-white mask is one object; elsewhere 255 is DAVIS's mark for pixels that belong to none."""
    try:
        with Image.open(path) as picture:
            mode, mask = picture.mode, np.array(picture)
    except FileNotFoundError:
        raise StudyError(f"The mask {path} is missing. Tracking needs the first frame's, and scoring all.") from None
    except (OSError, Image.DecompressionBombError) as error:
        raise StudyError(f"{path} cannot be read as a mask ({error}). Extract or copy it again.") from None
    if mode not in ("P", "L", "1"):
        raise StudyError(f"{path} is saved as {mode}, so its objects have no numbers. Save it as a palette PNG.")
    if mask.shape != size:
        raise StudyError(
            f"{path} is {mask.shape[1]} x {mask.shape[0]} pixels and its frame is {size[1]} x {size[0]}. Save it at "
            "the frame's size."
        )
    if mode != "P" and np.isin(mask, (0, VOID)).all():
        return (mask > 0).astype(np.uint8)
    return np.where(mask == VOID, 0, mask).astype(np.uint8)


def write_mask(path: Path, mask: np.ndarray) -> None:
    picture = Image.fromarray(mask)
    picture.putpalette(PALETTE.tobytes())
    picture.save(path, compress_level=1)
