"""How photos form streams, and in which order. The model is reset before each stream, and no name moves an order."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ttt_utils.data.photos import Photos


class Stream(NamedTuple):
    """Its arrays are positions among the photos that the protocol was given."""

    name: str
    seen: np.ndarray  # to adapt on, in order
    scored: np.ndarray  # to predict
    segments: tuple[int, ...] = ()  # of a continual stream: the lengths of the parts of `seen`, which no batch spans
    passes: int = 1


@dataclass(frozen=True)
class Protocol:
    name: str
    by_camera: bool = False
    shuffle: bool = True  # by the seed, since the files' own order can follow the labels
    share: float = 1.0  # of each stream that the method may adapt on; every photo is scored regardless
    limit: int | None = None  # the most photos of a stream that the method may adapt on

    def streams(self, photos: Photos, seed: int) -> list[Stream]:
        streams = []
        for name, rows in _cameras(photos).items() if self.by_camera else [("all", np.arange(len(photos)))]:
            rng = np.random.default_rng([seed] if self.by_camera else [seed, *b"all"])
            order = rows[rng.permutation(len(rows))] if self.shuffle else rows
            streams.append(Stream(name, order[: round(self.share * len(rows))][: self.limit], order))
        return streams


@dataclass(frozen=True)
class Continual(Protocol):
    """One stream that never resets: camera after camera, each in time order. Without `shuffle`, as they are given."""

    name: str = "continual"
    passes: int = 1
    probe: int = 0  # so many last photos are answered before the stream and after each pass, and never learnt from

    def streams(self, photos: Photos, seed: int) -> list[Stream]:
        learnt = photos[: len(photos) - self.probe]
        cameras = list(_cameras(learnt).values())
        if self.shuffle:
            shuffled = [stream.seen for stream in PER_CAMERA.streams(learnt, seed)]
            in_time = [rows[np.argsort(photos.time[rows], kind="stable")] for rows in shuffled]
            cameras = [in_time[place] for place in np.random.default_rng(seed).permutation(len(cameras))]
        seen = np.concatenate(cameras)
        scored = np.concatenate([seen, np.arange(len(learnt), len(photos))])
        return [Stream("all", seen, scored, tuple(map(len, cameras)), self.passes)]


def _cameras(photos: Photos) -> dict[Any, Any]:
    return pd.Series(photos.camera).groupby(photos.camera, sort=False).indices


POOLED = Protocol("pooled")
PER_CAMERA = Protocol("per-camera", by_camera=True)
AS_GIVEN = Protocol("as-given", shuffle=False)
CONTINUAL = Continual()
PROTOCOLS = {
    protocol.name: protocol
    for protocol in (POOLED, PER_CAMERA, Protocol("per-domain", by_camera=True), Protocol("pooled-30%", share=0.3))
}
