"""The plain data that passes between the front end and the engine core, in one process or across two."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from radvqa.bundle.manifest import Precision
from radvqa.imaging.preprocessing import Pixels

Device = Literal["cpu", "cuda"]
DeviceChoice = Literal["auto", "cpu", "cuda"]
Tensors = dict[str, NDArray[np.float32]]

# A batch that has run for this long will not end, and only a restart frees its worker.
STUCK_BATCH_S = 120


@dataclass(frozen=True, slots=True)
class LoadedModel:
    """A bundle that an engine core has loaded.

    Attributes:
        key: Identifies it in a `ModelInput`.
        precision: Of the retrieval graph.
        device_note: Why the device choice `auto` did not take CUDA.
        is_first_load: False if the core already had it loaded for another API process.
    """

    key: int
    device: Device
    precision: Precision
    max_batch_size: int
    device_note: str | None = None
    is_first_load: bool = True


class GraphRequest(NamedTuple):
    """What to compute with one image graph.

    Attributes:
        output_names: The outputs to return. One that the graph lacks is left out.
        detector_indices: Into `ModelOutput.detector_logits`. A graph other than the retrieval graph
            runs only for a radiology image that is in one of these domains.
    """

    output_names: frozenset[str]
    detector_indices: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class ModelInput:
    """One image's work. Both mappings are by graph name; pixels are uint8 [size, size, 1 or 3]."""

    model_key: int
    graphs: dict[str, GraphRequest]
    pixels: dict[str, Pixels]


class RequestStats(NamedTuple):
    """How one input was scheduled. `compute_s` is its whole batch's, and `batch_index` its row in it."""

    queue_s: float
    compute_s: float
    batch_size: int
    batch_index: int


@dataclass(slots=True)
class ModelOutput:
    """One image's results.

    Attributes:
        tensors: By graph, then by output name, without the batch axis. A graph that did not run is absent.
        detector_logits: For each of `Manifest.detectors`. The image is in a domain from 0.
        neighbor_indices: Of the nearest cases, nearest first, padded with `NO_INDEX`.
        neighbor_similarities: Their cosine similarities.
        label_similarities: For each label of each ranked task, in manifest order: the similarity of
            the nearest case that has it, or 0 if none has.
        stats: None if no graph ran.
    """

    tensors: dict[str, Tensors]
    detector_logits: NDArray[np.float32]
    neighbor_indices: NDArray[np.int64]
    neighbor_similarities: NDArray[np.float32]
    label_similarities: NDArray[np.float32]
    stats: RequestStats | None = None


def build_empty_output() -> ModelOutput:
    """Return the output of an input that needs no graph."""
    empty = np.empty(0, np.float32)
    return ModelOutput({}, empty, np.empty(0, np.int64), empty, empty)


@dataclass(frozen=True, slots=True)
class CoreStats:
    """The state of the engine cores, for liveness and metrics.

    Attributes:
        queue_depth: The number of normal-priority inputs that wait.
        longest_batch_s: For how long the oldest running batch has run, or 0.
        is_healthy: False once a worker has died or the device has failed for good.
    """

    queue_depth: int
    longest_batch_s: float
    is_healthy: bool

    @property
    def is_alive(self) -> bool:
        return self.is_healthy and self.longest_batch_s < STUCK_BATCH_S
