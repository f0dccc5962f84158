"""From a zero-shot model's looks to its answer: is anything there, and which of the listed species is it?

The names give each photo an opinion. Animals that look alike, at any camera, then pull each other's opinions together.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from ttt_utils.data.photos import UNLISTED, kind_of
from ttt_utils.methods.glimpses import Glimpses
from ttt_utils.methods.timing import Neighbours
from ttt_utils.models.towers import ZeroShot

WINDOW_SHARE = 0.7  # of the logits, if the whole photo is seen too
CLEAR_FROM, CLEAR_SPREAD = 4.0, 2.0  # in logits, of the classes over the background
NOVELTY_WORTH = 20.0  # logits
USUAL_NOVELTY = 0.125  # stands in where a camera has one photo
PRESENT_FROM, PRESENT_SPREAD = 6.25, 1.5
PULL = 80.0  # logits, for a cosine of one with a species' mean look
MEAN_PRIOR = 15  # visits: with fewer, a species' mean look is shrunk towards nothing
SHARE_PRIOR = 10  # visits that each species is credited with, so that a rare one is never ruled out
RIDGE = 10.0  # times the mean variance of the looks, added before they are whitened
TEMPERATURE = 1.7
PENALTY = 0.1  # on what labels may change
NO_LABEL = -1


class Evidence(NamedTuple):
    """A row per photo."""

    logits: Tensor
    clarity: Tensor  # how plainly it shows anything, up to about 1
    looks: Tensor
    labels: Tensor  # a person's, or NO_LABEL


def evidence_of(
    model: ZeroShot, whole: Tensor | None, glimpses: Glimpses, bursts: np.ndarray, labels: Tensor
) -> Evidence:
    embeddings = glimpses.embeddings
    if whole is not None:
        embeddings = whole.lerp(embeddings, WINDOW_SHARE * glimpses.boxes[:, :1].isfinite())
    logits = F.linear(embeddings, *(parameter.detach().cpu() for parameter in model.classifier.parameters()))
    empty = torch.tensor([kind_of(name) == "empty" for name in model.spec.classes])
    something = logits[:, ~empty].logsumexp(1)
    margin = something - embeddings @ model.background.cpu()
    odds = (margin + NOVELTY_WORTH * glimpses.novelty.nan_to_num(USUAL_NOVELTY) - PRESENT_FROM) / PRESENT_SPREAD
    # Something set the camera off, so the odds of a burst's best frame grow with its length.
    in_burst = pd.Series(odds.numpy()).groupby(bursts)
    odds += torch.tensor((np.log1p(in_burst.transform("size")) * (in_burst.rank(ascending=False) == 1)).to_numpy())
    logits[:, empty] = (something - odds)[:, None]
    clarity = ((margin - CLEAR_FROM) / CLEAR_SPREAD).sigmoid() + 0.02
    return Evidence(logits.log_softmax(1), clarity, glimpses.looks, labels)


class Learnt(NamedTuple):
    listed: Tensor  # which classes are species
    centre: Tensor
    whitening: Tensor
    pulls: Tensor  # from a whitened look and a one, to each species' logit
    trust: Tensor  # in the logits so far, by the labels
    correction: Tensor  # like `pulls`, for every class, by the labels

    def whitened(self, looks: Tensor) -> Tensor:
        return F.pad(F.normalize((looks - self.centre) @ self.whitening, dim=1), (0, 1), value=1.0)

    def logits(self, evidence: Evidence) -> Tensor:
        """The looks choose among the species. Only labels can change whether it is one of them."""
        looks, named = self.whitened(evidence.looks), evidence.logits[:, self.listed]
        logits = evidence.logits.clone()
        species = ((named + looks @ self.pulls) / TEMPERATURE).log_softmax(1)
        logits[:, self.listed] = species + named.logsumexp(1, keepdim=True)
        return self.trust * logits + looks @ self.correction


def learn(evidence: Evidence, near: Neighbours, classes: Sequence[str], rounds: int) -> Learnt:
    """`near` are the photos' neighbours among themselves."""
    listed = torch.tensor([kind_of(name) == "animal" and name != UNLISTED for name in classes])
    known = evidence.labels != NO_LABEL
    given = F.one_hot(evidence.labels.clamp(min=0), len(classes))[:, listed].float()
    clarity = evidence.clarity
    # A long burst is one visit, and counts as one.
    visits = clarity / (clarity[:, None] + near.total(clarity[:, None])).clamp(min=1)[:, 0]
    centre, whitening = _whitening(evidence.looks, visits)
    blank = torch.zeros(len(centre) + 1, len(classes))
    learnt = Learnt(listed, centre, whitening, blank[:, listed], torch.tensor(1.0), blank)
    looks, named = learnt.whitened(evidence.looks), evidence.logits[:, listed]
    visits = visits * named.exp().sum(1).where(~known, 1).sqrt()
    for _ in range(rounds):
        species = (named + looks @ learnt.pulls).log_softmax(1)
        tempered = (species / TEMPERATURE).log_softmax(1)
        answers = near.agreeing(tempered, tempered).mean(species, clarity, species, clarity).softmax(1)
        answers = answers.where(~known[:, None], given)
        *sums, counts = looks.T @ (answers * visits[:, None])
        # The species' shares are learnt too: a list names many that never come.
        pulls = PULL * torch.stack(sums) / (counts + MEAN_PRIOR)
        learnt = learnt._replace(pulls=torch.vstack([pulls, (counts + SHARE_PRIOR).log()]))
    if known.any():
        examples = Evidence(*(part[known] for part in evidence))
        trust, correction = _corrected(learnt.logits(examples), looks[known], examples.labels, examples.clarity)
        learnt = learnt._replace(trust=trust, correction=correction)
    return learnt


def _whitening(looks: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Without it, the likeness of two windows is mostly that of their light and their scene."""
    weights = weights / weights.sum().clamp(min=1e-9)
    centre = weights @ looks
    scaled = (looks - centre) * weights[:, None].sqrt()
    variances, axes = torch.linalg.eigh((scaled.T @ scaled).double())
    return centre, (axes / (variances + RIDGE * variances.mean() + 1e-9).sqrt()).float()


@torch.enable_grad()
def _corrected(logits: Tensor, looks: Tensor, labels: Tensor, clarity: Tensor) -> tuple[Tensor, Tensor]:
    """Logistic regression on the labelled photos, which starts from the answers without them and is held near those."""
    trust = torch.ones((), requires_grad=True)
    correction = torch.zeros(looks.shape[1], logits.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([trust, correction], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        mistakes = F.cross_entropy(trust * logits + looks @ correction, labels, reduction="none") @ clarity
        total = mistakes + PENALTY * correction[:-1].square().sum() + correction[-1].square().sum()
        total = total + 10 * (trust - 1) ** 2
        total.backward()
        return total.detach()

    optimiser.step(loss)
    return trust.detach(), correction.detach()
