"""RoTTA, ROID and DeYO: their formulas against worked values, and their behaviour on streams."""

import copy
import math
from dataclasses import replace

import pytest
import timm
import torch
from torch import nn

import ttt_utils as ttt
from ttt_utils.data.shifts import corrupted
from ttt_utils.device import seeded
from ttt_utils.methods import State, deyo, roid, rotta
from ttt_utils.models.model import ABSENT

RIVALS = [ttt.Rotta, ttt.Roid, ttt.Deyo]


def logits_of(*rows):
    return torch.tensor(rows).log()


def banked(capacity, classes, *photos):
    """The places in the stream of the (label, uncertainty) pairs that stay."""
    bank = {}
    for now, (label, uncertainty) in enumerate(photos):
        ttt.Rotta(capacity=capacity).admit(bank, {"label": label, "uncertainty": uncertainty}, now, classes)
    return list(bank)


def test_a_class_keeps_to_its_share_of_the_bank():
    assert banked(4, 2, *[(0, 0.5)] * 5, (1, 0.9)) == [3, 4, 5]
    assert len(banked(64, 100, *[(label % 100, 0.5) for label in range(300)])) == 64


def test_a_photo_replaces_one_that_is_older_and_less_certain():
    # At a capacity of 2, an age of 1 costs sigmoid(1/2) - sigmoid(0) = 0.1225.
    assert banked(2, 2, (0, 0.2), (0, 0.32)) == [1]
    assert banked(2, 2, (0, 0.2), (0, 0.33)) == [0]


def test_a_full_bank_takes_from_its_largest_class():
    assert banked(4, 3, (1, 0.9), (0, 0.1), (0, 0.5), (2, 0.9), (1, 0.2)) == [0, 1, 3, 4]


def test_robust_statistics_move_before_they_normalise():
    layer = nn.BatchNorm1d(1).eval()
    normalised = ttt.Rotta().robust_logits(layer, torch.tensor([[0.0], [4.0]]))
    assert (layer.running_mean.item(), layer.running_var.item()) == pytest.approx((0.1, 1.15))
    assert normalised[1].item() == pytest.approx(3.9 / math.sqrt(1.15), rel=1e-4)
    with pytest.raises(ttt.StudyError, match="drift"):
        ttt.adapt(nn.Linear(2, 2), torch.rand(2, 2), ttt.Rotta(drift=1.0))


@pytest.fixture
def photos(dataset):
    return dataset.labelled("test").photos[:2]


def answering(monkeypatch, owner, function, state, *answers):
    """Makes `function` give these logits in turn, with a gradient."""
    remaining = iter(answers)
    anchor = next(parameter for parameter in state.model.parameters() if parameter.requires_grad)
    monkeypatch.setattr(owner, function, lambda *_: next(remaining) + 0 * anchor.sum())


def started(method, models):
    state = State(models["simclr"].load())
    method.start(state)
    return state


def test_rotta_weighs_each_photo_by_its_age(models, photos, monkeypatch):
    method = ttt.Rotta()
    state = started(method, models)
    answering(monkeypatch, rotta.Rotta, "robust_logits", state, torch.zeros(2, 2), logits_of([0.5, 0.5], [0.8, 0.2]))
    # Ages of 2 and 1 photos weigh 0.49219 and 0.49609; the cross-entropies are ln 2 and -ln 0.4.
    assert method.step(state, photos)[1]["loss"].item() == pytest.approx(0.39786, abs=1e-4)


def test_rottas_teacher_answers_first_and_then_follows_the_student(models, photos):
    method = ttt.Rotta(momentum=0.75)
    state = started(method, models)
    source = copy.deepcopy(state.model)
    with seeded(0):
        probabilities, _ = method.step(state, photos)
    torch.testing.assert_close(probabilities, source(photos.load()).softmax(1))
    teacher, student, before = (model.encoder.bn1 for model in (state.memory["teacher"], state.model, source))
    torch.testing.assert_close(teacher.bias, 0.75 * before.bias + 0.25 * student.bias)
    assert not teacher.bias.equal(before.bias) and not teacher.running_mean.equal(before.running_mean)


def test_roids_losses():
    # -(0.8 ln 4 + 0.2 ln 1/4), and half of (ln 2 - ln 0.4).
    assert roid.soft_likelihood_ratio(logits_of([0.8, 0.2])).item() == pytest.approx(-0.83178, abs=1e-4)
    both = logits_of([0.8, 0.2]), logits_of([0.5, 0.5])
    assert roid.symmetric_cross_entropy(*both).item() == pytest.approx(0.80472, abs=1e-4)
    assert roid.soft_likelihood_ratio(torch.tensor([[0, ABSENT]])).item() == pytest.approx(-0.99 * math.log(99))


def test_roid_weighs_photos_that_are_certain_and_unusual():
    logits, typical = logits_of([0.9, 0.1], [0.2, 0.8], [0.1, 0.9], [0.5, 0.5]), torch.tensor([0.9, 0.1])
    # The second has a diversity of 0.65185 / 0.78049, and a certainty of 0.19274 / 0.36806.
    assert roid.photo_weights(logits, typical).tolist() == pytest.approx([0, 3.714, math.e**3, 0], abs=2e-3)
    assert roid.photo_weights(logits[:1], typical).tolist() == [1]


