"""The indexed cases together with their embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from radvqa.retrieval.cases import Case, load_cases, save_cases
from radvqa.retrieval.vector_index import VectorIndex, Vectors, compute_embeddings


@dataclass(frozen=True)
class CaseIndex:
    """`cases[i]` describes row `i` of `index`."""

    cases: Sequence[Case]
    index: VectorIndex

    @classmethod
    def load(cls, bundle_directory: Path) -> Self:
        return cls(load_cases(bundle_directory), VectorIndex.load(bundle_directory))

    def save(self, bundle_directory: Path) -> None:
        save_cases(bundle_directory, self.cases)
        self.index.save(bundle_directory)

    def add_cases(self, cases: Sequence[Case], features: Vectors) -> Self:
        """Return the index with `cases` too. `features`, [cases, dimensions], are not yet whitened."""
        whitening = self.index.whitening
        embeddings = [
            self.index.get_vectors(np.arange(len(self.index))),
            compute_embeddings(features, whitening),
        ]
        return type(self)([*self.cases, *cases], VectorIndex.build(np.concatenate(embeddings), whitening))
