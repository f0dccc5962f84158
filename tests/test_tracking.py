"""J and F, propagation against dense attention, the trackers' losses and weights, and awkward videos."""

import argparse
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from propagation import DENSE
from torch import nn
from torch.nn import functional as F

from ttt_utils.errors import StudyError
from ttt_utils.video.adaptation import Adaptation
from ttt_utils.video.clips import install_davis, load_videos, read_mask, write_mask
from ttt_utils.video.mast import lab
from ttt_utils.video.simulator import simulate_clips
from ttt_utils.video.tracker import TrackerSpec
from ttt_utils.video.tracking import boundary_score, region_score, score, score_all, track
from ttt_utils.video.training import TrackerRecipe, train_tracker
from ttt_utils.video.videowalk import walk_loss
from ttt_utils.video.weights import TRACKERS, released_tracker

RECIPE = TrackerRecipe((16, 32), pretrained=False, steps=40, batch_size=2, lr=3e-3)
TTT = Adaptation(0.5, "all", 1e-3, steps=2)


@pytest.fixture(scope="module")
def clip_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("clips")


@pytest.fixture(scope="module")
def clips(clip_cache):
    return simulate_clips(clip_cache)


def trained(kind, clips, cache, recipe=RECIPE):
    train, tune = ([video.frames for video in load_videos(clips, split, cache)] for split in ("train", "tune"))
    return train_tracker(kind, recipe, train, tune)


@pytest.fixture(scope="module")
def trackers(clips, clip_cache):
    return {kind: trained(kind, clips, clip_cache) for kind in TRACKERS}


@pytest.fixture
def own(clips, tmp_path):
    """A copy to damage: its root, and the frames and masks of its first video to score."""
    root = shutil.copytree(clips, tmp_path / "davis")
    return root, *(sorted(root.glob(f"{kind}/*/val-0/*")) for kind in ("JPEGImages", "Annotations"))


def first_video(root):
    return load_videos(root, "val", root.parent / "cache")[0]


def masks_in(folder):
    return np.stack([np.array(Image.open(path)) for path in sorted(folder.iterdir())])


def test_j_and_f_equal_the_published_figures(real_data):
    folder = real_data / "davis-scores"
    for row in pd.read_csv(folder / "published.csv").itertuples():
        files = (folder / kind / row.sequence / f"{row.frame:05}.png" for kind in ("truth", "osvos"))
        pair = [read_mask(file, (480, 854)) == 1 for file in files]
        assert (region_score(*pair), boundary_score(*pair)) == pytest.approx((row.J, row.F), abs=0.001)


def test_empty_masks_score_one_together_and_zero_against_an_object():
    empty, square = np.zeros((20, 20), bool), np.pad(np.ones((8, 8), bool), 6)
    for measure in (region_score, boundary_score):
        assert [measure(empty, empty), measure(square, square), measure(empty, square), measure(square, empty)] == [
            1,
            1,
            0,
            0,
        ]


def test_masks_are_palette_pngs_in_davis_colours(tmp_path):
    write_mask(tmp_path / "mask.png", np.array([[0, 1, 2, 255]], np.uint8))
    saved = Image.open(tmp_path / "mask.png")
    assert saved.mode == "P" and saved.getpalette()[:9] == [0, 0, 0, 128, 0, 0, 0, 128, 0]
    assert read_mask(tmp_path / "mask.png", (1, 4)).tolist() == [[0, 1, 2, 0]]


@pytest.mark.parametrize("kind", TRACKERS)
@given(st.integers(4, 14), st.integers(4, 23), st.integers(2, 5), st.sampled_from([2, 7, 24, 50]))
def test_propagation_equals_dense_attention_with_a_radius_mask(kind, height, width, radius, frames):
    torch.manual_seed(0)
    tracker = TRACKERS[kind](TrackerSpec(kind, (4, 4)))
    maps = F.normalize(torch.randn(frames, height, width, 8), dim=3) * (1 if kind == "videowalk" else 3)
    first = F.one_hot(torch.randint(3, (height * tracker.stride, width * tracker.stride))).permute(2, 0, 1).float()
    ours, dense = (torch.stack(list(way(iter(maps), first, radius))) for way in (tracker.propagate, DENSE[kind]))
    assert ((ours - dense).abs() < 1e-3).float().mean() > 0.999  # a tie can fall either way


def test_the_walk_costs_nothing_when_nodes_keep_their_identity_and_ln_n_when_they_have_none():
    distinct = torch.eye(6).expand(1, 4, 6, 6)
    assert walk_loss(distinct, dropout=0) == pytest.approx(0, abs=1e-5)
    assert walk_loss(F.normalize(torch.ones_like(distinct), dim=3), dropout=0) == pytest.approx(np.log(6))


