"""Runs a bundle's graphs on a GPU, as CUDA graphs on bound buffers."""

import logging
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from radvqa.bundle.manifest import FEATURES_OUTPUT, PIXELS_INPUT, GraphSpec, Manifest, Precision
from radvqa.engine import cuda_runtime
from radvqa.engine.cuda_runtime import LANE_COUNT, Lanes, build_cuda_error
from radvqa.engine.messages import Device, Tensors
from radvqa.engine.sessions import build_session_options, copy_images, open_verified_session
from radvqa.imaging.preprocessing import Pixels
from radvqa.retrieval.graph import Retriever

# A session keeps one cuDNN plan and one CUDA graph, so each size has its own, and batches are padded.
BATCH_SIZES = (1, 8, 32)
DEVICE_TYPE = "cuda"

_PRECISIONS: tuple[Precision, ...] = ("fp16", "fp32")

logger = logging.getLogger(__name__)


def _open_session(graph_file: Path, batch_size: int, use_tf32: bool) -> ort.InferenceSession:
    def open_with(use_cuda_graph: bool) -> ort.InferenceSession:
        options = build_session_options()
        # With a fixed batch size, shape arithmetic folds into constants and leaves no node on the CPU.
        options.add_free_dimension_override_by_name("batch", batch_size)
        settings = {
            "cudnn_conv_algo_search": "HEURISTIC",
            "enable_cuda_graph": str(int(use_cuda_graph)),
            "use_tf32": str(int(use_tf32)),
        }
        providers = [(cuda_runtime.PROVIDER, settings)]
        return ort.InferenceSession(graph_file, options, providers=providers, enable_fallback=False)

    try:
        session = open_with(use_cuda_graph=True)
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        if "graph capture" not in str(error):
            raise
        logger.warning(
            "%s has nodes that do not run on CUDA, so it runs without a CUDA graph.", graph_file.name
        )
        session = open_with(use_cuda_graph=False)
    # A provider whose libraries do not load is only logged, and the session then runs on the CPU.
    if cuda_runtime.PROVIDER not in session.get_providers():
        raise build_cuda_error("the CUDA libraries did not load; install radvqa's `cuda` extra")
    return session


class BoundSession:
    """A session of one lane, whose inputs and outputs stay at fixed addresses on the device."""

    def __init__(
        self, session: ort.InferenceSession, inputs: Mapping[str, ort.OrtValue], lanes: Lanes, lane: int
    ) -> None:
        self.outputs: dict[str, ort.OrtValue] = {}
        self._session = session
        self._inputs = inputs
        self._binding = session.io_binding()
        # The slow first run happens while the other lanes serve. Only the capture stops them.
        lanes.submit(lane, self._bind).result()
        lanes.call_exclusively(lane, self.run)

    def run(self) -> None:
        """Compute the outputs, and wait for them. The first call captures the CUDA graph."""
        self._session.run_with_iobinding(self._binding)

    def copy_outputs(self, names: Collection[str], row_count: int) -> dict[str, NDArray[Any]]:
        """Copy the named outputs to the host, and no others."""
        return {
            name: value.numpy()[:row_count].copy() for name, value in self.outputs.items() if name in names
        }

    def _bind(self) -> None:
        """Run once without capture, which plans the kernels and gives each output's shape."""
        names = [output.name for output in self._session.get_outputs()]
        trial = self._session.io_binding()
        for name, value in self._inputs.items():
            trial.bind_ortvalue_input(name, value)
            self._binding.bind_ortvalue_input(name, value)
        for name in names:
            trial.bind_output(name, DEVICE_TYPE)
        without_capture = ort.RunOptions()
        without_capture.add_run_config_entry("gpu_graph_id", "-1")
        self._session.run_with_iobinding(trial, without_capture)
        for name, array in zip(names, trial.copy_outputs_to_cpu(), strict=True):
            self.outputs[name] = _upload(array)
            self._binding.bind_ortvalue_output(name, self.outputs[name])


class ImageSession:
    """One image graph, for one lane and one batch size."""

    def __init__(self, graph_file: Path, size: int, batch_size: int, lanes: Lanes, lane: int) -> None:
        session = _open_session(graph_file, batch_size, use_tf32=True)
        self._call = partial(lanes.submit, lane)
        self._host_pixels = np.zeros((batch_size, size, size, 3), np.uint8)
        self._device_pixels = _upload(self._host_pixels)
        self.bound = BoundSession(session, {PIXELS_INPUT: self._device_pixels}, lanes, lane)

    def run_images(self, images: Sequence[Pixels], output_names: Collection[str]) -> Tensors:
        """Return the named outputs for `images`. It must be called on the session's lane."""
        self._device_pixels.update_inplace(copy_images(images, self._host_pixels))
        self.bound.run()
        return self.bound.copy_outputs(output_names, len(images))

    def run(self, pixels: Pixels) -> Tensors:
        return self._call(lambda: self.run_images(list(pixels), self.bound.outputs)).result()


