"""Profiles as people type them, and weights as training scripts save them."""

import argparse
from pathlib import Path

import pytest
import timm
import torch
from torch import nn

import ttt_utils as ttt
from ttt_utils.errors import StudyError
from ttt_utils.models.checkpoint import mismatches, remap
from ttt_utils.study.settings import load_settings


@pytest.fixture
def load(tmp_path):
    def loaded(text):
        (tmp_path / "mine.yaml").write_text(f"extends: demo\n{text}\n", encoding="utf-8")
        return load_settings(tmp_path / "mine.yaml")

    return loaded


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds: 1\nseeds: 2", "'seeds' is set twice"),
        ("joint:\n  lr: 0.1\n  lr: 0.2", "'lr' is set twice"),
        ("tuning: {sar: {lr: [0,01, 0,1]}}", "0,01 looks like a decimal comma. Write 0.01"),
        ("tuning: {sar: {lr: [1,5, 2,5]}}", "decimal comma"),
        ("tuning: {sar: {lr: 0,5}}", "decimal comma"),
        ("tuning:\n  sar:\n    lr: 2,5e-3", "decimal comma"),
        ("tuning:\n  sar:\n    lr: 0,001", "decimal comma"),
        ("continual.noise: 0,01", "decimal comma"),
    ],
)
def test_a_profile_that_would_mislead_is_refused(text, message, load):
    with pytest.raises(StudyError, match=message):
        load(text)


@pytest.mark.parametrize("rates", ["[0,0.5]", "[0, 1]", "1e-3,1e-2", "0.1,0.01", "[1,2]", "0,1,2", "0.1, 0.01"])
def test_commas_between_numbers_still_make_a_list(rates, load):
    assert len(load(f"tuning.sar.lr: {rates}").grid("sar")["lr"]) == rates.count(",") + 1


def test_a_decimal_comma_in_a_parameter_is_refused():
    with pytest.raises(StudyError, match="decimal comma"):
        load_settings("demo", {"tuning.tent.lr": "0,001"})


@pytest.mark.parametrize("name", ["2024-02-30", "2024-02-03"])
def test_a_folder_may_be_named_like_a_date(name, load):
    assert load(f"out: {name}").out == Path(name)


def test_dotted_names_reach_into_sections(load):
    settings = load("training.lr: 0.5\ntuning:\n  sar.lr: 0.25\naware.variants:\n  v2.1: {seeds: 1}")
    assert (settings.recipe("supervised").lr, settings.method("sar").lr) == (0.5, 0.25)
    assert "v2.1" in settings.aware.variants


@pytest.mark.parametrize("profile", ["cct-night", "own"])
def test_pretrained_can_be_turned_off(profile):
    assert load_settings(profile).architecture().pretrained
    assert not load_settings(profile, {"pretrained": "false"}).architecture().pretrained


@pytest.mark.parametrize("prefix", ["", "module.", "model._orig_mod."])
@pytest.mark.parametrize("name", ["ghostnet_100", "maxvit_pico_rw_256", "coatnet_pico_rw_224", "inception_v4"])
def test_a_timm_network_fits_its_own_weights(name, prefix):
    with torch.device("meta"):
        whole, encoder = (timm.create_model(name, num_classes=count) for count in (3, 0))
    weights = whole.state_dict(prefix=prefix)
    assert all(mismatches(network, remap(weights, network)).empty for network in (whole, encoder))


def wilds(**parts):
    return {"algorithm": nn.ModuleDict(parts).state_dict(), "epoch": 3}


SAVED = {
    "wrapped": lambda whole, *_: {"model_state_dict": whole.state_dict(), "args": argparse.Namespace(lr=1)},
    "coral": lambda _, body, last: wilds(model=nn.Sequential(body, last), featurizer=body, classifier=last),
    "dann": lambda _, body, last: wilds(
        model=nn.ModuleDict({"featurizer": body, "classifier": last, "domain_classifier": nn.Linear(2, 2)})
    ),
}


@pytest.mark.parametrize("layout", SAVED)
@pytest.mark.parametrize("backbone", ["resnet18", "ghostnet_050"])
def test_a_saved_classifier_answers_as_it_did(backbone, layout, tmp_path):
    whole, body = (timm.create_model(backbone, num_classes=count).eval() for count in (3, 0))
    body.load_state_dict(whole.state_dict(), strict=False)
    torch.save(SAVED[layout](whole, body, whole.get_classifier()), tmp_path / "saved.pth")
    model = ttt.load_model(tmp_path / "saved.pth", list("abc"), None if backbone == "resnet18" else backbone, 64)
    images = torch.rand(2, 3, 64, 64)
    logits = model.classifier(model.features(images, exact=True))
    torch.testing.assert_close(logits, whole((images - model.mean) / model.std), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("weights", [{}, {"projector.weight": torch.zeros(3, 8)}])
def test_a_file_with_none_of_the_networks_weights_is_refused(weights, tmp_path):
    torch.save(weights, tmp_path / "saved.pth")
    with pytest.raises(StudyError, match="does not fit"):
        ttt.load_model(tmp_path / "saved.pth", list("abc"), "test_resnet", 64)