def test_lab_matches_the_standard_values():
    white, red = lab(torch.tensor([[1.0, 1, 1], [1, 0, 0]])[..., None, None]).flatten(1)
    assert white.tolist() == pytest.approx([1, 0, 0], abs=1e-3)
    assert red.tolist() == pytest.approx([53.24 / 50 - 1, 80.09 / 127, 67.20 / 127], abs=1e-3)


@pytest.mark.parametrize("kind", TRACKERS)
def test_training_lowers_the_held_out_loss_and_beats_copying(kind, trackers, clips, clip_cache):
    history, videos = trackers[kind].details["history"], load_videos(clips, "val", clip_cache)
    assert history[-1]["held_out_loss"] < history[0]["held_out_loss"]
    assert score_all(videos, trackers[kind])["jf"].mean() > score_all(videos, None)["jf"].mean() + 0.15


def test_training_ends_with_the_statistics_of_whole_frames_unless_they_are_frozen(clips, clip_cache):
    frames = load_videos(clips, "train", clip_cache)[0].frames
    estimated, frozen = (
        train_tracker("videowalk", replace(RECIPE, steps=2, freeze_statistics=freeze), [frames], [frames]).tracker()
        for freeze in (False, True)
    )
    assert not frozen.encoder.bn1.running_mean.any()
    stored = estimated.encoder.bn1.running_mean.clone()
    estimated.encoder.bn1.momentum = 1
    estimated.train().maps(frames.load())
    assert stored.tolist() == pytest.approx(estimated.encoder.bn1.running_mean.tolist(), abs=1e-4)


def test_stopped_training_resumes_to_the_same_weights(clips, trackers, tmp_path, stopped_at_save):
    with stopped_at_save(4):
        trained("mast", clips, tmp_path)
    assert len(list(tmp_path.glob("models/*/scratch/progress.pt"))) == 1
    assert trained("mast", clips, tmp_path).identity == trackers["mast"].identity


@pytest.mark.parametrize("kind", TRACKERS)
def test_each_adaptation_moves_only_its_own_part(kind, trackers, clips, clip_cache):
    frames, before = (
        load_videos(clips, "val", clip_cache)[0].under("haze", 3).frames,
        trackers[kind].tracker().state_dict(),
    )

    def moved(adaptation):
        adaptation(tracker := trackers[kind].tracker(), frames)
        return {name for name, tensor in tracker.state_dict().items() if not torch.equal(tensor, before[name])}

    statistics = {name for name in before if "running" in name}
    assert moved(Adaptation()) == set() and moved(Adaptation(0.5)) == statistics
    norms = {name.replace("running_mean", "bias").replace("running_var", "weight") for name in statistics}
    assert moved(replace(TTT, momentum=0, trains="norm")) == norms
    assert moved(TTT) > statistics | norms | {"encoder.conv1.weight"}


def test_momentum_mixes_the_statistics_linearly(trackers, clips, clip_cache):
    frames, means = load_videos(clips, "val", clip_cache)[0].frames, []
    for momentum in (0, 0.25, 1):
        Adaptation(momentum)(tracker := trackers["mast"].tracker(), frames)
        means.append(tracker.encoder.bn1.running_mean)
    torch.testing.assert_close(means[1], 0.75 * means[0] + 0.25 * means[2])


@pytest.mark.parametrize("kind", TRACKERS)
def test_no_adaptation_sees_a_mask_and_online_sees_only_the_first_half(kind, trackers, own):
    root, _, masks = own
    offline, online = (masks_in(track(first_video(root), trackers[kind], TTT, way)) for way in ("offline", "online"))
    assert (len(offline), len(online)) == (10, 5)
    shutil.rmtree(root.parent / "cache")
    for path in masks[1:]:
        path.unlink()
    assert np.array_equal(masks_in(track(first_video(root), trackers[kind], TTT)), offline)
    seen, video = [], first_video(root)
    write_mask(masks[5], online[0])
    track(video, trackers[kind], lambda tracker, frames: seen.append(frames.ids.tolist()), "online")
    assert seen == [[0, 1, 2, 3, 4]]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("kind", TRACKERS)
