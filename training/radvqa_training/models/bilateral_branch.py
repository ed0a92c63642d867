"""HCP-MIC 4.2: the bilateral-branch network (Zhou et al., 2020) and its cumulative learning.

Image A, from the uniform shuffle, takes the conventional branch; image B, from the reversed sampler,
takes the re-balancing branch. The loss moves from A to B as alpha falls.
"""

import torch
from torch import Tensor


def compute_cumulative_alpha(epoch: int, epoch_count: int) -> float:
    """Return the conventional branch's weight in an epoch, counted from 1."""
    return 1 - ((epoch - 1) / epoch_count) ** 2


def join_branches(conventional: Tensor, rebalancing: Tensor, alpha: float) -> Tensor:
    """Return the classifier's input in training. At `alpha` 0.5 it equals the input at inference."""
    return torch.cat([2 * alpha * conventional, 2 * (1 - alpha) * rebalancing], dim=1)


class ReversedSampler:
    """Draws a class with weight 1/n, then one of its n examples, with replacement. It runs on the CPU."""

    def __init__(self, example_indices: Tensor, classes: Tensor) -> None:
        self._example_indices = example_indices.cpu()
        weights = classes.bincount()[classes].double().cpu() ** -2
        self._cumulative_weights = (weights.cumsum(0) / weights.sum())[:-1]

    def sample_indices(self, count: int) -> Tensor:
        quantiles = torch.rand(count, dtype=torch.float64)
        return self._example_indices[torch.searchsorted(self._cumulative_weights, quantiles)]
