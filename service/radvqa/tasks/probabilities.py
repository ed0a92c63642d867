"""From logits and nearest cases to probabilities. Serving and calibration share these batch functions."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from radvqa.bundle.spec import LogisticModel
from radvqa.bundle.tasks import ClassCalibration
from radvqa.retrieval.cases import NO_INDEX, Indices

Floats = NDArray[np.floating]


def compute_softmax(logits: ArrayLike, temperature: float = 1.0) -> Floats:
    """Return `softmax(logits / temperature)` over the last axis, in float64."""
    scores = np.asarray(logits, np.float64) / temperature
    weights: Floats = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def compute_sigmoid(logits: ArrayLike) -> Floats:
    """Return the sigmoid in float64, in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(np.asarray(logits, np.float64) / 2)


def compute_log_odds(probabilities: ArrayLike) -> Floats:
    clipped = np.minimum(np.maximum(probabilities, 1e-6), 1 - 1e-6)
    return np.asarray(np.log(clipped / (1 - clipped)))


def predict_probability(model: LogisticModel, features: ArrayLike) -> Floats:
    """Apply a logistic model to `features`, [..., weights]."""
    return compute_sigmoid(np.einsum("...i,i->...", np.asarray(features), model.weights) + model.bias)


def compute_class_probabilities(
    logits: Floats, calibration: ClassCalibration, labels: Sequence[str]
) -> Floats:
    """Apply the temperature and offsets to `logits`, [images, logits], and return [images, labels].

    Labels that came with added cases have no logit. They get 0, so only neighbors can vote for them.
    """
    scores = logits.astype(np.float64) / calibration.temperature
    for label, offset in calibration.offsets.items():
        scores[:, labels.index(label)] += offset
    probabilities = np.zeros((len(logits), len(labels)))
    probabilities[:, : logits.shape[1]] = compute_softmax(scores)
    return probabilities


def compute_neighbor_votes(
    priors: Floats, neighbor_labels: Indices, neighbor_similarities: Floats, temperature: float
) -> Floats:
    """Return the distribution of the nearest cases' labels: [images, labels].

    Args:
        priors: The classifier's probabilities, [images, labels]. A case with several possible labels splits
            its vote in their proportions, and an image with no labeled neighbor keeps them.
        neighbor_labels: `label_table[neighbor_indices]`: [images, neighbors, largest label set].
        neighbor_similarities: [images, neighbors].
        temperature: A case's vote is `exp((similarity - 1) / temperature)`.
    """
    flat_indices = np.arange(0, priors.size, priors.shape[1])[:, None, None] + np.maximum(neighbor_labels, 0)
    fractions = (priors.ravel()[flat_indices] + 1e-9) * (neighbor_labels != NO_INDEX)
    weights = np.exp((neighbor_similarities.astype(np.float64) - 1) / temperature)
    fractions *= (weights / np.maximum(fractions.sum(axis=2), 1e-9))[:, :, np.newaxis]
    votes = np.bincount(flat_indices.ravel(), fractions.ravel(), priors.size).reshape(priors.shape)
    totals = votes.sum(axis=1, keepdims=True)
    return np.asarray(np.divide(votes, totals, out=priors.copy(), where=totals > 0))


def mix_neighbor_votes(
    probabilities: Floats,
    neighbor_labels: Indices,
    neighbor_similarities: Floats,
    calibration: ClassCalibration,
) -> Floats:
    """Return the calibrated mixture of `probabilities` and their `compute_neighbor_votes`."""
    if not calibration.neighbor_weight:
        return probabilities
    temperature = calibration.neighbor_temperature
    votes = compute_neighbor_votes(probabilities, neighbor_labels, neighbor_similarities, temperature)
    return probabilities + calibration.neighbor_weight * (votes - probabilities)
