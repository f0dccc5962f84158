"""The views that CoTTA's teacher averages over. As in its authors' code, one draw serves a whole batch."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms import v2

from ttt_utils.device import to_device

_JITTER = v2.ColorJitter(brightness=0.4, contrast=0.3, saturation=0.5, hue=0.06)


def teacher_view(images: Tensor) -> Tensor:
    gamma, turn, scale, across, down, blur, flip = torch.rand(7).mul(2).sub(1).tolist()
    images = _JITTER(images.contiguous()).clamp_(min=1e-8).pow_(1 + 0.3 * gamma)
    _, _, height, width = images.shape
    cos, sin = (ratio(math.radians(15 * turn)) / (1 + 0.1 * scale) for ratio in (math.cos, math.sin))
    mirror = math.copysign(1, flip)
    # The authors pad to twice the size first, so their shift of 1/16 is an eighth of the photo.
    placement = [[mirror * cos, -sin * height / width, across / 4], [mirror * sin * width / height, cos, down / 4]]
    grid = F.affine_grid(to_device(torch.tensor([placement])), [1, *images.shape[1:]], align_corners=False)
    images = F.grid_sample(images, grid.expand(len(images), -1, -1, -1), padding_mode="border", align_corners=False)
    images = v2.functional.gaussian_blur(images, [3, 3], [0.2505 + 0.2495 * blur])
    return images.add_(torch.randn_like(images), alpha=0.005).clamp_(0, 1).contiguous(memory_format=torch.channels_last)