def test_a_very_short_video_is_tracked_or_says_why_not(kind, count, trackers, own):
    root, frames, _ = own
    for path in frames[count:]:
        path.unlink()
    video = first_video(root)
    masks = masks_in(track(video, trackers[kind], Adaptation(0.5)))
    assert len(masks) == count and np.array_equal(masks[0], video.mask(0))
    with pytest.raises(StudyError, match="scores neither the first nor the last"):
        score(video, trackers[kind])
    if (kind, count) == ("mast", 2):
        assert len(masks_in(track(video, trackers[kind], TTT))) == 2
    else:
        with pytest.raises(StudyError, match="frames or more, and val-0 gives"):
            track(video, trackers[kind], TTT)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "00000.png is missing"),
        (lambda path: Image.open(path).resize((50, 40)).save(path), "50 x 40 pixels and its frame is 112 x 72"),
        (lambda path: Image.open(path).convert("RGB").save(path), "saved as RGB"),
        (lambda path: path.write_bytes(b""), "cannot be read as a mask"),
        (lambda path: write_mask(path, np.zeros((72, 112), np.uint8)), "marks no object"),
    ],
)
def test_a_bad_first_mask_names_its_cause(damage, message, trackers, own):
    damage(own[2][0])
    with pytest.raises(StudyError, match=message):
        score(first_video(own[0]), trackers["videowalk"])


def test_a_grey_video_is_tracked_but_mast_cannot_learn_from_it(trackers, own):
    for path in own[1]:
        Image.open(path).convert("L").save(path)
    video = first_video(own[0])
    assert len(score(video, trackers["mast"], Adaptation(0.5))) == len(score(video, trackers["videowalk"], TTT)) == 1
    with pytest.raises(StudyError, match="val-0 is grey"):
        track(video, trackers["mast"], TTT)


def test_the_official_layout_installs_from_an_archive_and_tunes_on_training_videos(own, tmp_path):
    (own[0] / "ImageSets" / "2017" / "tune.txt").unlink()
    shutil.make_archive(tmp_path / "archive", "zip", tmp_path, "davis")
    install_davis(tmp_path / "installed", tmp_path / "archive.zip")
    train, tune = (
        [video.name for video in load_videos(tmp_path / "installed", split, tmp_path)] for split in ("train", "tune")
    )
    assert tune == ["train-0"] and len(train) == 7 and "train-0" not in train


def test_videowalks_released_layout_gives_its_own_features(tmp_path):
    resnet, images = torchvision.models.resnet18().eval(), torch.rand(1, 3, 40, 48)
    resnet.fc = nn.Identity()
    for name, layer in resnet.named_modules():
        if isinstance(layer, nn.Conv2d):
            layer.padding_mode, layer.stride = "reflect", (1, 1) if name[:6] in ("layer3", "layer4") else layer.stride
    theirs = nn.ModuleDict(
        {"encoder": nn.ModuleDict({"model": resnet}), "selfsim_fc": nn.Sequential(nn.Linear(512, 128))}
    )
    torch.save({"model": theirs.state_dict(), "args": argparse.Namespace(temp=0.05), "epoch": 1}, tmp_path / "walk.pth")
    standardise = torchvision.transforms.Normalize((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010))
    expected = F.normalize(nn.Sequential(*list(resnet.children())[:7])(standardise(images))).permute(0, 2, 3, 1)
    ours = released_tracker("videowalk", tmp_path / "walk.pth", tmp_path).tracker()
    torch.testing.assert_close(ours.cpu().maps(images), expected, atol=0.02, rtol=0)
    with pytest.raises(StudyError, match="does not fit"):
        released_tracker("mast", tmp_path / "walk.pth", tmp_path)


def test_masts_released_layout_gives_its_own_features(tmp_path):
    def normed(before, after, side, step):
        return [nn.Conv2d(before, after, side, step, side // 2, bias=False), nn.BatchNorm2d(after)]

    class Block(nn.Module):
        def __init__(self, before, after, step=1):
            super().__init__()
            self.left = nn.Sequential(*normed(before, after, 3, step), nn.ReLU(), *normed(after, after, 3, 1))
            self.shortcut = nn.Sequential(*(normed(before, after, 1, step) if before != after else []))

        def forward(self, maps):
            return (self.left(maps) + self.shortcut(maps)).relu()

    stages = {"conv1": nn.Sequential(*normed(3, 64, 7, 2), nn.ReLU())}
    for number, shape in enumerate([(64, 64), (64, 128, 2), (128, 256), (256, 256)], 1):
        stages[f"layer{number}"] = nn.Sequential(Block(*shape), Block(shape[1], shape[1]))
    head, images = nn.Conv2d(256, 64, 3, 1, 1), torch.rand(1, 3, 24, 32)
    theirs = nn.ModuleDict({"feature_extraction": nn.ModuleDict(stages), "post_convolution": head}).eval()
    torch.save({"state_dict": nn.ModuleDict({"module": theirs}).state_dict(), "epoch": 19}, tmp_path / "mast.pt")
    expected = nn.Sequential(*stages.values(), head)(lab(images)).permute(0, 2, 3, 1)
    ours = released_tracker("mast", tmp_path / "mast.pt", tmp_path).tracker()
    torch.testing.assert_close(ours.cpu().maps(images), expected, atol=0.005, rtol=0)
