import numpy as np
import pytest
import torch
from torchvision.transforms.v2.functional import gaussian_blur

from ttt_utils.data.views import POLICIES, Views, quarter_turns

PHOTO = torch.rand(1, 3, 32, 48, generator=torch.Generator().manual_seed(0))
COPIES = PHOTO.repeat(64, 1, 1, 1)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", sorted(POLICIES.keys() - {"none", "flip"}))
def test_each_photo_gets_its_own_draw(name):
    views = POLICIES[name](COPIES)
    assert views.shape == COPIES.shape and views.min() >= 0 and views.max() <= 1 + 1e-6
    assert len(views.flatten(1).unique(dim=0)) > 40


def test_no_augmentation_and_flips_are_exact():
    assert torch.equal(POLICIES["none"](COPIES), COPIES)
    assert torch.equal(Views(flip=1)(PHOTO), PHOTO.flip(3))
    torch.testing.assert_close(Views(shift=1e-6, flip=1)(PHOTO), PHOTO.flip(3), atol=1e-4, rtol=0)


def test_crops_cover_the_stated_range_of_areas():
    ramps = torch.stack(torch.meshgrid(torch.linspace(0, 1, 64), torch.linspace(0, 1, 64), indexing="ij"))
    crops = Views(min_area=0.2)(ramps.repeat(500, 1, 1, 1))
    areas = (crops.amax((2, 3)) - crops.amin((2, 3))).prod(1)
    assert areas.min() == pytest.approx(0.2, abs=0.02) and areas.mean() == pytest.approx(0.6, abs=0.03)


def test_a_shift_mirrors_the_edges_and_a_blur_is_gaussian():
    padded = torch.from_numpy(np.pad(PHOTO.numpy(), ((0, 0), (0, 0), (4, 4), (6, 6)), "symmetric"))
    windows = padded.unfold(2, 32, 1).unfold(3, 48, 1)[0].flatten(1, 2).transpose(0, 1)
    for view in Views(shift=1 / 8, flip=0)(COPIES[:8]):
        assert (windows - view).abs().amax((1, 2, 3)).min() < 1e-4
    spot = torch.zeros(8, 3, 224, 224)
    spot[:, :, 100, 50] = 1
    for view in Views(flip=0, blur=1)(spot)[:, 0]:
        sigma = float((2 * (view[100, 50] / view[100, 51]).log()) ** -0.5)
        torch.testing.assert_close(view, gaussian_blur(spot[0], 11, max(sigma, 0.1))[0], atol=1e-3, rtol=0)


def test_grey_is_luma():
    luma = (PHOTO * torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)).sum(1, keepdim=True)
    torch.testing.assert_close(Views(flip=0, grey=1)(PHOTO), luma.expand_as(PHOTO), atol=1e-3, rtol=0)


def test_quarter_turns_match_their_labels():
    turned, turns = quarter_turns(COPIES)
    assert set(turns.tolist()) == {0, 1, 2, 3}
    for view, quarters in zip(turned, turns.tolist(), strict=True):
        assert torch.equal(view.rot90(-quarters, (1, 2)), PHOTO[0, :, :, 8:40])
