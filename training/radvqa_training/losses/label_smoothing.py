"""Dataset improvement 2.2: label smoothing, extended to labels that are only known to lie in a set."""

import torch
from torch import Tensor


def compute_smoothed_loss(logits: Tensor, allowed: Tensor, smoothing: float) -> Tensor:
    """Return the cross-entropy with 1 - e on the allowed set as a whole, and e on the labels outside it.

    With one allowed label of M, each other has e / (M - 1), as in the paper; torch's own spreads e over
    all M. `allowed` is a mask over the last axis, which the result lacks.
    """
    log_probabilities = logits.float().log_softmax(-1)
    inside = torch.where(allowed, log_probabilities, -torch.inf).logsumexp(-1)
    if not smoothing:
        return -inside
    outside = torch.where(allowed, 0, log_probabilities).sum(-1) / (~allowed).sum(-1).clamp(min=1)
    return -(1 - smoothing) * inside - smoothing * outside
