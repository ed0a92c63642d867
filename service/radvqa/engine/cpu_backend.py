"""Runs a bundle's graphs on the CPU."""

import threading
import time
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from radvqa.bundle.manifest import FEATURES_OUTPUT, PIXELS_INPUT, GraphSpec, Manifest, Precision
from radvqa.engine.messages import Device, Tensors
from radvqa.engine.sessions import build_session_options, copy_images, open_verified_session
from radvqa.imaging.preprocessing import Pixels
from radvqa.retrieval.graph import Retriever
from radvqa.utils.cpu import get_cpu_count

INT8_PROBE_FILE = Path(__file__).with_name("probe_int8.onnx")
FLOAT_PROBE_FILE = Path(__file__).with_name("probe_float.onnx")

# One small image cannot keep more threads than this busy.
_MAX_THREADS_PER_IMAGE = 8
_PROBE_RUN_COUNT = 5
# Precisions differ slightly in their answers, so timing noise must not decide between them.
_MIN_FLOAT_SPEEDUP = 1.3


def _open_session(graph_file: Path, thread_count: int = 1) -> ort.InferenceSession:
    options = build_session_options(thread_count)
    # Threads spin between the nodes of one run, and sleep as soon as it ends.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return ort.InferenceSession(graph_file, options, providers=["CPUExecutionProvider"])


class CpuSession:
    """One image graph. A call runs on its own thread, or on all cores; each way opens at its first use."""

    def __init__(self, graph_file: Path) -> None:
        self._graph_file = graph_file
        self._max_thread_count = min(get_cpu_count(), _MAX_THREADS_PER_IMAGE)
        self._sessions: dict[int, tuple[ort.InferenceSession, list[str]]] = {}
        self._lock = threading.Lock()

    def run(self, pixels: Pixels, use_all_cores: bool = True) -> Tensors:
        """Return every output for `pixels`, uint8 [batch, size, size, 3]."""
        thread_count = self._max_thread_count if use_all_cores else 1
        with self._lock:
            if thread_count not in self._sessions:
                session = _open_session(self._graph_file, thread_count)
                self._sessions[thread_count] = session, [output.name for output in session.get_outputs()]
        session, names = self._sessions[thread_count]
        return dict(zip(names, session.run(names, {PIXELS_INPUT: pixels}), strict=True))


def measure_probe_s(graph_file: Path) -> float:
    """Return the least CPU time of a probe graph, which is one matrix product of a transformer's size."""
    session = _open_session(graph_file)
    (node,) = session.get_inputs()
    inputs = {node.name: np.ones(node.shape, np.float32)}
    durations = []
    for _ in range(_PROBE_RUN_COUNT):
        started_at = time.thread_time()
        session.run(None, inputs)
        durations.append(time.thread_time() - started_at)
    return min(durations)


def rank_precisions(int8_s: float, float_s: float) -> tuple[Precision, ...]:
    """Return the precisions, fastest first. A CPU computes an fp16 graph in fp32."""
    is_float_faster = int8_s > _MIN_FLOAT_SPEEDUP * float_s > 0
    return ("fp32", "fp16", "int8") if is_float_faster else ("int8", "fp32", "fp16")


@cache
def _measure_precision_ranking() -> tuple[Precision, ...]:
    return rank_precisions(measure_probe_s(INT8_PROBE_FILE), measure_probe_s(FLOAT_PROBE_FILE))


def load_cpu_session(bundle_directory: Path, graph: GraphSpec) -> tuple[CpuSession, Precision]:
    """Open a graph in the fastest precision that this processor computes correctly."""
    return open_verified_session(bundle_directory, graph, _measure_precision_ranking(), CpuSession)


class CpuBackend:
    """A `Backend`. Graphs other than the indexed one load at their first use."""

    device: Device = "cpu"
    max_batch_size = 4

    def __init__(self, bundle_directory: Path, manifest: Manifest, retriever: Retriever) -> None:
        self._bundle_directory = bundle_directory
        self._manifest = manifest
        self._retriever = retriever
        self._retrieval_session = _open_session(retriever.graph_file)
        session, self.precision = load_cpu_session(bundle_directory, manifest.retrieval_graph)
        self._sessions = {manifest.retrieval.graph: session}
        self._load_lock = threading.Lock()

    def warm_up(self) -> None:
        for name, graph in self._manifest.graphs.items():
            size = graph.preprocessing.size
            self.run_graph(name, [np.zeros((size, size, 3), np.uint8)], (), use_all_cores=False)

    def run_graph(
        self, graph_name: str, images: Sequence[Pixels], output_names: Collection[str], use_all_cores: bool
    ) -> Tensors:
        if graph_name not in self._sessions:
            with self._load_lock:
                if graph_name not in self._sessions:
                    graph = self._manifest.graphs[graph_name]
                    self._sessions[graph_name], _ = load_cpu_session(self._bundle_directory, graph)
        pixels = copy_images(images, np.empty((len(images), *images[0].shape[:2], 3), np.uint8))
        # A matrix product rounds one row differently from several, and no answer may depend on its batch.
        # A CPU runs a batch no faster than its images one by one.
        rows = [self._sessions[graph_name].run(image[np.newaxis], use_all_cores) for image in pixels]
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0] if name in output_names}

    def run_with_retrieval(
        self, images: Sequence[Pixels], output_names: Collection[str], use_all_cores: bool
    ) -> tuple[Tensors, dict[str, NDArray[Any]]]:
        outputs = self.run_graph(
            self._manifest.retrieval.graph, images, {*output_names, FEATURES_OUTPUT}, use_all_cores
        )
        names, constants = self._retriever.output_names, self._retriever.constants
        rows = [
            self._retrieval_session.run(names, {FEATURES_OUTPUT: features[np.newaxis], **constants})
            for features in outputs.pop(FEATURES_OUTPUT)
        ]
        return outputs, dict(zip(names, map(np.concatenate, zip(*rows, strict=True)), strict=True))
