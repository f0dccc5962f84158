from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
import torchvision
from safetensors.torch import load_file

from ttt_utils.device import autocast, device, precision
from ttt_utils.errors import StudyError
from ttt_utils.methods.ttt import Replayed
from ttt_utils.models import training
from ttt_utils.models.checkpoint import Checkpoint, load_exactly, read_weights, remap
from ttt_utils.models.inference import infer
from ttt_utils.models.model import Architecture, Spec, build_encoder, build_model
from ttt_utils.models.training import Recipe, train

SLIM = Architecture("resnet10_slim")


def test_an_interrupted_training_resumes_to_the_same_weights(dataset, tmp_path, monkeypatch, stopped_at_save):
    recipe = Recipe(epochs=3, lr=3e-3)
    straight = train(replace(dataset, cache=tmp_path / "straight"), SLIM, recipe, 0)
    with stopped_at_save(2):
        train(replace(dataset, cache=tmp_path), SLIM, recipe, 0)
    monkeypatch.setattr(training, "train_epoch", counted := Mock(wraps=training.train_epoch))
    resumed = train(replace(dataset, cache=tmp_path), SLIM, recipe, 0)
    assert counted.call_count == 1, "only the lost epoch is trained again"
    torch.testing.assert_close(load_file(resumed.path), load_file(straight.path), atol=0, rtol=0)


def test_the_kept_epoch_is_the_best_on_validation(models):
    history = models["supervised"].history
    assert history.query("chosen")["val_macro_f1"].item() == history["val_macro_f1"].max()


def test_training_never_depends_on_test_photos(dataset, models):
    recipe = Recipe(**models["supervised"].details["recipe"])
    without_test = replace(dataset, catalog=dataset.catalog.query("split != 'test'"))
    assert train(without_test, SLIM, recipe, 0) == models["supervised"]


def test_head_only_training_leaves_the_encoders_weights(dataset, models):
    start = models["supervised"]
    tuned = train(dataset, start, Recipe("simclr", 1, head_only=True), 0)
    torch.testing.assert_close(list(tuned.load().encoder.parameters()), list(start.load().encoder.parameters()))


def test_a_nan_training_loss_is_an_error(dataset):
    with pytest.raises(StudyError, match="turned NaN in epoch 1"):
        train(dataset, SLIM, Recipe(epochs=1, optimiser="sgd", lr=1e30), 0)


def test_a_checkpoint_describes_itself(dataset, models):
    spec = Checkpoint(models["simclr"].path).spec
    assert (spec.classes, spec.size, spec.head) == (dataset.classes, (48, 64), "projection")


@pytest.mark.parametrize("backbone", ["resnet10_slim", "resnet26d", "test_vit", "test_efficientnet"])
def test_the_fast_path_agrees_with_the_plain_model(backbone, dataset):
    photos = dataset.photos(dataset.split("test").head(16))
    torch.manual_seed(0)
    model = build_model(Spec(Architecture(backbone), dataset.classes, photos.size)).placed()
    with torch.no_grad():
        model.train()(photos.load())
        plain = model.eval().features(photos.load()).cpu()
    error = (infer(model, photos).features - plain).norm() / plain.norm()
    assert error < (1e-3 if precision() == torch.float32 else 0.05)


def test_dark_photos_and_near_ties_get_the_answer_of_float32(dataset, models):
    model, photos = models["supervised"].load(), dataset.labelled("test").photos
    with torch.no_grad():
        model.classifier.weight /= 1000
        model.classifier.bias /= 1000
        exact = model.classifier(model.encoder(model.standardised(photos.load()))).cpu()
        dark = model.standardised(photos.load() / 16)
        with autocast(device()):
            first_layer = model.encoder.conv1(dark)
        assert torch.equal(first_layer, model.encoder.conv1(dark))
    assert torch.allclose(infer(model, photos).logits, exact, atol=2e-6 if device().type == "cpu" else 1e-4)


def test_torchvision_weights_load_whole_or_not_at_all(tmp_path):
    theirs, path = torchvision.models.resnet18().eval(), tmp_path / "wrapped.pth"
    torch.save({"epoch": 3, "model": {f"module.{key}": value for key, value in theirs.state_dict().items()}}, path)
    ours, images, theirs.fc = (
        build_encoder(Architecture("resnet18"), (32, 32)).eval(),
        torch.rand(1, 3, 32, 32),
        torch.nn.Identity(),
    )
    load_exactly(ours, remap(read_weights(path), ours), path)
    torch.testing.assert_close(ours(images), theirs(images))

    other = build_encoder(Architecture("resnet18", stem="cifar"), (32, 32))
    before = other.layer1[0].conv1.weight.clone()
    with pytest.raises(StudyError, match=r"1 wrong shape.*conv1.weight is \(64, 3, 7, 7\)"):
        load_exactly(other, remap(read_weights(path), other), path)
    assert torch.equal(other.layer1[0].conv1.weight, before)


def test_starting_weights_may_be_named_by_text(dataset, tmp_path):
    weights = build_encoder(SLIM, (48, 64)).state_dict()
    torch.save(weights, tmp_path / "start.pth")
    model = training.pretrained(dataset, SLIM, 0, str(tmp_path / "start.pth")).load()
    torch.testing.assert_close(model.encoder.cpu().state_dict(), weights)


def test_a_file_of_weights_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    torch.save({"weight": Trap()}, tmp_path / "trap.pth")
    with pytest.raises(StudyError, match="holds more than tensors"):
        read_weights(tmp_path / "trap.pth")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_replayed_step_does_what_the_plain_one_does():
    totals = [torch.zeros(3, device=device()) for _ in range(2)]
    replayed = Replayed(lambda step: totals[0].add_(step) * 2)
    for step in torch.rand(10, 3, device=device()):
        assert torch.equal(replayed(step), totals[1].add_(step) * 2)
    assert replayed.recording is not None
