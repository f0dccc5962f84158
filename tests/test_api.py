"""The top-level names, on a researcher's own modules, loaders and folders."""

import copy
import re
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torchvision
from PIL import Image
from torch import nn
from torch.nn.utils import prune
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, Subset, TensorDataset

import ttt_utils as ttt
from ttt_utils.data.cct_night import install_cct_night
from ttt_utils.device import precision
from ttt_utils.methods import METHODS
from ttt_utils.study.session import Study
from ttt_utils.study.settings import load_settings

QUICK = {"epochs": 4, "batch_size": 8, "queue": 16, "views": 2, "lr": 1e-4}
NEEDS = {"ttt": "rotation branch", "ttt-online": "rotation branch", "camera-aware": "feature maps"}
CLOSE = {"atol": 0.03 if precision() == torch.bfloat16 else 1e-4, "rtol": 0}


class Small(nn.Module):
    """As people write them: the head is declared first, and `view` fails on channels-last maps."""

    def __init__(self, classes=4):
        super().__init__()
        self.out = nn.Linear(16, classes, bias=False)
        self.maps = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(2))
        self.hidden = nn.Sequential(nn.Linear(32, 16), nn.Dropout(), nn.ReLU())

    def forward(self, images):
        return self.out(self.hidden(self.maps(images).view(len(images), -1)))


class Tied(Small):
    def __init__(self):
        super().__init__()
        self.forward = lambda images: Small.forward(self, images)


@pytest.fixture
def module():
    torch.manual_seed(0)
    return Small()


@pytest.fixture
def labelled():
    generator = torch.Generator().manual_seed(1)
    colours = torch.rand(30, 3, 1, 1, generator=generator)
    return TensorDataset(
        ((colours + torch.rand(30, 3, 32, 32, generator=generator)) / 2 - 0.5) / 0.25, torch.arange(30) % 4
    )


def quick(name):
    numbers = {field.name for field in fields(METHODS[name]) if isinstance(field.default, int | float)}
    return METHODS[name](**{setting: QUICK[setting] for setting in numbers & QUICK.keys()})


@pytest.mark.parametrize("name", METHODS)
def test_every_method_adapts_a_users_module_or_says_what_it_needs(name, module, labelled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loader, before, random_state = DataLoader(labelled, 7), copy.deepcopy(module.state_dict()), torch.get_rng_state()
    everything = {"source": loader, "validation": loader, "mean": 0.5, "std": 0.25}
    if name in NEEDS:
        with pytest.raises(ttt.StudyError, match=NEEDS[name]):
            ttt.adapt(module, loader, quick(name), **everything)
        return
    with torch.no_grad():
        probabilities = ttt.adapt(module, loader, quick(name), **everything)
    torch.testing.assert_close(probabilities.sum(1), torch.ones(30))
    assert probabilities.equal(ttt.adapt(module, labelled.tensors[0], quick(name), **everything))
    try:
        assert ttt.adapt(module, loader, quick(name)).shape == (30, 4)
    except ttt.StudyError as error:
        assert re.search("`source=`|`validation=`|`mean` and `std`", str(error)) and "\n" not in str(error)
    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)
    assert module.training and all(part.requires_grad and part.grad is None for part in module.parameters())
    assert torch.get_rng_state().equal(random_state) and not list(tmp_path.iterdir())


class Streamed(IterableDataset):
    def __init__(self, images):
        self.images = images

    def __iter__(self):
        return iter(self.images)


@pytest.mark.parametrize(
    "given",
    [
        lambda data: data.tensors[0],
        lambda data: data.tensors[0].double(),
        lambda data: DataLoader(data, 7),
        lambda data: DataLoader(data, 7, shuffle=True, drop_last=True),
        lambda data: DataLoader([{"label": label, "image": image, "name": "a"} for image, label in data], 4),
        lambda data: DataLoader(Streamed(data.tensors[0]), 4),
        lambda data: DataLoader(Subset(data, range(29, -1, -1)), 4, sampler=range(29, -1, -1)),
        lambda data: iter(DataLoader(data, 9)),
        lambda data: data,
        lambda data: DataLoader(data, 7, num_workers=1, sampler=DistributedSampler(data, 1, 0)),
    ],
)
def test_rows_come_in_the_order_given(given, module, labelled):
    module.out.weight.data *= 30
    expected = module.eval()(labelled.tensors[0]).softmax(1).detach()
    torch.testing.assert_close(ttt.adapt(module, given(labelled), ttt.Source()), expected, **CLOSE)


