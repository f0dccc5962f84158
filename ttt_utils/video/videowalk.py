"""VideoWalk (Jabri et al. 2020): a random walk over patches, forwards and back in time, should end where it began.

Deviations: a 5 x 5 grid of patches instead of 7 x 7, cut from a square of the frame at its own scale, and jitter that
may keep a whole patch. With fewer than four stages the head sits on the features that propagate.
"""

from collections import deque
from collections.abc import Iterator
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ttt_utils.data.views import Views
from ttt_utils.video.attention import Frame, nearest_attention
from ttt_utils.video.tracker import Tracker, TrackerSpec

GRID = 5
TEMPERATURE = 0.05
EDGE_DROPOUT = 0.1
CONTEXT_FRAMES = 20
NEIGHBOURS = 10
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_RELEASED = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
_REFRAME = Views(min_area=0.8, flip=0)  # each frame by itself, or most walks could stand still
_JITTER = Views(min_area=0.7, flip=0)  # or a patch's borders would give its place away


def walk_loss(nodes: Tensor, dropout: float = EDGE_DROPOUT) -> Tensor:
    """From (clips, frames, nodes, channels) unit vectors. As in the authors' code, no walk turns after one step."""
    affinities = nodes[:, :-1] @ nodes[:, 1:].mT / TEMPERATURE
    forwards, backwards = (
        one_way.masked_fill(torch.rand_like(one_way) < dropout, -1e20).softmax(3).unbind(1)
        for one_way in (affinities, affinities.mT)
    )
    returns = [
        reduce(torch.matmul, forwards[:steps] + backwards[:steps][::-1]).diagonal(dim1=1, dim2=2)
        for steps in range(2, nodes.shape[1])
    ]
    return -(torch.stack(returns) + 1e-20).log().mean()


class VideoWalk(Tracker):
    stride = 8
    clip_frames = 4
    least_frames = 3

    def __init__(self, spec: TrackerSpec) -> None:
        super().__init__(spec)
        self.head = nn.Linear(spec.channels[-1], 128)

    def _standardised(self, images: Tensor) -> Tensor:
        mean, std = images.new_tensor(_RELEASED if self.spec.released else _IMAGENET)[:, :, None, None]
        return (images - mean) / std

    def maps(self, images: Tensor) -> Tensor:
        stages = self.encoder[:7]  # the stem's four layers and three stages: a fourth serves the loss alone
        return F.normalize(self.encoded(self._standardised(images), stages).permute(0, 2, 3, 1), dim=3)

    def loss(self, clips: Tensor) -> Tensor:
        step = clips.shape[3] // (GRID + 1)  # patches overlap by half
        patches = _REFRAME(clips.flatten(0, 1)).unfold(2, 2 * step, step).unfold(3, 2 * step, step).movedim(1, 3)
        features = self.encoded(self._standardised(_JITTER(patches.flatten(0, 2))), self.encoder).mean((2, 3))
        return walk_loss(F.normalize(self.head(features)).view(*clips.shape[:2], -1, 128))

    def propagate(self, maps: Iterator[Tensor], first: Tensor, radius: int) -> Iterator[Tensor]:
        pooled = F.avg_pool2d(F.pad(first, (4,) * 4, mode="replicate"), 9, self.stride)
        start = Frame(next(maps), pooled.permute(1, 2, 0))
        recent: deque[Frame] = deque(maxlen=CONTEXT_FRAMES)
        for query in maps:
            scores = nearest_attention(query, start, recent, radius, NEIGHBOURS, TEMPERATURE)
            recent.append(Frame(query, scores))
            yield scores
