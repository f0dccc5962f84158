"""The fast path for a model that is not learning."""

import itertools
import math
import time
from collections.abc import Container, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torchvision
from timm.models import ResNet, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ttt_utils.cache import cached
from ttt_utils.data.fixed_views import View
from ttt_utils.data.photos import Photos, even_batches
from ttt_utils.device import device, on_cores, precision
from ttt_utils.fingerprint import Keyed, fingerprint
from ttt_utils.models.checkpoint import Checkpoint
from ttt_utils.models.fusion import fuse_blocks, fuse_transformer
from ttt_utils.models.model import Float32Stem, Model, copy_of, is_zero_shot
from ttt_utils.progress import progress

NEAR_TIE = 0.05  # between the two best logits; bfloat16 moves that gap by about 0.03
PASS_PHOTOS = 2000  # in each stored part of a shared pass
_LIBRARIES = ("torch", "torchvision", "timm", "open_clip", "ttt_utils")


class Outputs(NamedTuple):
    features: Tensor
    logits: Tensor


def frozen(model: Model, dtype: torch.dtype | None = None, in_int8: Container[str] = ()) -> Model:
    """For prediction while `model` stays as it is, with each BatchNorm folded into the convolution before it."""
    dtype = dtype or precision()
    shared = {id(parameter): nn.Parameter(parameter.detach(), False) for parameter in model.parameters()}
    model = copy_of(model, shared).eval()
    # In these, layers run in the order that they are declared.
    blocks: Any = list(model.encoder.modules()) if type(model.encoder) in (ResNet, torchvision.models.ResNet) else []
    for block in blocks:
        for (_, conv), (name, norm) in itertools.pairwise(list(block.named_children())):
            if type(conv) in (nn.Conv2d, Float32Stem) and type(norm) is nn.BatchNorm2d and norm.track_running_stats:
                learnt: Any = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
                conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *learnt)
                conv.to(dtype if type(conv) is nn.Conv2d else torch.float32)
                setattr(block, name, nn.Identity())
    if blocks:
        fuse_blocks(model.encoder)
    if is_zero_shot(model.spec.architecture.backbone) or type(model.encoder) is VisionTransformer:
        fuse_transformer(model.encoder, dtype, in_int8)
    return model


def frozen_batch_size(size: Sequence[int]) -> int:
    """A CPU is fastest while a layer's activations stay in its cache; a GPU wants to be full."""
    return max(1, (8 if device().type == "cpu" else 256) * 224**2 // max(32**2, math.prod(size)))


@torch.no_grad()
def infer(model: Model, photos: Photos) -> Outputs:
    """Features and logits under the model's stored statistics, on the CPU. The model is left as it was."""
    features = _features(frozen(model), photos)
    if precision() != torch.float32 and len(ties := _near_ties(model.classifier(features).cpu())):
        features[ties] = _features(frozen(model, torch.float32), photos[ties], exact=True)
    return Outputs(features.cpu(), model.classifier(features).cpu())


def _features(model: Model, photos: Photos, exact: bool = False) -> Tensor:
    # A user's own layers may keep state, so they get one batch at a time.
    is_stock = all(type(layer).__module__.partition(".")[0] in _LIBRARIES for layer in model.modules())
    size = frozen_batch_size(photos.size)
    features = torch.empty(len(photos), model.classifier.in_features, device=device())
    together = 2 * torch.get_num_threads() if is_stock else 1
    for rows in progress(even_batches(len(photos), size * together), "Predicting"):
        batches = photos[rows].load().tensor_split(math.ceil(len(rows) / size))
        features[rows] = torch.cat(on_cores(partial(model.features, exact=exact), batches))
    return features


def _near_ties(logits: Tensor) -> np.ndarray:
    gaps = -logits.topk(min(2, logits.shape[1])).values.diff().sum(1)
    return np.flatnonzero((gaps > 0) & (gaps < NEAR_TIE))  # a blank classifier ties in any precision


class SharedPass:
    """An unadapted model's outputs for some photos: computed when first asked for, stored, and shared by methods."""

    def __init__(self, model: Model | Checkpoint, photos: Photos) -> None:
        self.model = model
        self.photos = photos[photos.ids.argsort()]
        self.parts: dict[tuple[object, ...], dict[str, Any]] = {}
        self.seconds_waited = 0.0
        self.seconds_per_photo = 0.0  # that it took when it was computed

    @cached_property
    def identity(self) -> str:
        return fingerprint(self.model)

    @cached_property
    def encoder(self) -> Keyed:
        """What decides the features. Another list of species leaves a zero-shot model's as they were."""
        towers = getattr(self.model, "towers", None)
        return Keyed(towers, fingerprint(towers)) if towers else Keyed(self.model, self.identity)

    def of(self, photos: Photos, views: Mapping[str, View] | None = None) -> Outputs:
        """With `views`, the logits are (photos, views, classes) and there are no features."""
        started = time.perf_counter()
        numbers, rows = np.divmod(self.photos.ids.searchsorted(photos.ids), PASS_PHOTOS)
        features = []
        logits = []
        for number in np.unique(numbers).tolist() or [0]:
            part = self._part(number, views)
            features.append(part["features"][rows[numbers == number]])
            logits.append(part["logits"][rows[numbers == number]])
        as_asked = numbers.argsort(kind="stable").argsort()
        outputs = Outputs(torch.cat(features)[as_asked], torch.cat(logits)[as_asked])
        self.seconds_waited += time.perf_counter() - started
        return outputs

    def _part(self, number: int, views: Mapping[str, View] | None) -> dict[str, Any]:
        key = number, *(views or ())
        if key not in self.parts:
            some = self.photos[number * PASS_PHOTOS : (number + 1) * PASS_PHOTOS]
            source = Keyed(self.model, self.identity) if views else self.encoder
            self.parts[key] = part = _pass(some.cache, source, some.as_pixels(), views)
            if source.value is not self.model:
                part["logits"] = self.model.load().classifier.cpu()(part["features"]).detach()
            self.seconds_per_photo = part["seconds"] / len(some)
        return self.parts[key]


@cached("passes", heavy=True)
def _pass(source: Keyed, pixels: Keyed, views: Mapping[str, View] | None) -> dict[str, Any]:
    model, photos = source.value.load(), pixels.value
    started = time.perf_counter()
    outputs = _infer_views(frozen(model), photos, views) if views else infer(model, photos)
    return outputs._asdict() | {"seconds": time.perf_counter() - started}


@torch.no_grad()
def _infer_views(model: Model, photos: Photos, views: Mapping[str, View]) -> Outputs:
    logits = []
    for batch in progress(list(photos.batches(frozen_batch_size(photos.size))), f"Predicting {len(views)} views"):
        images = batch.load()
        by_view = []
        for view in views.values():
            viewed = view(images)
            if model.one_size:
                viewed = F.interpolate(viewed, photos.size, mode="bilinear")
            by_view.append(model(viewed.contiguous(memory_format=torch.channels_last)))
        logits.append(torch.stack(by_view, 1).cpu())
    return Outputs(torch.empty(len(photos), 0), torch.cat(logits))
