"""Patch dropout (Liu et al., 2023), which keeps each patch's position so that boxes can supervise it."""

import torch
from torch import Tensor
from torch.nn import functional


def drop_patches(tokens: Tensor, num_prefix_tokens: int, fraction: float) -> tuple[Tensor, Tensor]:
    """Shuffle each image's patch tokens, and drop the last `fraction` of them.

    Returns:
        The prefix tokens followed by the remaining patch tokens, and the permutation, [batch, patches].
    """
    prefix, patches = tokens[:, :num_prefix_tokens], tokens[:, num_prefix_tokens:]
    order = torch.rand(patches.shape[:2], device=tokens.device).argsort(1)
    kept_count = max(1, round(patches.shape[1] * (1 - fraction)))
    return torch.cat([prefix, patches.take_along_dim(order[:, :kept_count, None], dim=1)], dim=1), order


def restore_patches(patch_logits: Tensor, order: Tensor) -> Tensor:
    """Return [batch, labels, patches] in the image's order, with -inf at the dropped patches."""
    padded = functional.pad(patch_logits, (0, order.shape[1] - patch_logits.shape[2]), value=-torch.inf)
    return padded.take_along_dim(order.argsort(1)[:, None], dim=2)
