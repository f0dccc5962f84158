"""A frozen backbone with a linear classifier fitted on its features: a source model for the price of one pass."""

from functools import partial
from pathlib import Path

import torch
from sklearn.linear_model import LogisticRegression

from ttt_utils.cache import computed
from ttt_utils.data.dataset import Dataset, SourceData
from ttt_utils.device import hardware
from ttt_utils.fingerprint import fingerprint
from ttt_utils.metrics import scores
from ttt_utils.models.checkpoint import Checkpoint, save_checkpoint
from ttt_utils.models.network import ABSENT
from ttt_utils.models.shared_pass import shared_pass

PENALTIES = (1000.0, 100.0, 10.0, 1.0)


def probed(data: Dataset, backbone: Checkpoint) -> Checkpoint:
    """Logistic regression for equally likely classes, with the penalty that does best on `val`."""
    source = data.source()
    path = data.cache / "models" / f"{fingerprint(probed, source, backbone, hardware())}.safetensors"
    return Checkpoint(computed(path, partial(_fit, source, backbone, data.cache)))


def _fit(source: SourceData, backbone: Checkpoint, cache: Path, file: Path) -> None:
    train, val = (
        shared_pass(backbone, part.photos, cache).of(part.photos).features for part in (source.train, source.val)
    )
    centre, spread = train.mean(0), train.std(0) + 1e-6
    fits = [
        LogisticRegression(C=1 / penalty, class_weight="balanced", max_iter=1000).fit(
            (train - centre) / spread, source.train.labels
        )
        for penalty in PENALTIES
    ]
    on_val = [scores(source.val.labels, fit.predict((val - centre) / spread)) for fit in fits]
    best = max(range(len(fits)), key=lambda place: on_val[place]["macro_f1"])
    weight, bias = (torch.tensor(part).float() for part in (fits[best].coef_, fits[best].intercept_))
    if len(weight) == 1:  # for two classes, scikit-learn keeps only their difference
        weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
    weights = {name: tensor.cpu() for name, tensor in backbone.load().state_dict().items()}
    weights["classifier.weight"][fits[best].classes_] = weight / spread
    weights["classifier.bias"].fill_(ABSENT)[fits[best].classes_] = bias - weight / spread @ centre
    history = [{"epoch": 0, **{f"val_{name}": value for name, value in on_val[best].items()}}]
    recipe = {"task": "probe", "penalty": PENALTIES[best]}
    save_checkpoint(file, backbone.spec, weights, recipe, backbone.seed, history=history)
