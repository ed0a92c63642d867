"""A task's outputs for images whose case the network was not trained on, and their nearest indexed cases."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from radvqa.retrieval.cases import NEIGHBOR_COUNT, NO_INDEX, Case, Indices, build_label_table
from radvqa.tasks.probabilities import Floats
from radvqa_training.calibration.binary import BinaryExamples
from radvqa_training.config.tasks import TaskDefinition
from radvqa_training.data.records import Sample

CHUNK_SIZE = 512  # Queries whose similarities to all cases are in memory at once.


@dataclass(frozen=True)
class HeldOutSet:
    """Every array has one row for each sample."""

    samples: Sequence[Sample]
    logits: Floats
    cases: Indices  # Equal for the images of one patient.
    side_features: Floats  # [samples, labels, features]; no features without patch logits.

    def __getitem__(self, mask: ArrayLike) -> Self:
        selection = np.asarray(mask, bool)
        samples = list(compress(self.samples, selection))
        return type(self)(
            samples, self.logits[selection], self.cases[selection], self.side_features[selection]
        )

    def build_binary_examples(self, logits: Floats, states: Sequence[bool | None]) -> BinaryExamples:
        """Return the samples whose state is known."""
        sources = np.array([sample.image.source for sample in self.samples], np.str_)
        examples = BinaryExamples(logits, np.array(list(map(bool, states)), bool), self.cases, sources)
        return examples[np.array([state is not None for state in states], bool)]


@dataclass(frozen=True)
class Neighbors:
    """What the retrieval graph would return for each query."""

    labels: Indices  # [queries, neighbors, largest label set]
    similarities: Floats  # [queries, neighbors]
    label_similarities: Floats  # [queries, labels]
    background_similarities: Floats  # [queries]


@dataclass(frozen=True)
class HeldOutIndex:
    """The case index as each round's network would build it.

    Attributes:
        embeddings: By round: unit vectors, [cases, dimensions].
        rounds: The round that holds each case out, or -1.
        groups: Equal for the cases of one patient.
    """

    cases: Sequence[Case]
    embeddings: Sequence[Floats]
    rounds: Indices
    groups: Indices

    def search(
        self, rows: Indices, task: TaskDefinition, is_background: NDArray[np.bool_], hide_same_patient: bool
    ) -> Neighbors:
        """Search with the cases at `rows`, each in the round that held it out and hidden from itself."""
        label_table = build_label_table(self.cases, task.name, task.labels)
        case_rows, slots = np.nonzero(label_table != NO_INDEX)
        order = np.argsort(label_table[case_rows, slots], stable=True)
        indexed_labels, starts = np.unique(label_table[case_rows, slots][order], return_index=True)
        count = min(NEIGHBOR_COUNT, len(self.cases))
        indices, similarities = (
            np.zeros((len(rows), count), np.int64),
            np.zeros((len(rows), count), np.float32),
        )
        label_similarities = np.zeros((len(rows), len(task.labels)), np.float32)
        keys = self.groups if hide_same_patient else np.arange(len(self.cases))
        for round_index, embeddings in enumerate(self.embeddings):
            queries = np.flatnonzero(self.rounds[rows] == round_index)
            for chunk in np.array_split(queries, 1 + len(queries) // CHUNK_SIZE):
                matrix = embeddings[rows[chunk]] @ embeddings.T
                matrix[keys[rows[chunk], np.newaxis] == keys] = -np.inf
                indices[chunk] = np.argpartition(-matrix, count - 1, axis=1)[:, :count]
                similarities[chunk] = np.take_along_axis(matrix, indices[chunk], axis=1)
                maxima = np.maximum.reduceat(matrix[:, case_rows[order]], starts, axis=1)
                label_similarities[np.ix_(chunk, indexed_labels)] = np.where(np.isinf(maxima), 0, maxima)
        background = np.where(is_background[indices], similarities, 0).max(axis=1, initial=0)
        return Neighbors(label_table[indices], similarities, label_similarities, background)
