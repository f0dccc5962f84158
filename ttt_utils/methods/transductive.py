"""TransCLIP and StatA: a Gaussian for each class of a stream's embeddings, held to the zero-shot answers.

Both papers keep one setting for all their data sets, so there is no grid.

Deviations: the prior is the model's own softmax, not that of 100 times a cosine, and its classifier's rows stand for
the text embeddings. Variances have a floor. A photo from outside the stream is answered without neighbours. StatA's
first variance is the mean over all photos; the release divides again after every 2,500.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional as F

from ttt_utils.data.photos import Photos
from ttt_utils.errors import Amount, Count, Whole
from ttt_utils.methods.base import Log, Method, State

TEMPERATURE = 50  # of the likelihood, in both releases
SWEEPS = 5  # of the neighbours' votes, in each round
MOST_CONFIDENT = 8  # photos that start each of TransCLIP's means
LEAST_VARIANCE = 1e-10  # a lone photo has none, and nor has a unit that never fires
BLOCK = 256  # photos whose similarities to all the others are held at once


class Gaussians(NamedTuple):
    means: Tensor  # (classes, features)
    variances: Tensor  # the same, or one row that all classes share

    def evidence(self, unit: Tensor) -> Tensor:
        """The tempered log-likelihood, multiplied out so that nothing is (photos, classes, features)."""
        precisions = 1 / self.variances.clamp_min(LEAST_VARIANCE)
        distances = unit.square() @ precisions.T - 2 * (unit @ (self.means * precisions).T)
        constants = (self.means.square() * precisions - precisions.log()).sum(1)
        return -(distances + constants) / (2 * TEMPERATURE)


def on_sphere(rows: Tensor) -> Tensor:
    """In float64, since variances are small differences of large sums."""
    return F.normalize(rows.detach().cpu().double(), dim=1)


def neighbour_graph(unit: Tensor, neighbours: int) -> csr_array:
    """Symmetric: the cosines between each photo and its nearest others."""
    unit = unit.float()
    nearest = []
    for rows in torch.arange(len(unit)).split(BLOCK):
        cosines = (unit[rows] @ unit.T).scatter_(1, rows[:, None], -torch.inf)
        nearest.append(cosines.topk(min(neighbours, len(unit) - 1)))
    weights, others = map(torch.cat, zip(*nearest, strict=True))
    photos = torch.arange(len(unit))[:, None].expand_as(others)
    pairs = torch.stack([photos, others]).flatten(1)
    graph = csr_array((weights.flatten().numpy(), pairs.numpy()), (len(unit), len(unit)))
    return (graph + graph.T) / (2 * neighbours)


def class_means(unit: Tensor, log_assignment: Tensor) -> Tensor:
    """The softmax over photos gives weights even to a class whose probabilities all round to zero."""
    return on_sphere(log_assignment.softmax(0).T @ unit)


def class_variances(unit: Tensor, log_assignment: Tensor, means: Tensor) -> Tensor:
    weights = log_assignment.softmax(0).T
    return weights @ unit.square() - 2 * means * (weights @ unit) + means.square()


def shared_variance(unit: Tensor, log_assignment: Tensor, means: Tensor) -> Tensor:
    return log_assignment.exp().mean(0, keepdim=True) @ class_variances(unit, log_assignment, means)


@dataclass(frozen=True)
class TransClip(Method):
    name = "transclip"
    citation = "Zanella, Gérin and Ben Ayed, NeurIPS 2024"

    neighbours: Count = 3
    rounds: Whole = 10

    def first_fit(self, unit: Tensor, log_prior: Tensor, texts: Tensor) -> Gaussians:
        best = log_prior.topk(min(MOST_CONFIDENT, len(unit)), dim=0)
        confident = torch.full_like(log_prior, -torch.inf).scatter_(0, best.indices, best.values)
        return Gaussians(class_means(unit, confident), torch.full_like(unit[:1], 1 / unit.shape[1]))

    def refit(self, unit: Tensor, log_assignment: Tensor, first: Gaussians) -> Gaussians:
        means = class_means(unit, log_assignment)
        return Gaussians(means, shared_variance(unit, log_assignment, means))

    def adapt(self, state: State, photos: Photos) -> Iterator[Log]:
        if not len(photos):
            return
        features, logits = state.shared.of(photos)
        unit = on_sphere(features)
        graph = neighbour_graph(unit, self.neighbours)
        log_prior = logits.double().log_softmax(1)
        first = self.first_fit(unit, log_prior, on_sphere(state.model.classifier.weight))
        log_assignment = log_prior
        for done in range(self.rounds + 1):
            gaussians = self.refit(unit, log_assignment, first) if done else first
            alone = log_prior + gaussians.evidence(unit)
            for _ in range(SWEEPS):
                votes = torch.from_numpy(graph @ log_assignment.exp().numpy())
                log_assignment = (alone + votes).log_softmax(1)
            state.memory = {"ids": photos.ids, "gaussians": gaussians, "assignment": log_assignment.exp().float()}
            yield {"changed": (log_assignment.argmax(1) != logits.argmax(1)).float().mean()}

    def predict(self, state: State, photos: Photos) -> Tensor:
        features, logits = state.shared.of(photos)
        if "ids" not in state.memory:
            return logits.softmax(1)
        rows = torch.tensor(pd.Index(state.memory["ids"]).get_indexer(photos.ids))
        outside = rows < 0
        evidence = state.memory["gaussians"].evidence(on_sphere(features[outside]))
        answers = state.memory["assignment"][rows]
        answers[outside] = (logits[outside] + evidence).softmax(1).float()
        return answers


@dataclass(frozen=True)
class StatA(TransClip):
    """Each class has its own variance, and stays near its text embedding until it wins some photos."""

    name = "stata"
    citation = "Zanella, Fuchs, De Vleeschouwer and Ben Ayed, CVPR 2025"

    anchor: Amount = 1.0  # the paper's alpha: as how many photos the text counts

    def first_fit(self, unit: Tensor, log_prior: Tensor, texts: Tensor) -> Gaussians:
        return Gaussians(texts, shared_variance(unit, log_prior, texts))

    def refit(self, unit: Tensor, log_assignment: Tensor, first: Gaussians) -> Gaussians:
        won = log_assignment.argmax(1).bincount(minlength=len(first.means))[:, None].double()
        trust = (won / (won + self.anchor)).nan_to_num()
        means = on_sphere(first.means.lerp(class_means(unit, log_assignment), trust))
        anchored = first.variances + (first.means - means).square()
        return Gaussians(means, anchored.lerp(class_variances(unit, log_assignment, means), trust))
