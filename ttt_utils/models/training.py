"""Training a source model: cached, and resumed from the last finished epoch."""

import copy
import dataclasses
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ttt_utils.cache import computed
from ttt_utils.data.dataset import Dataset, SourceData
from ttt_utils.data.photos import Labelled, even_batches
from ttt_utils.data.views import policy
from ttt_utils.device import hardware, seeded, to_device
from ttt_utils.errors import StudyError, unknown
from ttt_utils.fingerprint import fingerprint
from ttt_utils.metrics import scores
from ttt_utils.models.backbone import Architecture
from ttt_utils.models.checkpoint import Checkpoint, save_checkpoint
from ttt_utils.models.inference import infer
from ttt_utils.models.network import Network, Spec
from ttt_utils.models.norm import batch_norms, train_only
from ttt_utils.models.objectives import HEADS, descend, training_losses
from ttt_utils.models.resuming import resumed, save_progress
from ttt_utils.models.weights import load_exactly, read_weights, remap
from ttt_utils.progress import progress


@dataclass(frozen=True)
class Recipe:
    task: str = "supervised"  # or "simclr", "supcon", "rotation"
    epochs: int = 10
    batch_size: int = 32
    optimiser: str = "adamw"  # or "sgd", with momentum 0.9
    lr: float = 3e-4
    weight_decay: float = 1e-4
    schedule: str = "cosine"  # or "constant"
    views: str = "flip"
    balance: bool = False  # train for equally likely classes, which is what macro-F1 rewards
    head_only: bool = False
    freeze_statistics: bool = False
    keep: str = "best"  # by validation macro-F1, or "last"


def train(
    data: Dataset, start: Architecture | Checkpoint, recipe: Recipe, seed: int, weights: Path | None = None
) -> Checkpoint:
    """Train on `train` and choose the epoch on `val`. `weights` replaces an architecture's initial encoder."""
    if recipe.task not in HEADS:
        raise unknown("training task", recipe.task, HEADS)
    source, given = data.source(), read_weights(weights) if weights else None
    key = fingerprint(train, source, data.classes, start, recipe, seed, given, hardware())
    classes = data.classes

    def write(file: Path) -> None:
        with seeded("initial weights", seed):
            model = initial_model(start, recipe, classes, source.train.photos.size, weights)
        _fit(model.placed(), source, recipe, seed, file)

    return Checkpoint(computed(data.cache / "models" / f"{key}.safetensors", write))


def initial_model(
    start: Architecture | Checkpoint,
    recipe: Recipe,
    classes: tuple[str, ...],
    size: tuple[int, int],
    weights: Path | None,
) -> Network:
    head = HEADS[recipe.task]
    if isinstance(start, Architecture):
        model = Network(Spec(start, classes, size, head, recipe.views), download=start.pretrained and not weights)
        if weights:
            load_exactly(model.encoder, remap(read_weights(weights), model.encoder), weights)
    else:
        if (start.spec.classes, start.spec.size) != (classes, size):
            raise StudyError(f"{start.path} was trained on other classes or another photo size. Pass it as `weights`.")
        earlier, model = start.load(), Network(replace(start.spec, head=head, views=recipe.views))
        model.encoder, model.classifier = earlier.encoder, earlier.classifier
    if head == "rotation":
        model.head.get_submodule("0").load_state_dict(model.encoder.layer4.state_dict())
    return model


def make_optimiser(model: Network, recipe: Recipe) -> torch.optim.Optimizer:
    parameters = train_only(model, list((model.head if recipe.head_only else model).parameters()))
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(parameters, recipe.lr, momentum=0.9, weight_decay=recipe.weight_decay, fused=True)
    return torch.optim.AdamW(parameters, recipe.lr, weight_decay=recipe.weight_decay, fused=True)


def _fit(model: Network, source: SourceData, recipe: Recipe, seed: int, path: Path) -> None:
    optimiser = make_optimiser(model, recipe)
    learning = {"model": model, "optimiser": optimiser}
    kept = resumed(path, learning) or {"history": [], "score": -1.0}
    for epoch in progress(range(len(kept["history"]), recipe.epochs), f"Training ({recipe.task}, seed {seed})"):
        with seeded("epoch", seed, recipe.task, epoch):
            losses = train_epoch(model, optimiser, source.train, recipe, epoch)
        logits = infer(model, source.val.photos).logits
        if not (math.isfinite(losses["loss"]) and logits.isfinite().all()):
            raise StudyError(f"The {recipe.task} training loss turned NaN in epoch {epoch + 1}. Lower its `lr`.")
        on_val = scores(source.val.labels, logits.argmax(1).numpy())
        kept["history"].append({"epoch": epoch + 1, **losses, **{f"val_{name}": on_val[name] for name in on_val}})
        if recipe.keep == "last" or on_val["macro_f1"] >= kept["score"]:
            kept |= {"score": on_val["macro_f1"], "epoch": epoch + 1, "weights": copy.deepcopy(model.state_dict())}
        save_progress(path, learning | kept)
    training = {name: kept[name] for name in ("epoch", "history")}
    save_checkpoint(path, model.spec, kept["weights"], dataclasses.asdict(recipe), seed, **training)


def train_epoch(
    model: Network, optimiser: torch.optim.Optimizer, photos: Labelled, recipe: Recipe, epoch: int
) -> dict[str, float]:
    """One pass in random order; returns the mean of each loss."""
    model.train()
    for layer in batch_norms(model) if recipe.freeze_statistics else ():
        layer.eval()
    counts = np.bincount(photos.labels, minlength=len(model.spec.classes))
    log_prior = to_device(torch.tensor(np.log1p(counts) * recipe.balance, dtype=torch.float32))
    # BatchNorm cannot train on one photo.
    batches = [batch for batch in even_batches(len(photos), recipe.batch_size, shuffle=True) if len(batch) > 1]
    if not batches:
        raise StudyError("Training needs batches of two photos or more. Raise `batch_size`, or add photos.")
    totals: dict[str, Tensor] = {}
    for step, positions in enumerate(progress(batches, f"Epoch {epoch + 1} of {recipe.epochs} ({recipe.task})")):
        done = (epoch + (step + 0.5) / len(batches)) / recipe.epochs
        optimiser.param_groups[0]["lr"] = recipe.lr * _schedule(recipe.schedule, done)
        batch = photos[positions]
        losses = training_losses(
            recipe.task, model, batch.photos.load(), batch.targets(), policy(recipe.views), log_prior
        )
        descend(optimiser, losses["loss"])
        totals = {name: totals.get(name, 0) + loss.detach() for name, loss in losses.items()}
    optimiser.zero_grad()
    model.eval()
    return {name: float(total) / len(batches) for name, total in totals.items()}


def _schedule(name: str, done: float) -> float:
    """Cosine decay after a short warm-up, which spares pretrained weights the first noisy steps."""
    return 1.0 if name == "constant" else min(1, done / 0.05) * (1 + math.cos(math.pi * done)) / 2