def test_tent_equals_a_plain_loop(module, labelled):
    ours = ttt.adapt(module, labelled.tensors[0], ttt.Tent(10, lr=0.3), protocol=ttt.AS_GIVEN)
    norm, answers = module.eval().maps[1].train(), []
    optimiser = torch.optim.Adam(norm.parameters(), 0.3)
    for images, _ in DataLoader(labelled, 10):
        answers.append(module(images).softmax(1))
        optimiser.zero_grad()
        torch.special.entr(answers[-1]).sum(1).mean().backward()
        optimiser.step()
    torch.testing.assert_close(ours, torch.cat(answers).detach(), **CLOSE)
    assert (ours - ttt.adapt(module, labelled.tensors[0], ttt.Source())).abs().max() > 0.01


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: torchvision.models.resnet18(num_classes=5), (3, 32, 32)),
        (lambda: nn.DataParallel(torchvision.models.mobilenet_v3_small(num_classes=5)), (3, 32, 32)),
        (lambda: timm.create_model("test_vit", num_classes=5, img_size=32), (3, 32, 32)),
        (lambda: nn.Sequential(nn.Conv2d(1, 2, 3), nn.GroupNorm(1, 2), nn.Flatten(), nn.Linear(72, 5)), (1, 8, 8)),
        (
            lambda: nn.Sequential(
                nn.LayerNorm(6), prune.l1_unstructured(nn.Linear(6, 8), "weight", 3), nn.Linear(8, 5)
            ),
            (6,),
        ),
        (lambda: nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Linear(8, 5)), (6,)),
    ],
)
def test_other_kinds_of_classifier(build, shape):
    torch.manual_seed(0)
    module, inputs = build().eval(), torch.randn(12, *shape)
    torch.testing.assert_close(ttt.adapt(module, inputs, ttt.Source()), module(inputs).softmax(1).detach(), **CLOSE)
    for method in (ttt.Tent(), ttt.T3a()):
        assert ttt.adapt(module, inputs, method).shape == (12, 5)


def test_tttpp_and_camera_aware_need_no_more_than_a_source_loader(labelled):
    module, loader = timm.create_model("resnet10t", num_classes=4), DataLoader(labelled, 8, shuffle=True)
    for method in (quick("tttpp"), ttt.CameraAware()):
        assert ttt.adapt(module, labelled.tensors[0], method, source=loader).shape == (30, 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": nn.Sequential(Small(), nn.Softmax(1))}, "such as a softmax"),
        ({"images": torch.zeros(4, 3, 8, 8, dtype=torch.uint8)}, "float inputs"),
        ({"images": torch.zeros(0, 3, 8, 8)}, "no images"),
        ({"images": torch.zeros(4, 8, 8, 3)}, "fails on inputs of shape"),
        ({"method": ttt.Tent}, "Give an instance"),
        ({"method": ttt.Tent(lr=-1.0)}, "'tent.lr' cannot be -1.0"),
        ({"method": ttt.Shot(lr=1e30)}, "diverged"),
        ({"mean": 0.5}, "both"),
        ({"mean": 0.5, "std": (0.2, 0.2)}, "3 channels"),
        ({"model": Small(1)}, "two classes or more"),
        ({"model": Tied()}, "cannot be copied"),
        ({"model": ttt.wrap(Small(), mean=0.5, std=0.25)}, r"pixels in \[0, 1\]"),
    ],
)
def test_a_mistake_names_its_cause(change, message, module, labelled):
    with pytest.raises(ttt.StudyError, match=message):
        ttt.adapt(**{"model": module, "images": labelled.tensors[0], "method": ttt.Tent()} | change)


def test_labels_are_not_mistaken_for_other_columns_and_unused_layers_do_no_harm(module, labelled):
    module.spare = nn.BatchNorm2d(2)
    images, labels = labelled.tensors
    others = torch.zeros_like(labels)
    for method in (ttt.LabelShift(), ttt.Eata(), ttt.Sar()):
        first, *rest = (
            ttt.adapt(module, images, method, source=batches, validation=batches)
            for batches in (
                [(images, labels)],
                [(others, images, labels)],
                [{"domain": others, "x": images, "y": labels}],
            )
        )
        assert all(first.equal(other) for other in rest)


