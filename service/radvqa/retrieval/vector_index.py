"""The stored FAISS index of whitened image features, searched by cosine similarity."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import faiss
import numpy as np
from numpy.typing import NDArray

from radvqa.retrieval.cases import Indices

Vectors = NDArray[np.float32]

INDEX_FILE = "cases.faiss"
WHITENING_FILE = "whitening.npz"

# An exact scan of this many values takes a few milliseconds. A larger index is an inverted file (IVF).
MAX_EXACT_VALUES = 2**24
_PROBED_LIST_COUNT = 32


@dataclass(frozen=True)
class Whitening:
    mean: Vectors  # [feature dimensions]
    projection: Vectors  # [embedding dimensions, feature dimensions]


def compute_embeddings(features: Vectors, whitening: Whitening | None) -> Vectors:
    """Return unit vectors whose dot product is the similarity: [images, embedding dimensions]."""
    if whitening is not None:
        features = (features - whitening.mean) @ whitening.projection.T
    norms = np.linalg.norm(features, axis=1, keepdims=True)
    return np.asarray(features / np.maximum(norms, 1e-12), np.float32)


class VectorIndex:
    def __init__(self, index: faiss.Index, whitening: Whitening | None = None) -> None:
        self._index = index
        self.whitening = whitening
        self.dimensions = int(index.d)
        self.is_exact = faiss.try_extract_index_ivf(index) is None

    @classmethod
    def build(
        cls, embeddings: Vectors, whitening: Whitening | None = None, max_exact_values: int = MAX_EXACT_VALUES
    ) -> Self:
        """Index `embeddings`, [cases, dimensions], which `compute_embeddings` made with `whitening`."""
        count, dimensions = embeddings.shape
        is_exact = embeddings.size <= max_exact_values
        layout = "SQfp16" if is_exact else f"IVF{math.isqrt(count)},SQfp16"
        index = faiss.index_factory(dimensions, layout, faiss.METRIC_INNER_PRODUCT)
        if not is_exact:
            inverted_file = faiss.extract_index_ivf(index)
            inverted_file.cp.max_points_per_centroid = 64
            index.train(embeddings)
            inverted_file.nprobe = _PROBED_LIST_COUNT
            inverted_file.make_direct_map()
        index.add(embeddings)
        return cls(index, whitening)

    @classmethod
    def load(cls, bundle_directory: Path) -> Self:
        whitening = None
        if (bundle_directory / WHITENING_FILE).exists():
            with np.load(bundle_directory / WHITENING_FILE) as stored:
                whitening = Whitening(stored["mean"], stored["projection"])
        return cls(faiss.deserialize_index(np.fromfile(bundle_directory / INDEX_FILE, np.uint8)), whitening)

    def save(self, bundle_directory: Path) -> None:
        faiss.serialize_index(self._index).tofile(bundle_directory / INDEX_FILE)
        whitening_file = bundle_directory / WHITENING_FILE
        whitening_file.unlink(missing_ok=True)
        if self.whitening is not None:
            np.savez(whitening_file, mean=self.whitening.mean, projection=self.whitening.projection)

    def __len__(self) -> int:
        return int(self._index.ntotal)

    def get_vectors(self, indices: Indices) -> Vectors:
        """Return the stored embeddings of the given cases: [len(indices), dimensions]."""
        faiss.omp_set_num_threads(1)
        return np.asarray(self._index.reconstruct_batch(indices))

    def search(self, embeddings: Vectors, count: int) -> tuple[Indices, Vectors]:
        """Return the nearest cases' indices, padded with `NO_INDEX`, and similarities: [images, count]."""
        faiss.omp_set_num_threads(1)  # It holds only for the calling thread.
        similarities, indices = self._index.search(embeddings, count)
        return indices, similarities
