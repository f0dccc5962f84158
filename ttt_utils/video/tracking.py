"""Tracking one video under a protocol, and scoring it. Only this file reads true masks beyond the first."""

import math
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.spatial import KDTree

from ttt_utils.cache import cached
from ttt_utils.cluster import each
from ttt_utils.data.photos import Photos
from ttt_utils.errors import StudyError, unknown
from ttt_utils.evaluation.statistics import Interval, mean_interval
from ttt_utils.fingerprint import Keyed
from ttt_utils.progress import progress
from ttt_utils.video.adaptation import Adaptation
from ttt_utils.video.clips import Video, read_mask, write_mask
from ttt_utils.video.weights import TrackerCheckpoint

PROTOCOLS = ("offline", "online")
UNADAPTED = Adaptation()


def first_tracked(video: Video, protocol: str) -> int:
    """Offline adapts on all frames and tracks them all. Online adapts on the first half and tracks the second."""
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    if protocol == "offline":
        return 0
    if len(video) < 2:
        raise StudyError(f"{video.name} has one frame, so it has no halves for the online protocol. Track it offline.")
    return len(video) // 2


def track(
    video: Video, checkpoint: TrackerCheckpoint | None, adaptation: Adaptation = UNADAPTED, protocol: str = "offline"
) -> Path:
    """The cached folder of predicted masks, from the true one of the first tracked frame. No tracker copies that."""
    start = first_tracked(video, protocol)
    names = [file.name for file in video.mask_files[start:]]
    return _track(video.data.cache, checkpoint, adaptation, video.frames, start, video.mask(start), names)


@cached("masks", heavy=True)
def _track(
    checkpoint: TrackerCheckpoint | None,
    adaptation: Adaptation,
    frames: Photos,
    start: int,
    first: np.ndarray,
    names: list[str],
    *,
    scratch: Path,
) -> Path:
    video = frames.camera[0]
    masks = iter([first] * len(names))
    if checkpoint:
        tracker = checkpoint.tracker()
        adaptation(tracker, frames[: start or None])
        if not math.isfinite(sum(map(torch.sum, tracker.requires_grad_(False).parameters()))):
            raise StudyError(f"Adapting {checkpoint.name} to {video} diverged at lr {adaptation.lr:g}. Lower it.")
        masks = tracker.follow(frames[start:], first)
    folder = scratch / "masks"
    folder.mkdir(exist_ok=True)
    for name, mask in zip(progress(names, f"Tracking {video}"), masks, strict=True):
        write_mask(folder / name, mask)
    return folder


def check_scorable(video: Video, protocol: str) -> list[np.ndarray]:
    """The true masks of the tracked frames."""
    start = first_tracked(video, protocol)
    if len(video) - start < 3:
        raise StudyError(
            f"{video.name} has {len(video) - start} frames to track {protocol}, and DAVIS scores neither the first "
            "nor the last. Use a longer video."
        )
    truths = [video.mask(frame) for frame in range(start, len(video))]
    if not truths[0].any():
        raise StudyError(f"{video.mask_files[start]} marks no object, so there is nothing to track {protocol}.")
    return truths


def score(
    video: Video, checkpoint: TrackerCheckpoint | None, adaptation: Adaptation = UNADAPTED, protocol: str = "offline"
) -> pd.DataFrame:
    """A row for each object of the first tracked frame: its mean `j` and `f`, without the first and last frames."""
    stamps = [(file.stat().st_size, file.stat().st_mtime_ns) for file in video.mask_files if file.exists()]
    folder = track(video, checkpoint, adaptation, protocol)
    tracked = Keyed((video, folder), (folder.parent.name, stamps))
    return _score(video.data.cache, tracked, protocol).assign(video=video.name)


@cached("tables", heavy=True)  # beside a GPU, scoring takes about as long as tracking
def _score(tracked: Keyed, protocol: str) -> pd.DataFrame:
    video, folder = tracked.value
    first, *truths, _ = check_scorable(video, protocol)
    rows = []
    for file, truth in zip(video.mask_files[-len(truths) - 1 : -1], truths, strict=True):
        predicted = read_mask(folder / file.name, truth.shape)
        for number in np.setdiff1d(first, [0]):
            pair = truth == number, predicted == number
            rows.append({"object": int(number), "j": region_score(*pair), "f": boundary_score(*pair)})
    return pd.DataFrame(rows).groupby("object", as_index=False).mean()


def score_all(
    videos: Sequence[Video],
    checkpoint: TrackerCheckpoint | None,
    adaptation: Adaptation = UNADAPTED,
    protocol: str = "offline",
) -> pd.DataFrame:
    """Indexed by video and object, with `j`, `f` and their mean `jf`."""
    by_video = each(lambda video: score(video, checkpoint, adaptation, protocol), videos, "Videos")
    table = pd.concat(by_video).set_index(["video", "object"])
    return table.assign(jf=(table["j"] + table["f"]) / 2)


def gain(scores: pd.DataFrame, baseline: pd.DataFrame) -> Interval:
    """The mean difference over objects, with an interval over videos."""
    by_video = (scores - baseline)["jf"].groupby("video")
    return mean_interval(by_video.mean().tolist(), by_video.size().tolist())


def region_score(truth: np.ndarray, predicted: np.ndarray) -> float:
    union = np.count_nonzero(truth | predicted)
    return np.count_nonzero(truth & predicted) / union if union else 1.0


def boundary_score(truth: np.ndarray, predicted: np.ndarray) -> float:
    true_edge = _boundary(truth)
    predicted_edge = _boundary(predicted)
    if not (len(true_edge) and len(predicted_edge)):
        return float(len(true_edge) == len(predicted_edge))
    reach = math.ceil(0.008 * math.hypot(*truth.shape)) + 1e-6
    precision, recall = (
        np.isfinite(KDTree(other).query(edge, distance_upper_bound=reach)[0]).mean()
        for edge, other in permutations([predicted_edge, true_edge])
    )
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _boundary(mask: np.ndarray) -> np.ndarray:
    """The pixels that differ from their right, lower or lower-right neighbour."""
    padded = np.pad(mask, (0, 1), "edge")
    return np.argwhere((mask != padded[:-1, 1:]) | (mask != padded[1:, :-1]) | (mask != padded[1:, 1:]))
