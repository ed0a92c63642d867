import math

import pytest
import torch
from scipy.optimize import minimize_scalar
from scipy.stats import beta, kstest
from torch import nn

from radvqa_training.losses.box_supervision import compute_box_loss, rasterize_boxes
from radvqa_training.losses.label_smoothing import compute_smoothed_loss
from radvqa_training.losses.mixup import Mixtures, mix_batch
from radvqa_training.losses.super_loss import compute_super_loss
from radvqa_training.models.bilateral_branch import ReversedSampler, compute_cumulative_alpha, join_branches
from radvqa_training.models.hierarchical_pooling import forward_intermediates
from radvqa_training.models.patch_dropout import drop_patches, restore_patches
from radvqa_training.models.patch_pooling import pool_attention, pool_log_sum_exp
from radvqa_training.trainer.gradient_centralization import centralize_gradients


@pytest.mark.parametrize(("epoch", "alpha"), [(1, 1.0), (6, 0.75), (10, 0.19)])
def test_cumulative_alpha_over_epochs_falls_as_parabola(epoch, alpha):
    assert compute_cumulative_alpha(epoch, 10) == pytest.approx(alpha)


def test_join_branches_with_alpha_scales_by_twice_the_weights():
    assert join_branches(torch.ones(1, 1), torch.ones(1, 1), 0.75).tolist() == [[1.5, 0.5]]


def test_reversed_sampler_with_unequal_classes_draws_by_inverse_size():
    classes = torch.tensor([0, 2, 2, 5, 5, 5, 5])
    drawn = ReversedSampler(torch.arange(10, 17), classes).sample_indices(100_000)
    class_probabilities = torch.tensor([1, 1 / 2, 1 / 4]) / 1.75
    expected = (class_probabilities / torch.tensor([1, 2, 4])).repeat_interleave(torch.tensor([1, 2, 4]))
    assert torch.allclose(drawn.bincount()[10:] / len(drawn), expected, atol=0.005)


def test_smoothed_loss_with_exact_label_spreads_epsilon_over_others():
    logits = torch.randn(1, 5)
    target = torch.tensor([[0.05, 0.8, 0.05, 0.05, 0.05]])
    expected = nn.functional.cross_entropy(logits, target, reduction="none")
    torch.testing.assert_close(compute_smoothed_loss(logits, target > 0.5, 0.2), expected)


def test_smoothed_loss_with_partial_label_sums_its_probabilities():
    logits = torch.tensor([[0.1, 0.2, 0.7]]).log()
    assert compute_smoothed_loss(logits, torch.tensor([[True, True, False]]), 0).item() == pytest.approx(
        -math.log(0.3)
    )


def test_smoothed_loss_with_all_labels_allowed_has_no_gradient():
    logits = torch.randn(2, 3, requires_grad=True)
    compute_smoothed_loss(logits, torch.ones(2, 3, dtype=torch.bool), 0.1).sum().backward()
    assert logits.grad.abs().max() < 1e-6


def create_unmixed(count):
    return Mixtures(torch.arange(count)[:, None], torch.ones(count, 1))


def test_mix_batch_inputs_and_targets_have_same_weights():
    images = torch.rand(6, 4)
    mixed, mixtures = mix_batch(images, create_unmixed(6), alpha=2.0)
    assert torch.allclose(mixed, (images[mixtures.indices] * mixtures.weights[..., None]).sum(1))
    assert torch.allclose(mixtures.weights.sum(1), torch.ones(6))
    assert (mixtures.indices[:, 0] != mixtures.indices[:, 1]).all()


def test_mix_batch_weight_follows_beta_distribution():
    weights = [mix_batch(torch.zeros(2), create_unmixed(2), 0.4)[1].weights[0, 0].item() for _ in range(500)]
    assert kstest(weights, beta(0.4, 0.4).cdf).pvalue > 0.01


@pytest.mark.parametrize("loss", [1.5, 1.9, 2.0, 3.0, 40.0])
def test_super_loss_value_and_gradient_match_numeric_minimum(loss):
    best = minimize_scalar(
        lambda log: (loss - 2) * math.exp(log) + 0.8 * log**2, bounds=(-10, 1), method="bounded"
    )
    losses = torch.tensor([loss], requires_grad=True)
    value = compute_super_loss(losses, threshold=2, regularization=0.8)
    value.backward()
    assert value.item() == pytest.approx(best.fun, abs=1e-4)
    assert losses.grad.item() == pytest.approx(math.exp(best.x), abs=1e-3)


def test_super_loss_for_easiest_example_weighs_gradient_by_e():
    losses = torch.zeros(1, requires_grad=True)
    compute_super_loss(losses, threshold=7, regularization=0.25).backward()
    assert losses.grad.item() == pytest.approx(math.e, rel=0.01)


def test_forward_intermediates_with_chosen_blocks_pools_them():
    output, pooled = forward_intermediates([torch.square] * 3, torch.tensor([1.0, 2.0]), {1, 3}, torch.mean)
    assert output.tolist() == [1, 256]
    assert pooled == [2.5, 128.5]


def test_centralize_gradients_centers_filters_and_keeps_biases():
    layer = nn.Conv2d(2, 3, 2)
    layer(torch.rand(1, 2, 4, 4)).square().sum().backward()
    weights, biases = layer.weight.grad.clone(), layer.bias.grad.clone()
    centralize_gradients(layer.parameters())
    assert torch.allclose(layer.weight.grad, weights - weights.mean((1, 2, 3), keepdim=True))
    assert torch.equal(layer.bias.grad, biases)


def test_patch_pooling_of_known_logits_matches_definition():
    logits = torch.tensor([1.0, 3.0]).log()
    assert pool_log_sum_exp(logits).item() == pytest.approx(math.log(2))
    assert pool_attention(logits).item() == pytest.approx(0.75 * math.log(3))


def test_restore_patches_after_dropout_puts_each_at_its_position():
    tokens = torch.arange(-1.0, 16).expand(3, 17)[..., None]
    remaining, order = drop_patches(tokens, num_prefix_tokens=1, fraction=0.75)
    restored = restore_patches(remaining[:, 1:].transpose(1, 2), order)[:, 0]
    is_visible = restored.isfinite()
    assert remaining[:, 0, 0].tolist() == [-1] * 3
    assert is_visible.sum(1).tolist() == [4] * 3
    assert torch.equal(restored[is_visible], tokens[:, 1:, 0][is_visible])


@pytest.mark.parametrize(("x_scale", "column"), [(1, 0), (-1, 3)])
def test_rasterize_boxes_with_flip_mirrors_the_box(x_scale, column):
    tiny_box = torch.tensor([[[-0.8, 0.3, 0.01, 0.01]]])
    transform = torch.tensor([[[x_scale, 0, 0], [0, 1.0, 0]]])
    assert rasterize_boxes(tiny_box, transform, (4, 4))[0, 0].nonzero().tolist() == [[2, column]]


def test_box_loss_counts_only_labels_with_a_visible_box():
    logits = torch.tensor([1.0, 1, 2, 0]).log().view(1, 1, 2, 2).repeat(1, 3, 1, 1).requires_grad_()
    masks = torch.zeros(1, 3, 2, 2, dtype=torch.bool)
    masks[0, 0, 0, 0] = masks[0, 1, 1, 1] = True  # The second box holds only a dropped patch.
    loss = compute_box_loss(logits, masks)
    loss.backward()
    assert loss.item() == pytest.approx(math.log(4))
    assert logits.grad.isfinite().all()
