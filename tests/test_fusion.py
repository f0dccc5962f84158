"""A fused network gives the plain one's features, and the cores give back their results in order."""

import pytest
import timm
import torch
import torchvision
from torch.nn import functional as F

from ttt_utils.device import has_onednn, on_cores
from ttt_utils.models import fusion
from ttt_utils.models.foreign import wrap
from ttt_utils.models.inference import frozen

pytestmark = pytest.mark.skipif(not has_onednn(), reason="the fused operators are for x86 CPUs")
NETWORKS = {
    "torchvision": lambda: torchvision.models.resnet18(num_classes=2),
    "bottlenecks": lambda: timm.create_model("resnet26", num_classes=2, zero_init_last=False),
    "transformer": lambda: timm.create_model("vit_tiny_patch16_224", num_classes=2, img_size=32, depth=2),
}


def built(name):
    torch.manual_seed(0)
    return wrap(NETWORKS[name]().eval(), ["fox", "deer"], (32, 32), 0.5, 0.25), torch.rand(3, 3, 32, 32)


@pytest.mark.parametrize("name", NETWORKS)
@torch.no_grad()
def test_fusing_changes_no_feature_and_leaves_the_model_alone(name):
    model, images = built(name)
    expected = model.features(images, exact=True)
    fused = frozen(model, torch.float32)
    assert any(type(layer) in (fusion._Block, fusion._Linear) for layer in fused.modules())
    for some in (slice(None), slice(1)):  # the weights were laid out for the first shape
        torch.testing.assert_close(fused.features(images[some], exact=True), expected[some], atol=1e-3, rtol=1e-3)
    assert model.features(images, exact=True).equal(expected)


@torch.no_grad()
def test_int8_is_close_and_no_photo_affects_another():
    model, images = built("transformer")
    rounded = frozen(model, torch.float32, dict(model.encoder.named_modules()))
    features, expected = rounded.features(images, exact=True), model.features(images, exact=True)
    assert F.cosine_similarity(features, expected).min() > 0.999 and not torch.allclose(features, expected, atol=1e-4)
    torch.testing.assert_close(rounded.features(images[:1], exact=True), features[:1], atol=0.02, rtol=0)


def test_the_cores_keep_the_order_and_the_thread_count():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert on_cores(lambda item: (item, torch.is_grad_enabled()), range(5)) == [(item, False) for item in range(5)]
        with pytest.raises(ZeroDivisionError):
            on_cores(lambda item: 1 / item, range(5))
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