class CudaBackend:
    """A `Backend`. The features stay on the device, where the retrieval graph reads them."""

    device: Device = "cuda"

    def __init__(self, bundle_directory: Path, manifest: Manifest, retriever: Retriever) -> None:
        self.max_batch_size = max(BATCH_SIZES)
        self._indexed_graph = manifest.retrieval.graph
        self._retrieval_output_names = retriever.output_names
        self._lanes = cuda_runtime.get_lanes()
        # For each lane: by graph name and batch size, and by batch size.
        self._image_sessions: list[dict[tuple[str, int], ImageSession]] = [{} for _ in range(LANE_COUNT)]
        self._retrieval_sessions: list[dict[int, BoundSession]] = [{} for _ in range(LANE_COUNT)]
        # Destroying a session makes CUDA calls and edits its thread's state, so its own lane does it.
        for lane in range(LANE_COUNT):
            for sessions in (self._retrieval_sessions[lane], self._image_sessions[lane]):
                weakref.finalize(self, self._lanes.submit, lane, sessions.clear).atexit = False

        with self._lanes.load_lock:
            precisions = {
                name: self._load_graph(bundle_directory, name, graph)
                for name, graph in manifest.graphs.items()
            }
            self._load_retrieval(retriever)
        self.precision = precisions[self._indexed_graph]

    def warm_up(self) -> None:
        """Do nothing, since loading has run every session."""

    def run_graph(
        self, graph_name: str, images: Sequence[Pixels], output_names: Collection[str], use_all_cores: bool
    ) -> Tensors:
        batch_size = _select_batch_size(len(images))
        return self._call(
            lambda lane: self._image_sessions[lane][graph_name, batch_size].run_images(images, output_names)
        )

    def run_with_retrieval(
        self, images: Sequence[Pixels], output_names: Collection[str], use_all_cores: bool
    ) -> tuple[Tensors, dict[str, NDArray[Any]]]:
        batch_size = _select_batch_size(len(images))

        def run(lane: int) -> tuple[Tensors, dict[str, NDArray[Any]]]:
            outputs = self._image_sessions[lane][self._indexed_graph, batch_size].run_images(
                images, output_names
            )
            retrieval = self._retrieval_sessions[lane][batch_size]
            retrieval.run()
            return outputs, retrieval.copy_outputs(self._retrieval_output_names, len(images))

        return self._call(run)

    def _call[T](self, function: Callable[[int], T]) -> T:
        def call_and_diagnose(lane: int) -> T:
            try:
                return function(lane)
            except Exception:
                cuda_runtime.raise_if_device_failed()
                raise

        return self._lanes.call_on_idle_lane(call_and_diagnose)

    def _load_graph(self, bundle_directory: Path, name: str, graph: GraphSpec) -> Precision:
        """Open and verify each session of a graph. The first chooses the precision for the others."""
        precisions = _PRECISIONS
        for lane in range(LANE_COUNT):
            for batch_size in BATCH_SIZES:
                open_session = partial(
                    ImageSession,
                    size=graph.preprocessing.size,
                    batch_size=batch_size,
                    lanes=self._lanes,
                    lane=lane,
                )
                session, precision = open_verified_session(bundle_directory, graph, precisions, open_session)
                self._image_sessions[lane][name, batch_size], precisions = session, (precision,)
        return precisions[0]

    def _load_retrieval(self, retriever: Retriever) -> None:
        constants = {name: _upload(array) for name, array in retriever.constants.items()}
        for lane in range(LANE_COUNT):
            for batch_size in BATCH_SIZES:
                # TF32 would round similarities in the third decimal, which can reorder neighbors.
                session = _open_session(retriever.graph_file, batch_size, use_tf32=False)
                features = self._image_sessions[lane][self._indexed_graph, batch_size].bound.outputs[
                    FEATURES_OUTPUT
                ]
                inputs = {FEATURES_OUTPUT: features, **constants}
                self._retrieval_sessions[lane][batch_size] = BoundSession(session, inputs, self._lanes, lane)


def _upload(array: NDArray[Any]) -> ort.OrtValue:
    return ort.OrtValue.ortvalue_from_numpy(array, DEVICE_TYPE)


def _select_batch_size(image_count: int) -> int:
    return next(size for size in BATCH_SIZES if size >= image_count)