def test_roids_prior_turns_a_near_tie_whatever_the_logits_offset():
    logits = torch.tensor([[9.0, 0, -9], [9, 0, -9], [9, 0, -9], [4.4, 4.6, -9]])
    # The prior is (0.86245, 0.13755, 0), and the smoothing 1 / (3 x 0.86245).
    corrected = ttt.Roid().corrected(logits)
    assert corrected[3].tolist() == pytest.approx([4.4, 1.930, -2.785], abs=2e-3)
    torch.testing.assert_close(ttt.Roid().corrected(logits + 25), corrected)
    with_absent = nn.functional.pad(logits, (0, 1), value=ABSENT)
    assert ttt.Roid().corrected(with_absent)[3, 0].item() == pytest.approx(4.4)
    assert ttt.Roid(correct_prior=False).corrected(logits).equal(logits)


def test_roid_returns_part_of_the_way_to_the_source(models, photos):
    def moved(pull):
        method = ttt.Roid(lr=1.0, pull=pull)
        state = started(method, models)
        with seeded(0):
            method.step(state, photos)
        return nn.utils.parameters_to_vector(method.parameters(state.model)) - state.memory["source"]

    assert moved(0).any()
    torch.testing.assert_close(moved(0.25), 0.75 * moved(0))


def test_deyo_learns_from_confident_photos_that_lose_their_answer(models, photos, monkeypatch):
    method = ttt.Deyo()
    state = started(method, models)
    whole = logits_of([0.9, 0.1], [0.1, 0.9], [0.7, 0.3])
    shapeless = logits_of([0.4, 0.6], [0.2, 0.8], [0.1, 0.9])
    answering(monkeypatch, deyo, "batch_logits", state, whole, shapeless, whole, whole)
    _, log = method.step(state, photos)
    # Only the first: an entropy of 0.32508, weighted by exp(0.4 ln 2 - 0.32508) + exp(0.5).
    assert (log["loss"].item(), log["kept"].item()) == pytest.approx((0.84587, 1 / 3), abs=1e-4)
    assert method.step(state, photos)[1] == {"kept": 0}


def test_patches_stay_whole_and_each_photo_has_its_own_order():
    image = torch.arange(3 * 8 * 12.0).view(1, 3, 8, 12)

    def patches(photo):
        return sorted(patch.flatten().tolist() for strip in photo.split(2, 1) for patch in strip.split(3, 2))

    with seeded(0):
        first, second = deyo.shuffle_patches(image.repeat(2, 1, 1, 1), 4)
    assert patches(first) == patches(second) == patches(image[0])
    assert not first.equal(second)
    assert deyo.shuffle_patches(torch.rand(1, 1, 3, 10), 4).shape == (1, 1, 3, 10)
    with pytest.raises(ttt.StudyError, match="needs images"):
        deyo.shuffle_patches(torch.rand(2, 10), 4)


def transformer(classes, depth):
    return timm.models.VisionTransformer((16, 24), 8, num_classes=classes, embed_dim=16, depth=depth, num_heads=2)


def test_deyo_freezes_the_layers_that_its_authors_do(models):
    def frozen(model):
        learnt = set(ttt.Deyo().parameters(model))
        rest = set(ttt.Tent().parameters(model)) - learnt
        return [name for name, parameter in model.encoder.named_parameters() if parameter in rest]

    in_resnet = frozen(models["simclr"].load())
    assert len(in_resnet) == 6 and all(name.startswith("layer4") for name in in_resnet)
    in_transformer = frozen(ttt.wrap(transformer(6, depth=12), size=(16, 24), mean=0.5, std=0.25))
    assert len(in_transformer) == 14 and in_transformer[0] == "blocks.9.norm1.weight"


@pytest.mark.parametrize("kind", RIVALS)
@pytest.mark.parametrize(("batch_size", "count", "classes"), [(1, 16, 6), (4, 10, 100), (200, 400, 6)])
def test_a_transformer_learns_from_oblong_photos_at_any_batch_size(kind, batch_size, count, classes):
    lenient = {ttt.Deyo: {"entropy_below": 1.0, "fall_above": 0.0}, ttt.Rotta: {"momentum": 0.5}}
    method = kind(batch_size, lr=0.1, **lenient.get(kind, {}))
    with seeded(0):
        module, images = transformer(classes, depth=1), torch.randn(count, 3, 16, 24).clamp(-2, 2)
    adapted, still = (ttt.adapt(module, images, one, mean=0.5, std=0.25) for one in (method, replace(method, lr=0.0)))
    assert adapted.shape == (count, classes) and not adapted.equal(still)


@pytest.mark.parametrize("kind", RIVALS)
@pytest.mark.parametrize(("batch_size", "count"), [(64, 1), (1, 3), (2, 5), (200, 201)])
def test_batch_norm_copes_with_a_lone_photo(kind, batch_size, count):
    with seeded(0):
        # Its last maps are one pixel, so a lone photo has no variance.
        module, images = timm.create_model("test_resnet", num_classes=6), torch.rand(count, 3, 16, 24)
    answers = ttt.adapt(module, images, kind(batch_size), mean=0.0, std=1.0)
    assert answers.shape == (count, 6) and answers.isfinite().all()


@pytest.mark.parametrize("kind", RIVALS)
def test_each_gains_when_only_the_appearance_shifts(kind, dataset, models):
    # The training cameras' own photos under a sensor fault.
    grainy = corrupted(dataset, "train", "grain", 4)
    source, adapted = (
        ttt.evaluate(grainy, models["simclr"], method, ttt.POOLED, "train") for method in (ttt.Source(), kind(32))
    )
    assert adapted.trace["loss"].notna().any()
    assert adapted.scores["accuracy"] > source.scores["accuracy"] + 0.03
