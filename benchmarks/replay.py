"""`radvqa` with a backend that replays recorded outputs, so that all CPU time is outside the graphs.

Only the benchmark runs it. Its answers belong to other images.
"""

import random
import threading
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from radvqa.bundle.manifest import Manifest
from radvqa.cli import main
from radvqa.engine import model_runner
from radvqa.engine.cpu_backend import CpuBackend
from radvqa.engine.messages import Tensors
from radvqa.engine.sessions import copy_images
from radvqa.imaging.preprocessing import Pixels
from radvqa.retrieval.graph import Retriever

RECORDED_IMAGE_COUNT = 48
# Far longer than a GPU takes, so that a few cores fill batches as many cores would.
BATCH_DURATION_S = 0.05

type Outputs = tuple[Tensors, dict[str, NDArray[Any]]]


class ReplayBackend(CpuBackend):
    """Runs each graph for its first images, and replays their outputs for all later ones.

    Like the CUDA backend, it copies each batch to a staging buffer, and then waits without using a core.
    """

    max_batch_size = 32

    def __init__(self, bundle_directory: Path, manifest: Manifest, retriever: Retriever) -> None:
        super().__init__(bundle_directory, manifest, retriever)
        size = manifest.retrieval_graph.preprocessing.size
        self._staging_buffer = np.empty((self.max_batch_size, size, size, 3), np.uint8)
        self._first_batches: list[Outputs] = []
        self._recorded_count = 0
        self._recording: Outputs | None = None
        self._lock = threading.Lock()
        self._first_rows: dict[str, Tensors] = {}

    def run_graph(
        self, graph_name: str, images: Sequence[Pixels], output_names: Collection[str], use_all_cores: bool
    ) -> Tensors:
        if graph_name == self._manifest.retrieval.graph:
            return super().run_graph(graph_name, images, output_names, use_all_cores)
        if graph_name not in self._first_rows:  # The warm-up's call.
            self._first_rows[graph_name] = super().run_graph(
                graph_name, images[:1], self._manifest.tasks.keys(), use_all_cores
            )
        return {name: row.repeat(len(images), 0) for name, row in self._first_rows[graph_name].items()}

    def run_with_retrieval(
        self, images: Sequence[Pixels], output_names: Collection[str], use_all_cores: bool
    ) -> Outputs:
        with self._lock:
            if self._recording is None:
                return self._record_batch(images)
        copy_images(images, self._staging_buffer)
        time.sleep(BATCH_DURATION_S)
        start = random.randint(0, self._recorded_count - len(images))
        tensors, retrieval_tensors = (
            {name: values[start : start + len(images)].copy() for name, values in outputs.items()}
            for outputs in self._recording
        )
        return tensors, retrieval_tensors

    def _record_batch(self, images: Sequence[Pixels]) -> Outputs:
        batch = super().run_with_retrieval(images, self._manifest.tasks.keys(), use_all_cores=False)
        self._first_batches.append(batch)
        self._recorded_count += len(images)
        if self._recorded_count >= RECORDED_IMAGE_COUNT:
            tensors, retrieval_tensors = (
                {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
                for parts in zip(*self._first_batches, strict=True)
            )
            self._recording = tensors, retrieval_tensors
        return batch


if __name__ == "__main__":
    model_runner.CpuBackend = ReplayBackend  # type: ignore[attr-defined, misc]
    main()
