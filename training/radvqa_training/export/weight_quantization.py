"""Quantization of one linear layer, `inputs @ weights + bias`, from the statistics of its inputs.

A few of a transformer's channels are so large that, on one common scale, the others would round to zero. So
each channel's range is first migrated between the inputs and the weights (SmoothQuant, Xiao et al., 2023).
Each weight's rounding error is then compensated by the weights rounded after it (GPTQ, Frantar et al., 2023).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

MAX_WEIGHT = 63  # 7 bits: with 8, AVX2's sums of two products can saturate.
MIGRATION_STRENGTHS = np.linspace(0, 1, 11, dtype=np.float32)
EPSILON = 1e-8


class ChannelStatistics:
    """Running statistics of the last axis of a tensor."""

    def __init__(self, width: int) -> None:
        self.count = 0
        self.minimum, self.maximum = np.full(width, np.inf, np.float32), np.full(width, -np.inf, np.float32)
        self._sum, self._gram_matrix = np.zeros(width), np.zeros((width, width))

    def add_batch(self, tensor: Floats) -> None:
        rows = tensor.reshape(-1, tensor.shape[-1])
        self.count += len(rows)
        self.minimum = np.minimum(self.minimum, rows.min(0))
        self.maximum = np.maximum(self.maximum, rows.max(0))
        self._sum += rows.sum(0)
        self._gram_matrix += rows.T @ rows

    @property
    def mean(self) -> NDArray[np.float64]:
        return self._sum / self.count

    def estimate_covariance(self) -> NDArray[np.float64]:
        """Return the covariance, shrunk toward its diagonal the more the fewer rows were added."""
        covariance = self._gram_matrix / self.count - np.outer(self.mean, self.mean)
        variance = covariance.diagonal().clip(0) + 1e-4 * self.mean**2 + EPSILON
        shrinkage = max(0.01, len(variance) / (len(variance) + self.count))
        return np.asarray((1 - shrinkage) * covariance + shrinkage * np.diag(variance))


@dataclass(frozen=True)
class QuantizedLinear:
    """`((inputs - centers) / divisors) @ (weights * weight_scales) + bias`"""

    centers: Floats
    divisors: Floats
    input_scale: float
    input_zero_point: int
    weights: NDArray[np.int8]
    weight_scales: Floats
    bias: Floats


def quantize_linear(
    weights: Floats, bias: Floats, inputs: ChannelStatistics, center: bool
) -> QuantizedLinear:
    centers = (inputs.minimum + inputs.maximum) / 2 if center else np.zeros_like(inputs.minimum)
    minimum, maximum = inputs.minimum - centers, inputs.maximum - centers
    covariance = inputs.estimate_covariance()
    magnitudes = np.maximum(-minimum, maximum)
    # A channel that was near zero in calibration may be active on other images.
    magnitudes = np.maximum(magnitudes, np.median(magnitudes) + EPSILON)
    row_norms = np.sqrt(np.square(weights).mean(1)) + EPSILON

    def compute_input_range(divisors: Floats) -> tuple[float, float]:
        lowest = min(0.0, float((minimum / divisors).min()))
        return lowest, (max(EPSILON, float((maximum / divisors).max())) - lowest) / 255

    def estimate_noise(divisors: Floats) -> float:
        scaled = weights * divisors[:, None]
        input_noise = compute_input_range(divisors)[1] ** 2 * np.square(scaled).sum()
        input_variance = (covariance.diagonal() / divisors**2).sum()
        weight_noise = np.square(compute_column_scales(scaled)).sum() * input_variance
        return float(input_noise + weight_noise / 3)  # Compensation removes much of the weights' noise.

    candidates = (magnitudes**strength / row_norms ** (1 - strength) for strength in MIGRATION_STRENGTHS)
    divisors = min(candidates, key=estimate_noise)
    lowest, input_scale = compute_input_range(divisors)
    scaled = weights * divisors[:, None]
    scales = compute_column_scales(scaled)
    quantized = _round_with_compensation(scaled / scales, covariance / np.outer(divisors, divisors))
    # The bias absorbs the centering, and the shift that rounding gives each output's mean.
    bias = bias + inputs.mean @ weights - ((inputs.mean - centers) / divisors) @ (quantized * scales)
    zero_point = round(-lowest / input_scale)
    return QuantizedLinear(
        centers, divisors, input_scale, zero_point, quantized, scales, bias.astype(np.float32)
    )


def compute_column_scales(weights: Floats, max_value: int = MAX_WEIGHT) -> Floats:
    scales: Floats = np.maximum(np.abs(weights).max(0), EPSILON) / max_value
    return scales


def _round_with_compensation(weights: Floats, covariance: NDArray[np.float64]) -> NDArray[np.int8]:
    order = np.argsort(covariance.diagonal())  # Rounded from the end, so the highest variance goes first.
    factor = np.linalg.cholesky(covariance[np.ix_(order, order)])
    feedback = (factor / factor.diagonal()).T.astype(np.float32, order="C")
    quantized, errors = np.empty(weights.shape, np.int8), np.zeros_like(weights, order="C")
    for index, row in reversed(list(enumerate(order))):
        target = weights[row] + feedback[index, index + 1 :] @ errors[index + 1 :]
        quantized[row] = np.rint(target).clip(-MAX_WEIGHT, MAX_WEIGHT)
        errors[index] = weights[row] - quantized[row]
    return quantized
