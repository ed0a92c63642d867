"""The steps of building a bundle that run its graphs: reference outputs and case features."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import Image

from radvqa.bundle.manifest import FEATURES_OUTPUT, Manifest
from radvqa.engine.cpu_backend import CpuSession, load_cpu_session
from radvqa.engine.sessions import (
    REFERENCE_OUTPUTS_FILE,
    copy_images,
    resize_reference_pixels,
    select_reference_output,
)
from radvqa.imaging.preprocessing import Pixels
from radvqa.retrieval.case_index import CaseIndex
from radvqa.retrieval.cases import Case
from radvqa.retrieval.vector_index import Vectors
from radvqa.utils.cpu import get_cpu_count

# How many decoded images are in memory at once.
_CHUNK_SIZE = 64


def write_reference_outputs(bundle_directory: Path, manifest: Manifest) -> None:
    """Record each graph file's output for a test pattern, which every later load compares with its own."""
    pattern = Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 12), np.uint8))
    pixels = _build_batch(manifest.retrieval_graph.preprocessing.resize_image(pattern))
    outputs = {
        file_name: select_reference_output(
            CpuSession(bundle_directory / file_name).run(
                resize_reference_pixels(pixels, graph.preprocessing.size)
            )
        )
        for graph in manifest.graphs.values()
        for file_name in graph.files.values()
    }
    np.savez_compressed(
        bundle_directory / REFERENCE_OUTPUTS_FILE, allow_pickle=False, pixels=pixels, **outputs
    )


def extract_features(bundle_directory: Path, manifest: Manifest, images: Iterable[Pixels]) -> Vectors:
    """Return the features, [images, dimensions], of images that are uint8 [size, size, 1 or 3].

    They come from the graph that a CPU serves, so that queries and the index round alike.
    """
    session, _ = load_cpu_session(bundle_directory, manifest.retrieval_graph)

    def extract(image: Pixels) -> Vectors:
        return session.run(_build_batch(image), use_all_cores=False)[FEATURES_OUTPUT]

    with ThreadPoolExecutor(get_cpu_count()) as pool:
        return np.concatenate(
            [row for chunk in batched(images, _CHUNK_SIZE) for row in pool.map(extract, chunk)]
        )


def append_cases(
    bundle_directory: Path, manifest: Manifest, cases: Sequence[Case], images: Iterable[Pixels]
) -> None:
    """Add cases to the index of a bundle whose manifest is still to be written."""
    features = extract_features(bundle_directory, manifest, images)
    CaseIndex.load(bundle_directory).add_cases(cases, features).save(bundle_directory)


def _build_batch(image: Pixels) -> Pixels:
    return copy_images([image], np.empty((1, *image.shape[:2], 3), np.uint8))
