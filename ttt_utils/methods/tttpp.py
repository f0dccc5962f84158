"""TTT++: keep training the encoder on the contrastive task, while its feature moments stay near the source's.

Deviations: the last iterate is reported and the learning rate is constant, where the authors' code stops and
decays on test error; the queue is read before it is written, so the current batch counts once; both feature spaces
share one forward pass; with fewer than three queues' worth of source photos, the queue shrinks to a third
of them.

As in their code, a stream shorter than the queue fills it with repeats, and until it is full one batch is held
to a noise level measured on a whole queue. So alignment pulls harder on a small camera than on a pooled stream.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ttt_utils.data.dataset import SourceData
from ttt_utils.data.photos import Photos, even_batches
from ttt_utils.data.views import Views, policy
from ttt_utils.device import to_device
from ttt_utils.errors import StudyError
from ttt_utils.methods.alignment import Queue, Summary, alignment_loss, summarise
from ttt_utils.methods.base import Log, Method, State, on_device
from ttt_utils.models.contrastive import contrastive_loss, two_views
from ttt_utils.models.inference import frozen, frozen_batch_size
from ttt_utils.models.network import Network
from ttt_utils.models.norm import drifting_statistics, train_only
from ttt_utils.progress import progress

SPACES = ("encoder", "projection")


@dataclass(frozen=True)
class TTTPlusPlus(Method):
    name = "tttpp"
    citation = "Liu et al., NeurIPS 2021"
    grid = {"lr": (1e-5, 1e-4, 1e-3, 1e-2)}
    prepared_with = ("batch_size", "queue")

    lr: float = 1e-2
    epochs: int = 10
    refresh_epochs: int = 2  # the first epochs only refresh the BatchNorm statistics
    batch_size: int = 256
    queue: int = 1536  # photos behind each estimate of the moments; `batch_size` turns the queue off
    encoder_scale: float = 0.05
    projection_scale: float = 0.2
    contrast: bool = True
    align: bool = True
    views: str = ""  # by default, the policy that the model was trained with
    spare_bursts: bool = False  # photos of one burst are not pushed apart

    @torch.no_grad()
    def prepare(self, model: Network, source: SourceData) -> dict[str, Tensor]:
        if model.spec.head != "projection":
            raise StudyError("TTT++ needs a model with a projection head. Train one with the simclr task.")
        photos, model = source.train.photos, frozen(model)
        size = min(max(self.queue, self.batch_size), len(photos) // 3)
        if size < 2:
            raise StudyError("TTT++ needs six training photos or more to summarise the source. Add photos.")
        views, shuffled = policy(model.spec.views).geometry(), photos[torch.randperm(len(photos)).numpy()]
        batches = progress(list(shuffled.batches(frozen_batch_size(photos.size))), "Source moments")
        features = torch.cat([model.features(views(batch.load())) for batch in batches])
        chunks = features.split(size)[: len(photos) // size]
        summaries = summarise(chunks), summarise(model.head(chunk) for chunk in chunks)
        return {"queue": torch.tensor(size)} | {
            f"{space}.{part}": tensor
            for space, summary in zip(SPACES, summaries, strict=True)
            for part, tensor in summary._asdict().items()
        }

    def adapt(self, state: State, photos: Photos) -> Iterator[Log]:
        if len(photos) < 2:
            return  # one photo has no negatives and no covariance
        model, prepared = state.model, on_device(state.prepared)
        optimiser = torch.optim.SGD(train_only(model, list(model.encoder.parameters())), self.lr, 0.9, fused=True)
        state.memory = {"optimiser": optimiser} | {
            space: (
                Summary(*(prepared[f"{space}.{part}"] for part in Summary._fields)),
                Queue(int(state.prepared["queue"]) - self.batch_size),
            )
            for space in SPACES
        }
        views = policy(self.views or model.spec.views)
        for epoch in range(self.epochs):
            learning = epoch >= self.refresh_epochs and self.lr > 0
            # The contrastive task has the first learning epoch to itself.
            aligning = self.align and (not self.contrast or epoch > self.refresh_epochs)
            orders = (even_batches(len(photos), self.batch_size, shuffle=True) for _ in range(2))
            for to_contrast, to_align in zip(*orders, strict=True):
                if len(to_align) < 2:
                    continue
                losses = {}
                with drifting_statistics(model), torch.set_grad_enabled(learning):
                    if self.contrast:
                        losses["contrastive"] = _propagated(self._contrast(model, photos[to_contrast], views))
                    if aligning:
                        losses["alignment"] = _propagated(self._misalignment(state, photos[to_align].load()))
                optimiser.step()
                optimiser.zero_grad()
                yield {"loss": sum(losses.values()), **losses}

    def _contrast(self, model: Network, batch: Photos, views: Views) -> Tensor:
        projections = model.head(model.features(two_views(batch.load(), views)))
        bursts = to_device(torch.tensor(batch.sequence)) if self.spare_bursts else None
        return contrastive_loss(projections, bursts=bursts)

    def _misalignment(self, state: State, images: Tensor) -> Tensor:
        features = state.model.features(images)
        loss = features.new_zeros(())
        scales = self.encoder_scale, self.projection_scale
        for space, rows, scale in zip(SPACES, (features, state.model.head(features)), scales, strict=True):
            summary, queue = state.memory[space]
            loss = loss + alignment_loss(queue.extended(rows), summary, scale)
        return loss

    def cost(self) -> float:
        return (2 * self.contrast + self.align) * (self.epochs - self.refresh_epochs * 2 / 3) + 1 / 3


def _propagated(loss: Tensor) -> Tensor:
    """Each term's activations are freed before the next term's are made."""
    if loss.requires_grad:
        loss.backward()
    return loss.detach()
