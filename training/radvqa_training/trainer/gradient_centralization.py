"""Gradient centralization (Yong et al., 2020), which HCP-MIC's SGD uses."""

from collections.abc import Iterable

from torch import nn


def centralize_gradients(parameters: Iterable[nn.Parameter]) -> None:
    """Give the gradient of each output unit's weights a mean of zero. Biases and norms are unchanged."""
    for parameter in parameters:
        if parameter.grad is not None and parameter.dim() > 1:
            parameter.grad -= parameter.grad.mean(tuple(range(1, parameter.dim())), keepdim=True)
