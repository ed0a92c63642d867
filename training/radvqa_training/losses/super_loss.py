"""The SuperLoss curriculum (Castells et al., 2020): an example weighs less while its loss is high."""

import math

import torch
from torch import Tensor

NEWTON_STEP_COUNT = 10


def compute_super_loss(losses: Tensor, threshold: float, regularization: float) -> Tensor:
    """Return the minimum of (loss - threshold) * s + regularization * log(s)^2 over the confidence s."""
    excess = losses - threshold
    log_confidence = -_compute_lambert_w((excess.detach() / (2 * regularization)).clamp(min=-1 / math.e))
    return excess * log_confidence.exp() + regularization * log_confidence**2


def _compute_lambert_w(y: Tensor) -> Tensor:
    """Return the w >= -1 with w * exp(w) = y. SciPy's would copy every batch off the GPU."""
    w = y.log1p()  # Never below the root, so Newton's method converges monotonically.
    for _ in range(NEWTON_STEP_COUNT):
        w = w - (w - y * torch.exp(-w)) / (w + 1)
    return w
