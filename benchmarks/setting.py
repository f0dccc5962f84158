"""What the benchmark runs on, and this machine's limits."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml
from PIL import Image
from safetensors.torch import save_file
from torch.nn import functional as F
from torch.optim.swa_utils import update_bn
from work import BATCH, COMPARISON, ON_GPU, SIZE, timed

from ttt_utils.data.dataset import Dataset, decoded
from ttt_utils.data.loading import load_dataset
from ttt_utils.data.pixels import in_threads
from ttt_utils.data.simulator import Simulation, simulate
from ttt_utils.device import device, precision, seeded
from ttt_utils.models.checkpoint import Checkpoint, save_checkpoint
from ttt_utils.models.model import Architecture, build_encoder, build_model
from ttt_utils.models.training import pretrained, probed


def enlarge(file: Path) -> None:
    """To 448 pixels high, with grain that makes it about as large as one of iWildCam's files, 60 kB."""
    grain = np.random.default_rng(list(file.name.encode())).normal(0, 7, (448, 597, 1))
    grainy = np.asarray(Image.open(file).resize((597, 448))) + grain
    Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(file, quality=84)


def _as_both_sides_read(data: Dataset, home: Path) -> Dataset:
    """We decode at reduced scale and the peer in full. A classifier that knew only our grain would favour us."""
    theirs = data.catalog.assign(path=data.catalog["path"] + ".bmp")
    for path in data.catalog["path"]:
        Image.open(home / "data" / path).resize(SIZE, Image.Resampling.BILINEAR).save(home / "data" / f"{path}.bmp")
    both = pd.concat([data.catalog, theirs.query("split == 'train'")], ignore_index=True)
    return decoded(home / "data", both, data.classes, data.about, SIZE, data.cache)


def lay_out(home: Path) -> float:
    """Simulated photos, and ImageNet's networks for both sides. Returns the photos a second of building our cache."""
    shutil.copytree(simulate(home, Simulation(12, 2, 4, 160 if ON_GPU else 40, appearance_shift=0.3)), home / "data")
    in_threads(enlarge, (home / "data" / "train").iterdir())
    seconds, data = timed(lambda: load_dataset(home / "data", SIZE, home / "cache"))
    backbone = pretrained(data, Architecture("resnet50.tv_in1k", pretrained=True), 0).load()
    # ImageNet's statistics are so far from a cartoon's that every method which replaces them would fail.
    sample = data.photos(data.split("train").sample(96, random_state=0))
    update_bn([sample.load()], backbone)
    save_checkpoint(home, backbone, {"task": "pretrained"}, 0).replace(home / "backbone.safetensors")
    probe = probed(_as_both_sides_read(data, home), Checkpoint(home / "backbone.safetensors")).load()
    with seeded("head"):
        model = build_model(replace(probe.spec, head="projection", views="simclr-blur"))
    model.encoder, model.classifier = probe.encoder, probe.classifier
    save_checkpoint(home, model, {"task": "simclr"}, 0).replace(home / "resnet50.safetensors")
    small = build_encoder(Architecture("resnet18.tv_in1k"), SIZE, download=True)
    save_file(small.state_dict(), home / "resnet18.safetensors")
    (home / "comparison.yaml").write_text(yaml.dump(COMPARISON | {"weights": str(home / "resnet18.safetensors")}))
    return len(data.catalog) / seconds


def peak_gflops() -> float:
    """The better of a large product and a large convolution: on some CPUs their libraries differ."""
    side, options = 8192 if ON_GPU else 2048, {"device": device(), "dtype": precision()}
    matrix = torch.randn(side, side, **options)
    maps, filters = (
        torch.randn(*shape, **options).to(memory_format=torch.channels_last)
        for shape in ((BATCH, 256, 30, 30), (256, 256, 3, 3))
    )
    kinds = [
        (lambda: matrix @ matrix, 2 * side**3),
        (lambda: F.conv2d(maps, filters), 2 * BATCH * 28**2 * filters.numel()),
    ]
    return max(flops / timed(work)[0] for work, flops in kinds for _ in range(8)) / 1e9


def peak_feeding() -> float:
    """Photos a second, if making two views cost no more than copying them."""
    views = torch.rand(2 * BATCH, 3, *SIZE, device=device())
    return max(BATCH / timed(views.clone)[0] for _ in range(8))
