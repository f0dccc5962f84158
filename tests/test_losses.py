"""Each formula against a case small enough to work out by hand."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from ttt_utils.methods.base import entropy
from ttt_utils.methods.label_shift import calibrate, estimate_prior
from ttt_utils.methods.lame import laplacian_assignment, neighbour_affinity
from ttt_utils.methods.shot import pseudo_labels, shot_losses
from ttt_utils.methods.tttpp import Moments, Queue, Summary, alignment_loss, distances, moments, summarise
from ttt_utils.models.norm import batch_statistics
from ttt_utils.models.objectives import contrastive_loss, training_losses

SCALE = 0.5 / 0.07
TWO_PHOTOS = torch.tensor([[3.0, 0], [0, 2], [1, 0], [0, 5]])  # views agree, and the photos are orthogonal


def test_simclr():
    # The positive has similarity 1 / 0.5, and the two negatives 0.
    assert contrastive_loss(TWO_PHOTOS) == pytest.approx(SCALE * math.log(1 + 2 * math.exp(-2)), rel=1e-5)


def test_supcon():
    # With one class, all three others are positives, with similarities 2, 0 and 0.
    expected = SCALE * (math.log(math.exp(2) + 2) - 2 / 3)
    assert contrastive_loss(TWO_PHOTOS, torch.tensor([4, 4])) == pytest.approx(expected, rel=1e-5)
    assert contrastive_loss(TWO_PHOTOS, torch.tensor([0, 1])) == contrastive_loss(TWO_PHOTOS)


def test_joint_and_rotation_losses_weigh_their_terms():
    class Undecided:
        head = staticmethod(lambda features: features)
        features = staticmethod(lambda images: TWO_PHOTOS)
        classifier = __call__ = staticmethod(lambda rows: torch.zeros(len(rows), 3))
        rotation_logits = staticmethod(lambda images: torch.zeros(len(images), 4))

    def loss(task):
        return training_losses(task, Undecided(), torch.rand(2, 3, 4, 4), torch.tensor([0, 1]), lambda x: x, 0)["loss"]

    assert loss("simclr") == pytest.approx(1.8 * math.log(3) + 0.1 * SCALE * math.log(1 + 2 * math.exp(-2)), rel=1e-5)
    assert loss("rotation") == pytest.approx(math.log(3) + math.log(4))


def test_entropy():
    logits = torch.tensor([[0.5, 0.5], [0.25, 0.75]]).log()
    assert entropy(logits).tolist() == pytest.approx([math.log(2), 0.25 * math.log(4) + 0.75 * math.log(4 / 3)])


def test_shot_loss():
    logits = torch.tensor([[0.25, 0.75], [0.75, 0.25]]).log()
    certainty, pseudo = 0.25 * math.log(4) + 0.75 * math.log(4 / 3), 0.3 * math.log(4 / 3)
    labels = torch.tensor([1, 0])
    assert shot_losses(logits, labels, 1, 0.3)["loss"] == pytest.approx(certainty - math.log(2) + pseudo, abs=1e-4)
    assert shot_losses(logits, labels, 0, 0.3)["loss"] == pytest.approx(certainty + pseudo, abs=1e-4)


def test_pseudo_labels_follow_the_clusters_and_drop_rare_classes():
    features = torch.tensor([[9.0, 0]] * 4 + [[0, 9]] * 2)
    logits = torch.tensor([[2.0, 0, -9]] * 3 + [[0, 0.1, -9]] + [[0, 2, -9]] * 2)
    assert pseudo_labels(features, logits, 0).tolist() == [0, 0, 0, 0, 1, 1]
    logits[3] = logits[0]
    assert pseudo_labels(features, logits, 2).tolist() == [0] * 6
    assert pseudo_labels(features, logits, 10).tolist() == [0, 0, 0, 0, 1, 1]


def test_alignment_loss():
    rows = torch.tensor([[0.0, 0], [2, 4]])  # mean (1, 2), covariance ((2, 4), (4, 8))
    origin = Moments(torch.zeros(2), torch.zeros(2, 2))
    assert distances(origin, moments(rows)).tolist() == [5 / 2, 100 / 16]
    expected = 3 * (100 / 16) / 0.25 + (3 / 2) * (5 / 2) / 0.5
    assert alignment_loss(rows, Summary(*origin, torch.tensor([0.5, 0.25])), 3) == pytest.approx(expected)


@given(st.integers(2, 9), st.integers(3, 6))
def test_summary_pools_all_chunks_but_the_first(size, count):
    rows = torch.randn(size * count, 3, generator=torch.Generator().manual_seed(size), dtype=torch.float64)
    summary, (first, *later) = summarise(rows, size), rows.split(size)
    torch.testing.assert_close(summary.mean, rows[size:].mean(0))
    torch.testing.assert_close(summary.covariance, rows[size:].T.cov())
    of_means = [(chunk.mean(0) - first.mean(0)).square().sum() / 3 for chunk in later]
    torch.testing.assert_close(summary.noise[0], torch.stack(of_means).mean())


def test_queue_waits_until_full_and_never_counts_a_batch_twice():
    queue = Queue(capacity=2)
    batches = [torch.tensor([[float(value)]], requires_grad=True) for value in range(4)]
    assert [queue.extended(batch).flatten().tolist() for batch in batches] == [[0], [1], [2, 1, 0], [3, 2, 1]]
    assert not queue.rows.requires_grad


def test_mixed_batch_statistics():
    layer, batch = nn.BatchNorm2d(1, eps=1e-9).eval(), torch.tensor([2.0, 6]).view(2, 1, 1, 1)  # mean 4, variance 4
    for weight, expected in ((0, [2, 6]), (0.25, [1 / 1.75**0.5, 5 / 1.75**0.5]), (1, [-1, 1])):
        with batch_statistics(layer, 2, weight):
            assert layer(batch).flatten().tolist() == pytest.approx(expected)
    assert (layer.running_mean.item(), layer.running_var.item()) == (0, 1)


def test_lame_reaches_its_fixed_point_and_moves_the_undecided():
    affinity = neighbour_affinity(torch.tensor([[1.0, 0], [1, 0.1], [0, 1]]), 1)
    assert affinity.tolist() == [[0, 1, 0], [1, 0, 0], [0, 1, 0]]
    given = torch.tensor([[0.95, 0.05], [0.45, 0.55], [0.01, 0.99]])
    assigned = laplacian_assignment(given, affinity)
    torch.testing.assert_close(assigned, (given.log() + affinity @ assigned).softmax(1), atol=1e-4, rtol=0)
    assert assigned.argmax(1).tolist() == [0, 0, 1]


def test_em_finds_a_planted_prior_and_no_shift_where_there_is_none():
    # A test that is right 80% of the time reads positive on 0.8 x 0.75 + 0.2 x 0.25 = 65% of this stream.
    even, positive, negative = torch.tensor([0.5, 0.5]), [0.8, 0.2], [0.2, 0.8]
    assert estimate_prior(torch.tensor([positive] * 13 + [negative] * 7), even, 0)[0] == pytest.approx(0.75, abs=1e-3)
    assert estimate_prior(torch.tensor([positive, negative]), even, 0).tolist() == pytest.approx([0.5, 0.5])


def test_calibration_recovers_a_temperature():
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(5000, 4, generator=generator)
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    temperature, bias = calibrate(3 * logits, labels)
    assert temperature == pytest.approx(3, rel=0.1) and bias.abs().max() < 0.15


def test_photos_of_one_burst_are_not_pushed_apart():
    projections = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))
    assert contrastive_loss(projections, bursts=torch.arange(3)) == contrastive_loss(projections)
    assert contrastive_loss(projections, bursts=torch.zeros(3)) == 0
