"""The two-moons demonstration of Liu et al. (2021): TTT and TTT++ on points in the plane.

The networks are tiny, so all seeds train side by side as one batch of matrix products. Each seed draws its
points and weights in the order that the authors' code does, so that their seed starts where their run did.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from ttt_utils.cache import stored
from ttt_utils.fingerprint import fingerprint
from ttt_utils.methods.alignment import distances, moments
from ttt_utils.models.checkpoint import save_tensors
from ttt_utils.models.objectives import descend
from ttt_utils.progress import progress

POINTS, WIDTH, SCORE_EVERY = 500, 8, 5
PUBLISHED_SEED = 2021
STAGES = ("source", "ttt", "tttpp")
LAYERS = {"first": (2, WIDTH), "second": (WIDTH, WIDTH), "main": (WIDTH, 1), "auxiliary": (WIDTH, 1)}
Weights = dict[str, Tensor]  # by layer, (seeds, inputs + 1, outputs), with the bias in the last row


@dataclass(frozen=True)
class Moons:
    tensors: dict[str, Tensor]

    def scores(self) -> pd.DataFrame:
        """Target accuracy per seed; `best` is the best iterate by target labels, as the published figure is."""
        return pd.concat(
            pd.DataFrame({"method": stage, "seed": self.tensors["seeds"].numpy(), "last": last, "best": best})
            for stage in STAGES
            for last, best in [self.tensors[f"{stage}.accuracy"].numpy()]
        )

    def logits(self, stage: str, points: Tensor) -> Tensor:
        """(seeds, points), at the last iterate."""
        return _forward({name: self.tensors[f"{stage}.{name}"] for name in LAYERS}, points)[0]


def two_moons(seeds: int, steps: int, cache: Path) -> Moons:
    """Seeds from 0, and then the published one."""
    path = cache / "tables" / f"{fingerprint(_run, seeds, steps)}.safetensors"
    return Moons(load_file(stored(path, lambda file: save_tensors(file, _run([*range(seeds), PUBLISHED_SEED], steps)))))


def _draw(seed: int) -> tuple[Tensor, ...]:
    """The points, their auxiliary labels, and each layer's initial weights."""
    angle = np.linspace(0, math.pi, POINTS // 2)
    upper = np.stack([np.cos(angle) - 0.5, np.sin(angle) - 0.25], 1)
    noise = np.random.RandomState(seed).normal(0, 0.05, (2, POINTS, 2))
    # The auxiliary label is known for target points too. It comes from a second draw of the noise.
    for_side, points = torch.tensor(np.concatenate([upper, -upper]) + noise).float()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        layers = [nn.Linear(*shape).requires_grad_(False) for shape in LAYERS.values()]
    return points, (for_side[:, 1] < 0).float(), *(torch.vstack([layer.weight.T, layer.bias]) for layer in layers)


def _run(seeds: list[int], steps: int) -> dict[str, Tensor]:
    points, below, *initial = map(torch.stack, zip(*map(_draw, seeds), strict=True))
    labels = torch.arange(2.0).repeat_interleave(POINTS // 2).expand(len(seeds), -1)
    source, target = _moved(points, -15, (1, -1)), _moved(points, 35, (-1, 0))
    trained = dict(zip(LAYERS, initial, strict=True))
    optimiser = torch.optim.Adam([layer.requires_grad_() for layer in trained.values()], 1e-2, fused=True)
    for _ in range(1000):
        main, auxiliary, _ = _forward(trained, source)
        descend(optimiser, _summed_bce(main, labels) + 0.1 * _summed_bce(auxiliary, below))
    summary = moments(_forward(trained, source)[2].detach())
    results = {"source": source, "target": target, "labels": labels, "seeds": torch.tensor(seeds)}
    for stage in STAGES:
        weights = {name: layer.detach().clone().requires_grad_(name != "main") for name, layer in trained.items()}
        optimiser = torch.optim.Adam([weights[name] for name in LAYERS if name != "main"], 1e-3, fused=True)
        best = torch.zeros(len(seeds))
        for step in progress(range(0 if stage == "source" else steps), f"Two moons ({stage})"):
            main, auxiliary, features = _forward(weights, target)
            if step % SCORE_EVERY == 0:
                best = best.maximum(_accuracy(main, labels))
            loss = _summed_bce(auxiliary, below)
            if stage == "tttpp":
                of_mean, of_covariance = distances(summary, moments(features)).sum(1)
                loss = loss + 0.1 * of_mean + of_covariance
            descend(optimiser, loss)
        last = _accuracy(_forward(weights, target)[0], labels)
        results[f"{stage}.accuracy"] = torch.stack([last, best.maximum(last)])
        results |= {f"{stage}.{name}": layer for name, layer in weights.items()}
    return results


def _moved(points: Tensor, degrees: float, offset: tuple[float, float]) -> Tensor:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return points @ torch.tensor([[cos, sin], [-sin, cos]]) + torch.tensor(offset)


def _forward(weights: Weights, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    def linear(name: str, inputs: Tensor) -> Tensor:
        return inputs @ weights[name][:, :-1] + weights[name][:, -1:]

    features = linear("second", linear("first", points).relu()).relu()
    return linear("main", features)[..., 0], linear("auxiliary", features)[..., 0], features


def _summed_bce(logits: Tensor, labels: Tensor) -> Tensor:
    """Summed over seeds, so that each seed's gradient is what it would be alone."""
    return F.binary_cross_entropy_with_logits(logits, labels) * len(logits)


def _accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    return ((logits > 0) == labels).float().mean(1)
