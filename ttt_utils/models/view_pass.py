"""A frozen model's logits for every view of every photo, computed once and shared by all the rules."""

from collections.abc import Iterator, Mapping
from functools import partial

import torch
from torch.nn import functional as F

from ttt_utils.data.fixed_views import View
from ttt_utils.data.photos import Photos
from ttt_utils.fingerprint import fingerprint
from ttt_utils.models.inference import Outputs, frozen, frozen_batch_size
from ttt_utils.models.network import Network
from ttt_utils.models.shared_pass import SharedPass, stored_pass
from ttt_utils.progress import progress


def view_pass(model: Network, photos: Photos, views: Mapping[str, View]) -> SharedPass:
    """Its logits are (photos, views, classes). They are stored with the pixels, which `prepare` can reach too."""
    key = fingerprint(_batches, model, dict(views))
    return stored_pass(photos, photos.pixels.folder / "views", key, partial(_batches, model, views))


@torch.no_grad()
def _batches(model: Network, views: Mapping[str, View], photos: Photos) -> Iterator[Outputs]:
    model = frozen(model)
    one_size = getattr(model.encoder, "pretrained_cfg", {}).get("fixed_input_size")
    for batch in progress(list(photos.batches(frozen_batch_size(photos.size))), f"Predicting {len(views)} views"):
        images, logits = batch.load(), []
        for view in views.values():
            seen = F.interpolate(view(images), photos.size, mode="bilinear") if one_size else view(images)
            logits.append(model(seen.contiguous(memory_format=torch.channels_last)))
        yield Outputs(torch.zeros(len(batch), 1), torch.stack(logits, 1).cpu())
