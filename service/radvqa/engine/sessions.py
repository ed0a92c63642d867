"""What the CPU and CUDA backends share: their interface, session options, and the reference check."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from radvqa.bundle.manifest import FEATURES_OUTPUT, GraphSpec, Precision
from radvqa.engine.messages import Device, Tensors
from radvqa.errors import Unavailable
from radvqa.imaging.preprocessing import Pixels

REFERENCE_OUTPUTS_FILE = "known_answers.npz"
FATAL_SEVERITY = 4

# Rounding differs between processors by less than this, and saturated int8 arithmetic by more.
_MAX_RELATIVE_ERROR = 0.1

logger = logging.getLogger(__name__)


class Backend(Protocol):
    """Runs one bundle's graphs on one device. Images are uint8 [size, size, 1 or 3]."""

    device: Device
    precision: Precision
    max_batch_size: int

    def warm_up(self) -> None: ...

    def run_graph(
        self, graph_name: str, images: Sequence[Pixels], output_names: Collection[str], use_all_cores: bool
    ) -> Tensors:
        """Return those of `output_names` that an image graph has, each with a row for each image."""

    def run_with_retrieval(
        self, images: Sequence[Pixels], output_names: Collection[str], use_all_cores: bool
    ) -> tuple[Tensors, dict[str, NDArray[Any]]]:
        """Return the indexed graph's outputs, and the retrieval graph's outputs for its features."""


def build_session_options(thread_count: int = 1) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = FATAL_SEVERITY  # Failures arrive as exceptions.
    return options


def copy_images(images: Sequence[Pixels], batch: Pixels) -> Pixels:
    """Copy `images` to the first rows of `batch`, [rows, size, size, 3], and return `batch`."""
    for row, image in zip(batch, images, strict=False):
        if image.shape[2] == 1:
            # Several times faster than broadcasting, whose inner loop would have three elements.
            row[:, :, 0] = row[:, :, 1] = row[:, :, 2] = image[:, :, 0]
        else:
            row[:] = image
    return batch


def resize_reference_pixels(pixels: Pixels, size: int) -> Pixels:
    """Return the stored test pattern, [1, rows, columns, 3], sampled to a graph's input size."""
    indices = np.arange(size) * pixels.shape[1] // size
    return np.ascontiguousarray(pixels[:, indices][:, :, indices])


def select_reference_output(outputs: Tensors) -> NDArray[np.float32]:
    """Return the output of a graph that its reference records: the features, or else the first."""
    return outputs.get(FEATURES_OUTPUT, next(iter(outputs.values())))


class Session(Protocol):
    def run(self, pixels: Pixels) -> Tensors:
        """Return every output for `pixels`, uint8 [batch, size, size, 3]."""


def open_verified_session[S: Session](
    bundle_directory: Path,
    graph: GraphSpec,
    precisions: Iterable[Precision],
    open_session: Callable[[Path], S],
) -> tuple[S, Precision]:
    """Return a session in the first of `precisions` that reproduces the bundle's reference output."""
    with np.load(bundle_directory / REFERENCE_OUTPUTS_FILE) as reference:
        pixels = resize_reference_pixels(reference["pixels"], graph.preprocessing.size)
        for precision in filter(graph.files.__contains__, precisions):
            file_name = graph.files[precision]
            session, expected = open_session(bundle_directory / file_name), reference[file_name]
            error = select_reference_output(session.run(pixels)) - expected
            if np.linalg.norm(error) <= _MAX_RELATIVE_ERROR * np.linalg.norm(expected):
                return session, precision
            logger.warning("Skipping %s, which this device does not compute correctly.", file_name)
    raise Unavailable(
        "known_answers_failed",
        f"None of {', '.join(graph.files.values())} gives the bundle's known answers on this device.",
    )
