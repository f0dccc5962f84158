"""The peer's side of one task: python stock.py TASK HOME WORKERS."""

import copy
import math
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import stock_methods as stock
import torch
from safetensors.torch import load_file
from sklearn.metrics import f1_score
from work import BATCH, COMPARISON, LR, SHOT, SIZE, TTTPP, report, rows_of

RATES = [{"lr": lr} for lr in (1e-5, 1e-4, 1e-3, 1e-2)]
GRIDS = {"source": [{}], "bn": [{"weight": weight} for weight in (0.1, 0.25, 0.5, 1.0)]}


def one_task(task: str, home: Path, workers: int) -> None:
    training, rows = rows_of(task, home)
    photos, first = (stock.Photos(home / "data", some, SIZE, workers) for some in (rows, rows[:BATCH]))
    if task == "feeding":

        def feed(some: stock.Photos) -> float:
            spreads = [views[0][0].std() for views, *_ in some.loader(BATCH, "simclr-blur", 2, shuffle=True)]
            return 0.226 * torch.stack(spreads).mean()  # back to pixels in [0, 1]

        return report(partial(feed, first), partial(feed, photos))
    weights = load_file(home / "resnet50.safetensors")
    model = stock.Model("resnet50", len(weights["classifier.bias"])).to(stock.DEVICE)
    model.load_state_dict({name: weights[name] for name in model.state_dict()})
    summaries = []

    def train(model: stock.Model, some: stock.Photos) -> float:
        optimiser = torch.optim.SGD(model.parameters(), LR, 0.9, weight_decay=1e-4)
        return stock.train_epoch(model, optimiser, some.loader(BATCH, shuffle=True))

    def warm_up() -> None:
        (stock.source if task == "inference" else train)(copy.deepcopy(model), first)
        if task == "tttpp":
            summaries.extend(
                stock.summarise(model, stock.Photos(home / "data", training, SIZE, workers), TTTPP["queue"])
            )

    def accuracy(method, **settings) -> float:
        return (method(model, photos, **settings).argmax(1).cpu().numpy() == rows["y"]).mean()

    work = {
        "inference": partial(accuracy, stock.source, batch_size=BATCH),
        "training": partial(train, model, photos),
        "tent": partial(accuracy, stock.tent, lr=LR, batch_size=BATCH),
        "shot": partial(accuracy, stock.shot, **SHOT),
        "tttpp": partial(accuracy, stock.tttpp, summaries=summaries, views="simclr-blur", **TTTPP),
    }
    report(warm_up, work[task])


def comparison(home: Path, workers: int, trial: bool) -> float:
    """Train, tune on `val` and test, one camera at a time; the methods' mean accuracy. A `trial` is one epoch."""
    table = pd.read_csv(home / "data" / "metadata.csv").sample(frac=1, random_state=0)
    photos = partial(stock.Photos, home / "data", size=(COMPARISON["height"], COMPARISON["width"]), workers=workers)
    train, val, test = (table[table["split"] == split] for split in ("train", "val", "test"))
    model = stock.Model("resnet18", table["y"].nunique()).to(stock.DEVICE)
    model.encoder.load_state_dict(load_file(home / "resnet18.safetensors"))

    def macro_f1(answers: pd.Series) -> float:
        return f1_score(val["y"], answers[val.index], labels=val["y"].unique(), average="macro")

    def answers(method, rows: pd.DataFrame) -> pd.Series:
        cameras = [camera for _, camera in rows.groupby("location_remapped")]
        logits = [method(copy.deepcopy(model), photos(camera)) for camera in cameras]
        return pd.Series(torch.cat(logits).argmax(1).cpu().numpy(), pd.concat(cameras).index)

    for stage, views, epochs in (("training", 1, COMPARISON["epochs"]), ("joint", 2, COMPARISON["epochs"] // 2)):
        optimiser, best = torch.optim.AdamW(model.parameters(), COMPARISON[stage]["lr"], weight_decay=1e-4), -1
        steps = epochs * math.ceil(len(train) / 32)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, partial(_warm_cosine, steps))
        for _ in range(epochs):
            stock.train_epoch(
                model, optimiser, photos(train).loader(32, COMPARISON[stage]["views"], views, True), schedule
            )
            if (score := macro_f1(answers(stock.source, val))) >= best:
                best, kept = score, copy.deepcopy(model.state_dict())
            if trial:
                return score
        model.load_state_dict(kept)
    fixed = copy.deepcopy(COMPARISON["tuning"])
    fixed["tttpp"] |= {"summaries": stock.summarise(model, photos(train), fixed["tttpp"]["queue"]), "views": "simclr"}
    accuracies = []
    for name in COMPARISON["methods"]:
        candidates = [partial(getattr(stock, name), **fixed.get(name, {}), **tried) for tried in GRIDS.get(name, RATES)]
        best = max(candidates, key=lambda method: macro_f1(answers(method, val)))
        accuracies.append((answers(best, test)[test.index] == test["y"]).mean())
    return sum(accuracies) / len(accuracies)


def _warm_cosine(steps: int, step: int) -> float:
    done = (step + 0.5) / steps
    return min(1, done / 0.05) * (1 + math.cos(math.pi * done)) / 2


if __name__ == "__main__":
    task, home, workers = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    if task in ("comparison", "epoch"):
        report(int, partial(comparison, home, workers, trial=task == "epoch"))
    else:
        one_task(task, home, workers)
