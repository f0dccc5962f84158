"""The peer's algorithms, written plainly: torchvision's model, float32, and Pillow's transforms in a DataLoader.

Like ours, they report the last step, and so skip the test pass that the authors' scripts make after every epoch.
"""

import math
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
import torchvision
from PIL import Image, ImageFilter
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision import transforms as T
from work import ON_GPU

DEVICE = "cuda" if ON_GPU else "cpu"
FINISH = [T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]


class Model(nn.Module):
    def __init__(self, name: str, classes: int) -> None:
        super().__init__()
        self.encoder = torchvision.models.get_model(name)
        width, self.encoder.fc = self.encoder.fc.in_features, nn.Identity()
        self.classifier = nn.Linear(width, classes)
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 128))

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.encoder(images.to(DEVICE)))


def policy(name: str, size: tuple[int, int]) -> list:
    if name in ("none", "shift"):
        shift = [T.RandomCrop(size, (size[1] // 16, size[0] // 16), padding_mode="reflect"), T.RandomHorizontalFlip()]
        return [T.Resize(size), *(shift if name == "shift" else [])]
    steps = [T.RandomResizedCrop(size, (0.6 if name == "gentle" else 0.2, 1), (1, 16 / 9)), T.RandomHorizontalFlip()]
    colour = [T.RandomApply([T.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8), T.RandomGrayscale(0.2)]
    return steps + colour * (name != "crop") + [T.RandomApply([T.Lambda(_blurred)], 0.5)] * (name == "simclr-blur")


def _blurred(photo: Image.Image) -> Image.Image:
    return photo.filter(ImageFilter.GaussianBlur(0.1 + 1.9 * torch.rand(()).item()))


class Files(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path], labels: list[int], steps: list, views: int) -> None:
        self.paths, self.labels, self.transform, self.views = paths, labels, T.Compose(steps + FINISH), views

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[list[Tensor], int, int]:
        photo = Image.open(self.paths[index]).convert("RGB")
        return [self.transform(photo) for _ in range(self.views)], self.labels[index], index


@dataclass
class Photos:
    folder: Path
    rows: pd.DataFrame
    size: tuple[int, int]
    workers: int

    def loader(self, batch: int, views: str = "none", count: int = 1, shuffle: bool = False) -> DataLoader:
        paths = [self.folder / "train" / name for name in self.rows["filename"]]
        files = Files(paths, self.rows["y"].tolist(), policy(views, self.size), count)
        order = torch.randperm(len(files)) if shuffle else torch.arange(len(files))
        batches = [part.tolist() for part in order.tensor_split(math.ceil(len(files) / batch))]  # the same as ours
        workers = self.workers if ON_GPU or len(batches) > 8 else 0  # forking them for less slows it by up to half
        start = "fork" if workers and sys.platform == "linux" else None  # or each worker imports torch again
        return DataLoader(
            files, batch_sampler=batches, num_workers=workers, pin_memory=ON_GPU, multiprocessing_context=start
        )


def step(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()


def contrastive(projections: Tensor) -> Tensor:
    unit, places = F.normalize(projections), torch.arange(len(projections), device=DEVICE)
    similarity = (unit @ unit.T / 0.5).masked_fill(places[:, None] == places, -math.inf)
    return 0.5 / 0.07 * F.cross_entropy(similarity, places.roll(len(places) // 2))


def train_epoch(model: Model, optimiser, loader: DataLoader, schedule=None) -> float:
    model.train()
    total = 0.0
    for views, labels, _ in loader:
        features = model.encoder(torch.cat(views).to(DEVICE))
        loss = F.cross_entropy(model.classifier(features), labels.to(DEVICE).repeat(len(views)))
        if len(views) == 2:
            loss = 1.8 * loss + 0.1 * contrastive(model.head(features))
        step(optimiser, loss)
        if schedule:
            schedule.step()
        total += loss.item()
    return total / len(loader)


@torch.no_grad()
def features_of(model: Model, loader: DataLoader) -> Tensor:
    model.eval()
    return torch.cat([model.encoder(views[0].to(DEVICE)) for views, *_ in loader])


@torch.no_grad()
def source(model: Model, photos: Photos, batch_size: int = 32) -> Tensor:
    return model.classifier(features_of(model, photos.loader(batch_size)))


@torch.no_grad()
def bn(model: Model, photos: Photos, weight: float, batch_size: int = 64) -> Tensor:
    def mixed(layer: nn.BatchNorm2d, maps: Tensor) -> Tensor:
        mean, variance = (
            layer.running_mean.lerp(maps.mean((0, 2, 3)), weight),
            layer.running_var.lerp(maps.var((0, 2, 3)), weight),
        )
        return F.batch_norm(maps, mean, variance, layer.weight, layer.bias)

    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.forward = mixed.__get__(layer)
    return source(model, photos, batch_size)


def tent(model: Model, photos: Photos, lr: float, batch_size: int = 64) -> Tensor:
    model.train().requires_grad_(False)
    norms = [layer.requires_grad_() for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    optimiser, answers = torch.optim.Adam([part for layer in norms for part in layer.parameters()], lr), []
    for views, *_ in photos.loader(batch_size):
        step(optimiser, entropy(logits := model(views[0])))
        answers.append(logits.detach())
    return torch.cat(answers)


def shot(model: Model, photos: Photos, lr: float, epochs: int, batch_size: int) -> Tensor:
    model.classifier.requires_grad_(False)
    optimiser = torch.optim.SGD(model.encoder.parameters(), lr, 0.9, weight_decay=1e-3, nesterov=True)
    for epoch in range(epochs):
        features = features_of(model, photos.loader(batch_size))
        points, shares = F.normalize(F.pad(features, (0, 1), value=1)), model.classifier(features).softmax(1)
        absent = shares.argmax(1).bincount(minlength=shares.shape[1]) == 0
        for _ in range(2):
            pseudo = (points @ F.normalize(shares.T @ points).T).masked_fill(absent, -math.inf).argmax(1)
            shares = F.one_hot(pseudo, len(absent)).float()
        model.train()
        for number, (views, _, places) in enumerate(loader := photos.loader(batch_size, "shift", shuffle=True)):
            optimiser.param_groups[0]["lr"] = lr * (1 + 10 * (epoch + number / len(loader)) / epochs) ** -0.75
            mean = (logits := model(views[0])).softmax(1).mean(0)
            loss = entropy(logits) + (mean * (mean + 1e-5).log()).sum() + 0.3 * F.cross_entropy(logits, pseudo[places])
            step(optimiser, loss)
    return source(model, photos, batch_size)


def _distances(rows: Tensor, mean: Tensor, covariance: Tensor) -> Tensor:
    return torch.stack([(rows.mean(0) - mean).square().mean(), (rows.T.cov() - covariance).square().mean() / 4])


@torch.no_grad()
def summarise(model: Model, photos: Photos, queue: int) -> list[tuple[Tensor, ...]]:
    features, size = features_of(model, photos.loader(32, "crop", shuffle=True)), min(queue, len(photos.rows) // 3)
    summaries = []
    for rows in (features, model.head(features)):
        first, *others = rows.split(size)[: len(rows) // size]
        noise = torch.stack([_distances(chunk, first.mean(0), first.T.cov()) for chunk in others]).mean(0)
        summaries.append((torch.cat(others).mean(0), torch.cat(others).T.cov(), noise))
    return summaries


def tttpp(
    model: Model,
    photos: Photos,
    summaries,
    views: str,
    lr: float,
    epochs: int,
    batch_size: int,
    queue: int,
    refresh_epochs: int = 2,
) -> Tensor:
    model.train().head.requires_grad_(False)
    optimiser, queues = torch.optim.SGD(model.encoder.parameters(), lr, 0.9), [None, None]
    for epoch in range(epochs):
        plain = iter(photos.loader(batch_size, shuffle=True)) if epoch > refresh_epochs else None
        for pair, *_ in photos.loader(batch_size, views, 2, shuffle=True):
            optimiser.zero_grad()
            with torch.set_grad_enabled(epoch >= refresh_epochs):
                loss = contrastive(model.head(model.encoder(torch.cat(pair).to(DEVICE))))
            if epoch >= refresh_epochs:
                loss.backward()
            if plain:
                features, loss = model.encoder(next(plain)[0][0].to(DEVICE)), 0
                for space, (rows, scale) in enumerate([(features, 0.05), (model.head(features), 0.2)]):
                    stacked = rows if queues[space] is None else torch.cat([rows, queues[space]])
                    full = len(stacked) - len(rows) == queue - batch_size
                    queues[space] = stacked[: queue - batch_size].detach()
                    of_mean, of_covariance = (
                        _distances(stacked if full else rows, *summaries[space][:2]) / summaries[space][2]
                    )
                    loss = loss + scale * (of_covariance + of_mean / 2)
                loss.backward()
            optimiser.step()
    return source(model, photos, batch_size)
