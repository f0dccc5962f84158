"""What a frozen encoder makes of each training camera, kept beside the pixels for every head that is fitted on it."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from ttt_utils.data.photos import Labelled, Photos
from ttt_utils.device import hardware
from ttt_utils.fingerprint import fingerprint
from ttt_utils.methods.timeline import by_camera
from ttt_utils.models.checkpoint import save_tensors
from ttt_utils.models.inference import frozen
from ttt_utils.models.network import Network
from ttt_utils.progress import progress


class TrainingFeatures:
    """Iterates over (`extract` of one camera's photos in time order, their labels), any number of times."""

    def __init__(
        self, model: Network, train: Labelled, extract: Callable[[Network, Photos, Any], dict[str, Tensor]], how: Any
    ) -> None:
        key = fingerprint(extract, how, Network, frozen, model.encoder, model.spec.architecture, hardware())
        model = frozen(model)
        self._cameras = []
        for _, rows in progress(list(by_camera(train.photos)), "Training cameras"):
            camera = train[rows]
            path = train.photos.pixels.folder / "features" / f"{fingerprint(key, camera.photos)}.safetensors"
            if not path.exists():
                save_tensors(path, extract(model, camera.photos, how), {})
            self._cameras.append((path, torch.tensor(camera.labels)))

    def __iter__(self) -> Iterator[tuple[dict[str, Tensor], Tensor]]:
        return ((load_file(path), labels) for path, labels in self._cameras)
