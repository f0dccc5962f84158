"""A frozen model's logits for every view of every photo, computed once and shared by all the rules."""

import time
from collections.abc import Mapping

import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from ttt_utils.data.fixed_views import View
from ttt_utils.data.photos import Photos
from ttt_utils.device import hardware
from ttt_utils.fingerprint import fingerprint
from ttt_utils.models.checkpoint import save_tensors
from ttt_utils.models.inference import Outputs, frozen, frozen_batch_size
from ttt_utils.models.network import Network
from ttt_utils.models.shared_pass import SharedPass
from ttt_utils.progress import progress


def view_pass(model: Network, photos: Photos, views: Mapping[str, View]) -> SharedPass:
    """Its logits are (photos, views, classes). They are stored with the pixels, which `prepare` can reach too."""
    photos = photos[photos.ids.argsort()]
    key = fingerprint(_logits, model, photos, dict(views), hardware())
    path = photos.pixels.folder / "views" / f"{key}.safetensors"
    if not path.exists():
        started, logits = time.perf_counter(), _logits(model, photos, views)
        save_tensors(path, {"logits": logits, "seconds": torch.tensor(time.perf_counter() - started)}, {})
    stored = load_file(path)
    outputs = Outputs(torch.empty(len(photos), 0), stored["logits"])
    return SharedPass(photos.ids, outputs, float(stored["seconds"]) / max(1, len(photos)))


@torch.no_grad()
def _logits(model: Network, photos: Photos, views: Mapping[str, View]) -> torch.Tensor:
    model, rows = frozen(model), [torch.empty(0, len(views), len(model.spec.classes))]
    one_size = getattr(model.encoder, "pretrained_cfg", {}).get("fixed_input_size")
    for batch in progress(list(photos.batches(frozen_batch_size(photos.size))), f"Predicting {len(views)} views"):
        images, logits = batch.load(), []
        for view in views.values():
            seen = F.interpolate(view(images), photos.size, mode="bilinear") if one_size else view(images)
            logits.append(model(seen.contiguous(memory_format=torch.channels_last)))
        rows.append(torch.stack(logits, 1).cpu())
    return torch.cat(rows)
