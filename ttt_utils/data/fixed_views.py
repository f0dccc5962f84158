"""Two fixed sets of views for test-time augmentation. Each view is a crop of 7/8 of the photo's sides.

The first view of each set is the plain centre crop.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2 import functional as T

View = Callable[[Tensor], Tensor]

# Their places in the result of torchvision's `five_crop`.
_FIVE_CROPS = {"centre": 4, "top left": 0, "top right": 1, "bottom left": 2, "bottom right": 3}


def _sides(images: Tensor, share: float = 7 / 8) -> list[int]:
    return [round(share * side) for side in images.shape[2:]]


def _centre(images: Tensor, share: float = 7 / 8) -> Tensor:
    return T.center_crop(images, _sides(images, share))


def _standard(flip: bool, crop: int, zoom: float, images: Tensor) -> Tensor:
    if zoom != 1:
        images = T.center_crop(F.interpolate(images, scale_factor=zoom), images.shape[2:])
    return T.five_crop(images.flip(3) if flip else images, _sides(images))[crop]


def standard_views() -> dict[str, View]:
    """Two flips x five crops x three zooms."""
    return {
        f"{corner}{', flipped' * flip}, zoom {zoom:g}": partial(_standard, flip, crop, zoom)
        for zoom in (1, 1.04, 1.1)
        for flip in (False, True)
        for corner, crop in _FIVE_CROPS.items()
    }


def _filtered(weights: Tensor, images: Tensor) -> Tensor:
    kernel = (weights / weights.sum()).to(images).expand(3, 1, -1, -1)
    return F.conv2d(F.pad(images, [len(weights) // 2] * 4, mode="replicate"), kernel, groups=3)


def _cut_out(images: Tensor, share: float) -> Tensor:
    images = images.clone()
    _centre(images, share).fill_(0.5)
    return images


_PLAIN: dict[str, View] = {
    "centre": lambda images: images,
    "flip across": T.horizontal_flip,
    "flip down": T.vertical_flip,
    "auto-contrast": T.autocontrast,
    "equalise": T.equalize,
    "invert": T.invert,
    # Pillow's two kernels.
    "blur": partial(_filtered, F.pad(torch.zeros(3, 3), [1] * 4, value=1.0)),
    "smooth": partial(_filtered, F.pad(torch.full((1, 1), 5.0), [1] * 4, value=1.0)),
}
# Each takes a strength of at most 1, with a sign where the operation has two directions. The ranges are AutoAugment's.
_GRADED: dict[str, Callable[[Tensor, float], Tensor]] = {
    "rotate": lambda images, by: T.rotate(images, 30 * by, T.InterpolationMode.BILINEAR),
    "zoom": lambda images, by: T.resize(_centre(images, 1 - 0.5 * abs(by)), images.shape[2:]),
    "solarise": lambda images, by: T.solarize(images, 1 - abs(by)),
    "colour": lambda images, by: T.adjust_saturation(images, 1 + 0.9 * by),
    "contrast": lambda images, by: T.adjust_contrast(images, 1 + 0.9 * by),
    "brightness": lambda images, by: T.adjust_brightness(images, 1 + 0.9 * by),
    "sharpness": lambda images, by: T.adjust_sharpness(images, 1 + 0.9 * by),
    "shear across": lambda images, by: T.affine(images, 0, [0, 0], 1, [17 * by, 0]),
    "shear down": lambda images, by: T.affine(images, 0, [0, 0], 1, [0, 17 * by]),
    "shift across": lambda images, by: T.affine(images, 0, [round(0.45 * by * images.shape[3]), 0], 1, [0, 0]),
    "shift down": lambda images, by: T.affine(images, 0, [0, round(0.45 * by * images.shape[2])], 1, [0, 0]),
    "cut out": lambda images, by: _cut_out(images, 0.5 * abs(by)),
}


def _on_centre(operation: Callable[..., Tensor], *arguments: float) -> View:
    return lambda images: operation(_centre(images), *arguments)


def expanded_views(magnitudes: int = 10) -> dict[str, View]:
    """One operation at a time on the centre crop: 12 + 12 x `magnitudes` views."""
    views = {name: _on_centre(operation) for name, operation in _PLAIN.items()}
    views |= {f"posterise {bits}": _on_centre(T.posterize, bits) for bits in (7, 6, 5, 4)}
    for name, operation in _GRADED.items():
        for level in range(1, magnitudes + 1):
            views[f"{name} {level}"] = _on_centre(operation, (-1) ** level * level / magnitudes)
    return views
