"""Trackers on disk, and the weights that they start from: ImageNet's or their authors'."""

import re
from pathlib import Path

import torch

from ttt_utils.cache import cached
from ttt_utils.models.checkpoint import Checkpoint, load_exactly, read_weights, save_tensors
from ttt_utils.models.model import Architecture, build_encoder
from ttt_utils.video.mast import Mast, lab
from ttt_utils.video.tracker import Tracker, TrackerSpec
from ttt_utils.video.videowalk import VideoWalk

TRACKERS: dict[str, type[Tracker]] = {"videowalk": VideoWalk, "mast": Mast}
IMAGENET = Architecture("resnet18.tv_in1k", pretrained=True)
_RELEASED = {
    "videowalk": TrackerSpec("videowalk", (64, 128, 256, 512), "reflect", released=True),
    "mast": TrackerSpec("mast", (64, 128, 256, 256), crop=112, released=True),
}
_RELEASED_NAMES = {
    "videowalk": {r"^encoder\.model\.": "encoder.", r"^selfsim_fc\.0\.": "head."},
    "mast": {
        r"^feature_extraction\.": "encoder.",
        r"^post_convolution\.": "head.",
        r"(conv1|left)\.0\.": "conv1.",
        r"(conv1|left)\.1\.": "bn1.",
        r"left\.3\.": "conv2.",
        r"left\.4\.": "bn2.",
        r"shortcut\.": "downsample.",
    },
}


class TrackerCheckpoint(Checkpoint):
    @property
    def name(self) -> str:
        return self.details["tracker"]["kind"]

    def tracker(self) -> Tracker:
        tracker = TRACKERS[self.name](TrackerSpec(**self.details["tracker"]))
        load_exactly(tracker, read_weights(self.path), self.path)
        return tracker.placed()


def from_imagenet(tracker: Tracker) -> None:
    resnet = build_encoder(IMAGENET, (224, 224), download=True)
    wanted = tracker.encoder.state_dict()
    weights = {name: tensor for name, tensor in resnet.state_dict().items() if name in wanted}
    if isinstance(tracker, Mast):
        # Near mid-grey Lab is linear in RGB, so the first filters can be rewritten to read it.
        slope = torch.func.jacrev(lambda colour: lab(colour.view(3, 1, 1)).flatten())(torch.full((3,), 0.45))
        to_standardised = slope.inverse() / torch.tensor(resnet.pretrained_cfg["std"])[:, None]
        weights["conv1.weight"] = torch.einsum("orhw,rl->olhw", weights["conv1.weight"], to_standardised)
    load_exactly(tracker.encoder, weights, IMAGENET.backbone)


def released_tracker(kind: str, file: Path, cache: Path) -> TrackerCheckpoint:
    """From a checkpoint in the layout that the authors' training scripts write."""
    return TrackerCheckpoint(_converted(cache, kind, Checkpoint(file)))


@cached("models")
def _converted(kind: str, file: Checkpoint, *, scratch: Path) -> Path:
    weights = {}
    for name, tensor in read_weights(file.path).items():
        for pattern, replacement in _RELEASED_NAMES[kind].items():
            name = re.sub(pattern, replacement, name.removeprefix("module."))
        weights[name] = tensor
    tracker = TRACKERS[kind](_RELEASED[kind])
    load_exactly(tracker, weights, file.path)
    return save_tensors(scratch, tracker.state_dict(), tracker=vars(tracker.spec), recipe={}, seed=0, history=[])
