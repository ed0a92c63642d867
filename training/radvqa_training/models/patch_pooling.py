"""Multiple-instance pooling: a logit for each label from that label's logit at each patch."""

import math
from collections.abc import Callable

import torch
from torch import Tensor


def pool_log_sum_exp(patch_logits: Tensor) -> Tensor:
    """Return the log of the mean exponential over the last axis (Pinheiro and Collobert, 2015)."""
    # Spelled out so that the fp16 graph cannot overflow.
    peak = patch_logits.amax(-1, keepdim=True).detach()
    return (patch_logits - peak).exp().sum(-1).log() + peak[..., 0] - math.log(patch_logits.shape[-1])


def pool_attention(patch_logits: Tensor) -> Tensor:
    """Return the mean over the last axis, weighted by its own softmax."""
    return (patch_logits.softmax(-1) * patch_logits).sum(-1)


def arrange_in_grid(patch_values: Tensor) -> Tensor:
    """Return [..., rows, columns] for [..., patches] of a square image."""
    side = math.isqrt(patch_values.shape[-1])
    return torch.unflatten(patch_values, -1, (side, side))


PATCH_POOLING: dict[str, Callable[[Tensor], Tensor]] = {
    "log_sum_exp": pool_log_sum_exp,
    "attention": pool_attention,
}
