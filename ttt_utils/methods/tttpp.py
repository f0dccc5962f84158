"""TTT++: keep training the encoder on the contrastive task, while its feature moments stay near the source's.

Deviations: the last iterate is reported and the learning rate is constant, where the authors' code stops and
decays on test error; the queue is read before it is written, so the current batch counts once; both feature spaces
share one forward pass; with fewer than three queues' worth of source photos, the queue shrinks to a third
of them. A model with no projection head gets one, fitted on the frozen features of source photos. The source's moments
come from the training views' crops, and the target's from whole photos; `source_crops` turns that off.

As in their code, a stream shorter than the queue fills it with repeats, and until it is full one batch is held
to a noise level measured on a whole queue. So alignment pulls harder on a small camera than on a pooled stream.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ttt_utils.data.dataset import SourceData
from ttt_utils.data.photos import Photos, even_batches
from ttt_utils.data.views import POLICIES, Policy, Views
from ttt_utils.device import device, to_device
from ttt_utils.errors import Amount, Count, StudyError, Whole
from ttt_utils.methods.base import Log, Method, State
from ttt_utils.models.inference import frozen, frozen_batch_size
from ttt_utils.models.model import Model, projection_head
from ttt_utils.models.norm import drifting_statistics, train_only
from ttt_utils.models.objectives import contrastive_loss, descend, two_views
from ttt_utils.progress import progress

HEAD_PHOTOS = 2048
HEAD_STEPS = 200


@dataclass(frozen=True)
class TTTPlusPlus(Method):
    name = "tttpp"
    citation = "Liu et al., NeurIPS 2021"
    grid = {"lr": (1e-5, 1e-4, 1e-3, 1e-2)}

    lr: Amount = 1e-2
    epochs: Count = 10
    refresh_epochs: Whole = 2  # the first epochs only refresh the BatchNorm statistics
    batch_size: Count = 256
    queue: Count = 1536  # photos behind each estimate of the moments; `batch_size` turns the queue off
    encoder_scale: Amount = 0.05
    projection_scale: Amount = 0.2
    contrast: bool = True
    align: bool = True
    views: Policy | Literal[""] = ""  # by default, the policy that the model was trained with
    spare_bursts: bool = False  # photos of one burst are not pushed apart
    source_crops: bool = True  # the source's moments come from crops, and the target's from whole photos

    @torch.no_grad()
    def prepare(self, model: Model, source: SourceData) -> dict[str, Tensor]:
        photos = source.train.photos
        model = frozen(model)
        size = min(max(self.queue, self.batch_size), len(photos) // 3)
        if size < 2:
            raise StudyError("TTT++ needs six training photos or more to summarise the source. Add photos.")
        views = usual_views(model).geometry() if self.source_crops else POLICIES["none"]
        shuffled = photos[torch.randperm(len(photos)).numpy()]
        prepared = {} if model.spec.head == "projection" else fit_head(model, shuffled[:HEAD_PHOTOS])
        batches = progress(list(shuffled.batches(frozen_batch_size(photos.size))), self.name)
        features = torch.cat([model.features(views(batch.load())) for batch in batches])
        features = features[: len(photos) // size * size]  # whole chunks only
        for space, rows in (("encoder", features), ("projection", model.head(features))):
            prepared |= {f"{space}.{part}": tensor for part, tensor in summarise(rows, size)._asdict().items()}
        return prepared | {"queue": torch.tensor(size)}

    def adapt(self, state: State, photos: Photos) -> Iterator[Log]:
        if len(photos) < 2:
            return  # one photo has no negatives and no covariance
        model = state.model
        prepared = {name: to_device(tensor) for name, tensor in state.prepared.items()}
        if model.spec.head != "projection":
            model.head = projection_head(model.classifier.in_features).to(device())
            model.head.load_state_dict({name: prepared[name] for name in model.head.state_dict()})
        optimiser = torch.optim.SGD(train_only(model, list(model.encoder.parameters())), self.lr, 0.9, fused=True)
        state.memory["optimiser"] = optimiser
        for space in ("encoder", "projection"):
            summary = Summary(*(prepared[f"{space}.{part}"] for part in Summary._fields))
            state.memory[space] = summary, Queue(int(state.prepared["queue"]) - self.batch_size)
        views = POLICIES[self.views] if self.views else usual_views(model)
        if views != views.geometry():
            model.require_colours(self.name)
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
                yield {"loss": sum(losses.values()), **losses, "updates": float(learning)}

    def _contrast(self, model: Model, batch: Photos, views: Views) -> Tensor:
        projections = model.head(model.features(two_views(batch.load(), views)))
        bursts = to_device(torch.tensor(batch.sequence)) if self.spare_bursts else None
        return contrastive_loss(projections, bursts=bursts)

    def _misalignment(self, state: State, images: Tensor) -> Tensor:
        def in_space(space: str, rows: Tensor, scale: float) -> Tensor:
            summary, queue = state.memory[space]
            return alignment_loss(queue.extended(rows), summary, scale)

        features = state.model.features(images)
        projections = state.model.head(features)
        of_encoder = in_space("encoder", features, self.encoder_scale)
        return of_encoder + in_space("projection", projections, self.projection_scale)


def usual_views(model: Model) -> Views:
    if model.spec.head == "projection":
        return POLICIES[model.spec.views]
    return POLICIES["simclr" if model.knows_colours else "crop"]


def fit_head(model: Model, photos: Photos) -> dict[str, Tensor]:
    views = usual_views(model)
    batches = photos.batches(frozen_batch_size(photos.size))
    pairs = torch.cat([model.features(two_views(batch.load(), views)).unflatten(0, (2, -1)) for batch in batches], 1)
    model.head = projection_head(pairs.shape[2]).to(device())
    optimiser = torch.optim.Adam(model.head.parameters())
    with torch.enable_grad():
        for _ in range(HEAD_STEPS):
            some = pairs[:, torch.randperm(len(photos))[:128]].flatten(0, 1)
            descend(optimiser, contrastive_loss(model.head(some)))
    return model.head.state_dict()


def _propagated(loss: Tensor) -> Tensor:
    """Each term's activations are freed before the next term's are made."""
    if loss.requires_grad:
        loss.backward()
    return loss.detach()


class Moments(NamedTuple):
    mean: Tensor
    covariance: Tensor


def moments(rows: Tensor) -> Moments:
    """Of (..., rows, features)."""
    mean = rows.mean(-2)
    centred = rows - mean.unsqueeze(-2)
    return Moments(mean, centred.mT @ centred / (rows.shape[-2] - 1))


def distances(one: "Moments | Summary", other: Moments) -> Tensor:
    """D_mean = |m - m'|^2 / d and D_cov = |S - S'|^2 / (4 d^2)."""
    of_means = (one.mean - other.mean).square().mean(-1)
    return torch.stack([of_means, (one.covariance - other.covariance).square().mean((-2, -1)) / 4])


class Summary(NamedTuple):
    mean: Tensor
    covariance: Tensor
    noise: Tensor  # the `distances` between two source chunks, with no shift at all


def summarise(rows: Tensor, size: int) -> Summary:
    """From whole chunks of `size` rows. The first is only the reference for the noise; the others are pooled."""
    reference, later = moments(rows[:size]), rows[size:]
    noise = torch.stack([distances(reference, moments(chunk)) for chunk in later.split(size)])
    return Summary(*moments(later), noise.mean(0))


def alignment_loss(rows: Tensor, source: Summary, scale: float) -> Tensor:
    """s D_cov / c0 + (s / 2) D_mean / m0, so that `scale` is in units of sampling noise."""
    of_mean, of_covariance = distances(source, moments(rows)) / source.noise
    return scale * (of_covariance + of_mean / 2)


@dataclass
class Queue:
    """Recent features, detached, so that moments can come from more photos than one batch holds."""

    capacity: int
    rows: Tensor | None = None

    def extended(self, batch: Tensor) -> Tensor:
        """The batch on top of the earlier rows once there are enough of those, and until then the batch alone."""
        if self.capacity <= 0:
            return batch
        stacked = batch if self.rows is None else torch.cat([batch, self.rows])
        was_full = self.rows is not None and len(self.rows) == self.capacity
        self.rows = stacked[: self.capacity].detach()
        return stacked if was_full else batch
