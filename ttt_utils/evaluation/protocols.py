"""How a split's photos form streams, and in which order. The model is reset before each stream."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False)
class Stream:
    name: str
    seen: pd.DataFrame  # catalog rows to adapt on, in order
    scored: pd.DataFrame  # catalog rows to predict


@dataclass(frozen=True)
class Protocol:
    name: str
    by_camera: bool
    order: str = "shuffled"  # or "time"; never the file's own order, which can follow the labels
    share: float = 1.0  # of each stream that the method may adapt on; every photo is scored regardless
    limit: int | None = None  # the most photos of a stream that the method may adapt on

    def streams(self, rows: pd.DataFrame, seed: int) -> list[Stream]:
        streams = []
        for name, group in rows.groupby("camera", sort=False) if self.by_camera else [("all", rows)]:
            shuffled = group.iloc[np.random.default_rng([seed, *str(name).encode()]).permutation(len(group))]
            seen = shuffled.head(round(self.share * len(group)))[: self.limit]
            if self.order == "time":
                seen, shuffled = (part.sort_values("time", kind="stable") for part in (seen, shuffled))
            streams.append(Stream(str(name), seen, shuffled))
        return streams


@dataclass(frozen=True)
class CameraGroups(Protocol):
    """A stream for each random group of about `cameras`, which adapts on `limit` photos taken from them in turn."""

    by_camera: bool = False
    cameras: int = 1

    def streams(self, rows: pd.DataFrame, seed: int) -> list[Stream]:
        rng = np.random.default_rng(seed)
        shuffled, names = rows.iloc[rng.permutation(len(rows))], rng.permutation(rows["camera"].unique())
        streams = []
        for number, group in enumerate(np.array_split(names, max(1, round(len(names) / self.cameras)))):
            scored = shuffled[shuffled["camera"].isin(group)]
            in_turn = scored.groupby("camera").cumcount().argsort(kind="stable")
            streams.append(Stream(f"group {number}", scored.iloc[np.sort(in_turn[: self.limit])], scored))
        return streams


POOLED = Protocol("pooled", by_camera=False)
PER_CAMERA = Protocol("per-camera", by_camera=True)
PROTOCOLS = {
    protocol.name: protocol for protocol in (POOLED, PER_CAMERA, Protocol("pooled-30%", by_camera=False, share=0.3))
}
