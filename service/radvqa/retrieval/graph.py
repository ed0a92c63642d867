"""The retrieval graph: whitening, the scan of the cases, top-k, each label's best similarity, and detectors.

The graph is generic in every size, and a bundle's arrays are bound to it as inputs. So adding cases needs
no export, and the search runs batched on the device that computed the features.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from radvqa.bundle.manifest import Manifest
from radvqa.retrieval.cases import NEIGHBOR_COUNT, NO_INDEX, Case, Indices, build_label_table
from radvqa.retrieval.reranking import CANDIDATE_COUNT
from radvqa.retrieval.vector_index import VectorIndex, Vectors

GRAPH_FILE = Path(__file__).with_name("retrieval.onnx")
WHITENED_GRAPH_FILE = Path(__file__).with_name("retrieval_whitened.onnx")

# Below any cosine similarity.
_LOWEST_SIMILARITY = -2.0


@dataclass(frozen=True, slots=True)
class RetrievalOutput:
    """A batch of results. `ModelOutput` describes one row of each array."""

    detector_logits: Vectors
    neighbor_indices: Indices
    neighbor_similarities: Vectors
    label_similarities: Vectors


def get_label_slices(manifest: Manifest, labels: Mapping[str, Sequence[str]]) -> dict[str, slice]:
    """Return each ranked task's part of `label_similarities`."""
    slices, start = {}, 0
    for name, task in manifest.tasks.items():
        if task.type == "retrieval_ranked":
            slices[name] = slice(start, start := start + len(labels[name]))
    return slices


class Retriever:
    """A bundle's inputs to the retrieval graph, and the step that completes the graph's outputs.

    Attributes:
        graph_file: The graph to run, with the input `features`: float32 [batch, dimensions].
        constants: Its other inputs, by name.
        output_names: The outputs that `complete_outputs` reads.
    """

    def __init__(
        self,
        manifest: Manifest,
        labels: Mapping[str, Sequence[str]],
        cases: Sequence[Case],
        index: VectorIndex,
    ) -> None:
        self._case_count = len(cases)
        self._label_slices = get_label_slices(manifest, labels)
        label_count = max((span.stop for span in self._label_slices.values()), default=0)
        self._case_indices, self._label_indices = _list_memberships(cases, labels, self._label_slices)
        # The graph gets one further label, with one case, so that none of its inputs is empty.
        floors = np.zeros(label_count + 1, np.float32)
        floors[self._label_indices] = _LOWEST_SIMILARITY
        # An index that is too large to scan stays in FAISS, and the graph scans none of its cases.
        self._large_index = None if index.is_exact else index
        scanned_count = self._case_count if index.is_exact else 0
        is_scanned = self._case_indices < scanned_count
        case_matrix = np.zeros((index.dimensions, max(scanned_count, NEIGHBOR_COUNT)), np.float32)
        case_matrix[:, :scanned_count] = index.get_vectors(np.arange(scanned_count)).T

        whitening = index.whitening
        feature_count = len(whitening.mean) if whitening else index.dimensions
        detectors = manifest.detectors.values()
        weights = [detector.weights if detector else [0.0] * feature_count for detector in detectors]
        self.constants: dict[str, NDArray[Any]] = {
            "detector_weights": np.array(weights, np.float32),
            "detector_biases": np.array(
                [detector.bias if detector else 0 for detector in detectors], np.float32
            ),
            "case_matrix": case_matrix,
            "member_cases": np.append(self._case_indices[is_scanned], 0),
            "member_labels": np.append(self._label_indices[is_scanned], label_count),
            "label_floors": floors,
        }
        if whitening:
            self.constants |= {
                "mean": whitening.mean,
                "projection": np.ascontiguousarray(whitening.projection),
            }
        self.graph_file = WHITENED_GRAPH_FILE if whitening else GRAPH_FILE
        scan_outputs = ["neighbor_indices", "neighbor_similarities", "label_similarities"]
        self.output_names = ["detector_logits", *(scan_outputs if index.is_exact else ["embeddings"])]

    def complete_outputs(
        self, outputs: Mapping[str, NDArray[Any]], logits: Mapping[str, NDArray[np.float32]]
    ) -> RetrievalOutput:
        """Return a batch's results from the graph's `outputs`.

        `logits` has those of the ranked tasks that are asked about: [batch, labels] by task name.
        """
        if self._large_index is None:
            indices, similarities = outputs["neighbor_indices"], outputs["neighbor_similarities"]
            indices = np.where(indices < self._case_count, indices, NO_INDEX)
            return RetrievalOutput(
                outputs["detector_logits"], indices, similarities, outputs["label_similarities"]
            )

        indices, similarities = self._large_index.search(outputs["embeddings"], NEIGHBOR_COUNT)
        label_similarities = np.zeros((len(indices), len(self.constants["label_floors"])), np.float32)
        for row, embedding in enumerate(outputs["embeddings"]):
            # A candidate is among the classifier's best labels or the neighbors', so only those are measured.
            candidates = self._label_indices[np.isin(self._case_indices, indices[row])].tolist()
            for name in self._label_slices.keys() & logits.keys():
                best = np.argsort(-logits[name][row])[:CANDIDATE_COUNT]
                candidates += (self._label_slices[name].start + best).tolist()
            is_member = np.isin(self._label_indices, candidates)
            members = self._large_index.get_vectors(self._case_indices[is_member])
            label_indices = self._label_indices[is_member]
            label_similarities[row, label_indices] = _LOWEST_SIMILARITY
            np.maximum.at(label_similarities[row], label_indices, np.einsum("nd,d->n", members, embedding))
        return RetrievalOutput(outputs["detector_logits"], indices, similarities, label_similarities)


def _list_memberships(
    cases: Sequence[Case], labels: Mapping[str, Sequence[str]], label_slices: Mapping[str, slice]
) -> tuple[Indices, Indices]:
    """Return the case index and the label index of each label that a case has in a ranked task."""
    case_indices, label_indices = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for name, span in label_slices.items():
        table = build_label_table(cases, name, labels[name])
        case_indices.append(np.nonzero(table != NO_INDEX)[0])
        label_indices.append(table[table != NO_INDEX] + span.start)
    return np.concatenate(case_indices), np.concatenate(label_indices)
