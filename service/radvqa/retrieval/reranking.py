"""Retrieval-based candidate answer selection (HCP-MIC, section 4.3).

Of the five most probable labels, the one with the most similar training image comes first. Beyond the
paper, a bundle may keep the classifier's order when no case is similar enough.
"""

import numpy as np
from numpy.typing import NDArray

from radvqa.bundle.manifest import RetrievalSpec
from radvqa.retrieval.cases import Indices

CANDIDATE_COUNT = 5


def rerank_candidates(
    probabilities: NDArray[np.floating], label_similarities: NDArray[np.floating], spec: RetrievalSpec
) -> Indices:
    """Return the indices of each image's five candidate labels, in final order: [images, candidates].

    Args:
        probabilities: [images, labels].
        label_similarities: Of the nearest case with each label, or 0 if it has none: [images, labels].
        spec: When to keep the order of `probabilities`.
    """
    rows = np.arange(len(probabilities))[:, np.newaxis]
    count = min(CANDIDATE_COUNT, probabilities.shape[1])
    candidates = np.argpartition(-probabilities, count - 1, axis=1)[:, :count]
    candidates = candidates[rows, np.argsort(-probabilities[rows, candidates], axis=1, stable=True)]

    similarities = label_similarities[rows, candidates]
    keeps_order = similarities.max(axis=1) < spec.min_similarity
    if spec.skip_above is not None:
        top_probabilities = probabilities[rows, candidates]
        keeps_order |= top_probabilities[:, 0] / top_probabilities.sum(axis=1) > spec.skip_above
    reranked = candidates[rows, np.argsort(-similarities, axis=1, stable=True)]
    return np.where(keeps_order[:, np.newaxis], candidates, reranked)