def test_importing_and_adapting_change_no_setting_of_the_process():
    code = """
import psutil, sys, torch, ttt_utils as ttt
torch.set_num_threads(2)
ttt.adapt(torch.nn.Sequential(torch.nn.LayerNorm(3), torch.nn.Linear(3, 2)), torch.randn(9, 3), ttt.Tent())
assert not torch.backends.cudnn.deterministic and not {"IPython", "wilds", "matplotlib"} & sys.modules.keys()
before = psutil.Process().memory_info().rss
torch.ones(10**8)  # which must go back to the system
assert torch.get_num_threads() == 2 and (sys.platform != "linux" or psutil.Process().memory_info().rss < before + 10**8)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def lay_out_domains(root, data, photos):
    for domain, split in (("photo", "train"), ("art", "id_test"), ("cartoon", "val"), ("sketch", "test")):
        for row in data.split(split).groupby("label").head(12).itertuples():
            (folder := root / domain / data.classes[row.label]).mkdir(parents=True, exist_ok=True)
            shutil.copy(photos / row.path, folder)
    return root


def test_domains_take_their_roles_by_name(dataset, folder, tmp_path):
    root = lay_out_domains(tmp_path / "PACS", dataset, folder)

    def roles(**names):
        catalog = ttt.load_dataset(root, (32, 32), tmp_path / "cache", **names).catalog
        return catalog.groupby("split")["camera"].agg(set).to_dict()

    assert roles(source="photo", validation="art", target="sketch") == {
        "train": {"photo"},
        "val": {"art"},
        "test": {"sketch"},
    }
    assert roles(target=["sketch", "art"]) == {
        "train": {"photo", "cartoon"},
        "val": {"photo", "cartoon"},
        "test": {"sketch", "art"},
    }
    for names, message in (
        ({"target": "skech"}, "Did you mean 'sketch'"),
        ({"source": "art", "target": "art"}, "two roles"),
    ):
        with pytest.raises(ttt.StudyError, match=message):
            roles(**names)


def test_a_set_of_wilds_keeps_its_splits_and_labels(tmp_path):
    rows = pd.DataFrame({"patient": "004", "node": 1, "x_coord": range(20), "y_coord": 0, "tumor": np.arange(20) % 2})
    rows = rows.assign(slide=0, center=np.arange(20) // 4, split=0)
    (patches := tmp_path / "camelyon17_v1.0" / "patches" / "patient_004_node_1").mkdir(parents=True)
    for x in rows["x_coord"]:
        Image.new("RGB", (96, 96), (10 * x, 0, 0)).save(patches / f"patch_patient_004_node_1_x_{x}_y_0.png")
    rows.to_csv(patches.parents[1] / "metadata.csv")
    (patches.parents[1] / "RELEASE_v1.0.txt").touch()
    data = ttt.load_dataset(tmp_path, (32, 32), tmp_path / "cache", wilds="camelyon17")
    assert data.catalog.groupby("split")["camera"].agg(set).to_dict() == {
        "train": {"0", "3", "4"},
        "val": {"1"},
        "test": {"2"},
    }
    test = data.labelled("test")
    assert test.labels.tolist() == [0, 1, 0, 1] and (255 * test.photos.load()[:, 0, 0, 0]).round().tolist() == [
        80,
        90,
        100,
        110,
    ]
    with pytest.raises(ttt.StudyError, match="root_dir"):
        ttt.load_dataset(tmp_path, cache=tmp_path / "cache", wilds="fmow")


@pytest.mark.parametrize("real", [False, True])
def test_the_manuals_examples_run(real, request, tmp_path, monkeypatch):
    photos = tmp_path / "data" / "cct-night"
    if real:
        install_cct_night(photos, request.getfixturevalue("real_data") / "cct-night")
    else:
        shutil.copytree(request.getfixturevalue("folder"), photos)
    monkeypatch.chdir(tmp_path)
    # What notebook 12 leaves, from a tiny network.
    small = {"data": photos, "out": "reports/runs/cct-night", "cache": "cache", "epochs": 1}
    study = Study(load_settings("demo", small), notebook="12")
    data, model = study.dataset, study.model()
    on_val = [ttt.evaluate(data, model, method, ttt.PER_CAMERA, "val") for method in (ttt.Source(), ttt.CameraAware())]
    for run in on_val:
        study.record.offer(model, run, on_val[0])
    study.record.store("")
    lay_out_domains(tmp_path / "PACS", data, photos)
    for row in data.split("val").itertuples():
        Path("cards", row.camera).mkdir(parents=True, exist_ok=True)
        shutil.copy(photos / row.path, f"cards/{row.camera}")
    val, train = (
        TensorDataset((part.photos.load().cpu() - 0.5) / 0.25, torch.tensor(part.labels))
        for part in map(data.labelled, ("val", "train"))
    )
    names = {"my_module": Small(len(data.classes)), "images": val.tensors[0]}
    names |= {"my_loader": DataLoader(val, 32), "my_training_loader": DataLoader(train, 32, shuffle=True)}
    for example in re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs" / "api.md").read_text(), re.S
    ):
        if "zero_shot" not in example:  # which downloads a model; test_zero_shot.py runs it
            exec(example, names)
    assert names["probabilities"].shape == (len(val), len(data.classes))
    assert len(names["table"]) == len(val) and set(names["table"]["prediction"]) <= set(data.classes)
    compared = ttt.compare({"tent": names["adapted"]}, names["unadapted"]).loc["tent"]
    assert compared["low"] <= compared["difference"] <= compared["high"] and compared["update_steps"] >= 1
    over_images = ttt.difference(*names["runs"].values(), "accuracy")
    assert over_images.low < over_images.high
