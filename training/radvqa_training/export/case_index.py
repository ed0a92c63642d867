"""Labeled features become the cases that retrieval searches."""

from collections.abc import Collection, Sequence

import numpy as np
from sklearn.decomposition import PCA

from radvqa.retrieval.cases import Case
from radvqa.retrieval.vector_index import Vectors, Whitening
from radvqa_training.config.stages import IndexSettings
from radvqa_training.data.identifiers import get_case_id
from radvqa_training.data.records import Sample

# The variance along a direction is estimated from at least this many images.
MIN_IMAGES_PER_DIMENSION = 4


def build_cases(samples: Sequence[Sample], task_names: Collection[str]) -> list[Case]:
    return [
        Case(
            get_case_id(sample.image),
            {name: sorted(labels) for name, labels in sample.labels.items() if name in task_names},
        )
        for sample in samples
    ]


def fit_whitening(features: Vectors, settings: IndexSettings) -> Whitening | None:
    """Fit PCA whitening, without which modality and plane dominate the cosine and hide the case."""
    if settings.dimensions is None:
        return None
    count = min(settings.dimensions, features.shape[1], max(2, len(features) // MIN_IMAGES_PER_DIMENSION))
    pca = PCA(count, random_state=0).fit(features)
    variances = pca.explained_variance_ / pca.explained_variance_[0] + 1e-6
    projection = pca.components_ / variances[:, np.newaxis] ** (settings.whitening / 2)
    return Whitening(pca.mean_.astype(np.float32), projection.astype(np.float32))
