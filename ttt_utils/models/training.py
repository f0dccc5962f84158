"""Making a source model: trained, as it was published, or with a linear probe. Each is cached."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ttt_utils.cache import cached, resumed, save_progress
from ttt_utils.data.dataset import Dataset, SourceData
from ttt_utils.data.photos import Labelled, even_batches
from ttt_utils.data.views import POLICIES, Policy
from ttt_utils.device import keeping_memory, seeded, to_device
from ttt_utils.errors import STRICT, Amount, Count, StudyError, validated
from ttt_utils.fingerprint import Keyed
from ttt_utils.metrics import scores
from ttt_utils.models.checkpoint import Checkpoint, load_exactly, read_weights, remap, save_checkpoint
from ttt_utils.models.inference import SharedPass, infer
from ttt_utils.models.model import ABSENT, Architecture, Model, Spec, build_model, is_zero_shot
from ttt_utils.models.norm import batch_norms, train_only
from ttt_utils.models.objectives import HEADS, descend, training_losses
from ttt_utils.progress import progress

PENALTIES = (1000.0, 100.0, 10.0, 1.0)
DIGESTS_KEPT = 20  # of each training camera, by which `predict` knows it again


@dataclass(frozen=True)
class Recipe:
    __pydantic_config__ = STRICT

    task: Literal["supervised", "simclr", "supcon", "rotation"] = "supervised"
    epochs: Count = 10
    batch_size: Count = 32
    optimiser: Literal["adamw", "sgd"] = "adamw"  # SGD has momentum 0.9
    lr: Amount = 3e-4
    weight_decay: Amount = 1e-4
    schedule: Literal["cosine", "constant"] = "cosine"
    views: Policy = "flip"
    balance: bool = False  # train for equally likely classes, which is what macro-F1 rewards
    head_only: bool = False
    freeze_statistics: bool = False
    keep: Literal["best", "last"] = "best"  # by validation macro-F1


@keeping_memory()
def train(
    data: Dataset,
    start: str | Architecture | Checkpoint,
    recipe: Recipe | None = None,
    seed: int = 0,
    weights: Path | None = None,
) -> Checkpoint:
    """Train on `train` and choose the epoch on `val`; a stopped call resumes from its last finished epoch.

    `start` is an earlier stage or a timm name, pretrained if it has a tag. `weights` replaces a new encoder's.
    """
    if isinstance(start, torch.nn.Module):
        raise StudyError("train starts from a timm name or a checkpoint. To evaluate a module as it is, use ttt.wrap.")
    start = Architecture(start, pretrained="." in start) if isinstance(start, str) else start
    recipe = validated(Recipe, vars(recipe or Recipe()), "recipe")
    return Checkpoint(_train(data.cache, _to_train_on(data), data.classes, start, recipe, seed, _keyed(weights)))


def _to_train_on(data: Dataset) -> SourceData:
    source = data.source()
    if not len(source.train):
        raise StudyError(
            f"{data.about.name} has no photos in the 'train' split. Give it training cameras or domains, or use a "
            "zero-shot model, which needs none."
        )
    return source


def _cameras(source: SourceData) -> dict[str, list[int]]:
    photos = source.train.photos
    return {
        camera: np.sort(photos.pixels.digests[photos.ids[rows]])[:DIGESTS_KEPT].tolist()
        for camera, rows in photos.by_camera()
    }


def _keyed(weights: Path | None) -> Keyed:
    return Keyed(Path(weights), read_weights(Path(weights))) if weights else Keyed(None, None)


def initial_model(
    start: Architecture | Checkpoint,
    recipe: Recipe,
    classes: tuple[str, ...],
    size: tuple[int, int],
    weights: Path | None,
) -> Model:
    head = HEADS[recipe.task]
    if is_zero_shot((start if isinstance(start, Architecture) else start.spec.architecture).backbone):
        raise StudyError("A zero-shot model is not trained. Use it as it is, or choose a timm backbone.")
    if isinstance(start, Architecture):
        model = build_model(Spec(start, classes, size, head, recipe.views), download=start.pretrained and not weights)
        if weights:
            load_exactly(model.encoder, remap(read_weights(weights), model.encoder), weights)
    else:
        if (start.spec.classes, start.spec.size) != (classes, size):
            raise StudyError(f"{start.path} was trained on other classes or another photo size. Pass it as `weights`.")
        earlier = start.load()
        model = build_model(replace(start.spec, head=head, views=recipe.views))
        model.encoder = earlier.encoder
        model.classifier = earlier.classifier
    if head == "rotation":
        model.head.get_submodule("0").load_state_dict(model.encoder.layer4.state_dict())
    return model


def make_optimiser(model: Model, recipe: Recipe) -> torch.optim.Optimizer:
    parameters = train_only(model, list((model.head if recipe.head_only else model).parameters()))
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(parameters, recipe.lr, momentum=0.9, weight_decay=recipe.weight_decay, fused=True)
    return torch.optim.AdamW(parameters, recipe.lr, weight_decay=recipe.weight_decay, fused=True)


@cached("models", heavy=True)
def _train(
    source: SourceData,
    classes: tuple[str, ...],
    start: Architecture | Checkpoint,
    recipe: Recipe,
    seed: int,
    weights: Keyed,
    *,
    scratch: Path,
) -> Path:
    with seeded("initial weights", seed):
        model = initial_model(start, recipe, classes, source.train.photos.size, weights.value).placed()
    optimiser = make_optimiser(model, recipe)
    learning = {"model": model, "optimiser": optimiser}
    kept = resumed(scratch, learning) or {"history": []}
    for epoch in progress(range(len(kept["history"]), recipe.epochs), f"Training ({recipe.task}, seed {seed})"):
        with seeded("epoch", seed, recipe.task, epoch):
            losses = train_epoch(model, optimiser, source.train, recipe, epoch)
        logits = infer(model, source.val.photos).logits
        if not (math.isfinite(losses["loss"]) and logits.isfinite().all()):
            raise StudyError(f"The {recipe.task} training loss turned NaN in epoch {epoch + 1}. Lower its `lr`.")
        row = {"epoch": epoch + 1, **losses, **_on_val(source, logits.argmax(1).numpy())}
        kept["history"].append(row)
        if recipe.keep == "last" or row["val_macro_f1"] == max(past["val_macro_f1"] for past in kept["history"]):
            kept |= {"epoch": epoch + 1, "weights": copy.deepcopy(model.state_dict())}
        save_progress(scratch, learning | kept)
    model.load_state_dict(kept["weights"])
    return save_checkpoint(
        scratch, model, vars(recipe), seed, epoch=kept["epoch"], history=kept["history"], trained_on=_cameras(source)
    )


def _on_val(source: SourceData, predictions: np.ndarray) -> dict[str, float]:
    return {f"val_{name}": score for name, score in scores(source.val.labels, predictions).items()}


def train_epoch(
    model: Model, optimiser: torch.optim.Optimizer, photos: Labelled, recipe: Recipe, epoch: int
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
            recipe.task, model, batch.photos.load(), batch.targets(), POLICIES[recipe.views], log_prior
        )
        descend(optimiser, losses["loss"])
        totals = {name: totals.get(name, 0) + loss.detach() for name, loss in losses.items()}
    optimiser.zero_grad()
    model.eval()
    return {name: float(total) / len(batches) for name, total in totals.items()}


def _schedule(name: str, done: float) -> float:
    """Cosine decay after a short warm-up, which spares pretrained weights the first noisy steps."""
    return 1.0 if name == "constant" else min(1, done / 0.05) * (1 + math.cos(math.pi * done)) / 2


def pretrained(data: Dataset, architecture: Architecture, seed: int, weights: Path | None = None) -> Checkpoint:
    """A backbone as it was published. Its classifier is blank: methods fit their own."""
    return Checkpoint(_blank(data.cache, architecture, data.classes, data.pixels.size, seed, _keyed(weights)))


@cached("models")
def _blank(
    architecture: Architecture,
    classes: tuple[str, ...],
    size: tuple[int, int],
    seed: int,
    weights: Keyed,
    *,
    scratch: Path,
) -> Path:
    with seeded("initial weights", seed):
        model = initial_model(architecture, Recipe(views="none"), classes, size, weights.value)
    for parameter in model.classifier.parameters():
        torch.nn.init.zeros_(parameter)
    return save_checkpoint(scratch, model, {"task": "pretrained"}, seed)


def probed(data: Dataset, backbone: Checkpoint, penalties: Sequence[float] = PENALTIES) -> Checkpoint:
    """Logistic regression on frozen features, for equally likely classes, with the penalty that does best on `val`."""
    return Checkpoint(_probe(data.cache, _to_train_on(data), backbone, penalties))


@cached("models", heavy=True)
def _probe(source: SourceData, backbone: Checkpoint, penalties: Sequence[float], *, scratch: Path) -> Path:
    from sklearn.linear_model import LogisticRegression  # which takes a second to import

    train, val = (SharedPass(backbone, part.photos).of(part.photos).features for part in (source.train, source.val))
    centre = train.mean(0)
    spread = train.std(0) + 1e-6

    def fitted(penalty: float) -> tuple[float, LogisticRegression, dict[str, float]]:
        fit = LogisticRegression(alpha=penalty, class_weight="balanced", max_iter=1000)
        fit.fit((train - centre) / spread, source.train.labels)
        return penalty, fit, _on_val(source, fit.predict((val - centre) / spread))

    penalty, fit, on_val = max(map(fitted, penalties), key=lambda candidate: candidate[2]["val_macro_f1"])
    weight = torch.tensor(fit.coef_).float()
    bias = torch.tensor(fit.intercept_).float()
    if len(weight) == 1:  # for two classes, scikit-learn keeps only their difference
        weight = torch.cat([-weight, weight]) / 2
        bias = torch.cat([-bias, bias]) / 2
    model = backbone.load().cpu().requires_grad_(False)
    model.classifier.weight[fit.classes_] = weight / spread
    model.classifier.bias.fill_(ABSENT)[fit.classes_] = bias - weight / spread @ centre
    recipe = {"task": "probe", "penalty": penalty}
    return save_checkpoint(
        scratch, model, recipe, backbone.seed, history=[{"epoch": 0, **on_val}], trained_on=_cameras(source)
    )
