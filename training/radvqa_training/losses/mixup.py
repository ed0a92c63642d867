"""Dataset improvement 2.3: mixup (Zhang et al., 2018), drawn anew for each batch."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Mixtures:
    """Each example's target, as a weighted sum of samples' targets. Both tensors are [examples, parts]."""

    indices: Tensor
    weights: Tensor

    def __getitem__(self, examples: Tensor) -> Self:
        return type(self)(self.indices[examples], self.weights[examples])

    def mix_with(self, other: Self, weight: float) -> Self:
        """Return `weight` times these mixtures plus `1 - weight` times `other`."""
        weights = torch.cat([weight * self.weights, (1 - weight) * other.weights], dim=1)
        return type(self)(torch.cat([self.indices, other.indices], dim=1), weights)

    def get_dominant_indices(self) -> Tensor:
        return self.indices.gather(1, self.weights.argmax(1, keepdim=True))[:, 0]


def mix_batch(inputs: Tensor, mixtures: Mixtures, alpha: float) -> tuple[Tensor, Mixtures]:
    """Blend each input with its neighbor in the shuffled batch, by one draw from Beta(alpha, alpha)."""
    if not alpha:
        return inputs, mixtures
    weight = torch.distributions.Beta(alpha, alpha).sample().item()  # On the CPU: no synchronization.
    partners = torch.arange(len(inputs), device=inputs.device).roll(1)
    return weight * inputs + (1 - weight) * inputs[partners], mixtures.mix_with(mixtures[partners], weight)
