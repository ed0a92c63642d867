"""Hierarchical pooling (Gong et al., 2021): average several stages over the image, and concatenate them."""

from collections.abc import Callable, Collection, Iterable

from torch import Tensor, nn


def forward_intermediates(
    blocks: Iterable[nn.Module],
    hidden: Tensor,
    pooled_blocks: Collection[int],
    pool: Callable[[Tensor], Tensor],
) -> tuple[Tensor, list[Tensor]]:
    """Return the last block's output, and the pooled output of each of `pooled_blocks`, counted from 1."""
    intermediates = []
    for number, block in enumerate(blocks, 1):
        hidden = block(hidden)
        if number in pooled_blocks:
            intermediates.append(pool(hidden))
    return hidden, intermediates
