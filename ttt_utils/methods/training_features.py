"""What a frozen encoder makes of each training camera, kept beside the pixels for every head that is fitted on it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor

from ttt_utils.cache import stored
from ttt_utils.data.photos import Labelled, Photos
from ttt_utils.device import hardware
from ttt_utils.fingerprint import fingerprint
from ttt_utils.methods.timeline import by_camera
from ttt_utils.models.checkpoint import save_tensors
from ttt_utils.models.inference import frozen
from ttt_utils.models.network import Network
from ttt_utils.progress import progress


def training_features(
    model: Network, train: Labelled, extract: Callable[[Network, Photos, Any], dict[str, Tensor]], how: Any
) -> list[tuple[Path, Tensor]]:
    """For each camera, a file with `extract` of its photos in time order, and their labels."""
    key = fingerprint(extract, how, Network, frozen, model.encoder, model.spec.architecture, hardware())
    model = frozen(model)

    def of(camera: Labelled) -> tuple[Path, Tensor]:
        path = train.photos.pixels.folder / "features" / f"{fingerprint(key, camera.photos)}.safetensors"
        return stored(path, lambda file: save_tensors(file, extract(model, camera.photos, how))), camera.targets().cpu()

    return [of(train[rows]) for _, rows in progress(list(by_camera(train.photos)), "Training cameras")]
