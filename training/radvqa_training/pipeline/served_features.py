"""Features from the graph that a CPU serves, so that the index and the detectors round as queries do."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import Image

from radvqa.batch.indexing import extract_features
from radvqa.bundle.manifest import Manifest
from radvqa.imaging.preprocessing import Pixels
from radvqa.retrieval.cases import Indices
from radvqa.retrieval.vector_index import Vectors
from radvqa_training.calibration.ood_images import generate_ood_images
from radvqa_training.data.records import Sample
from radvqa_training.trainer.image_cache import ImageCache
from radvqa_training.trainer.row_cache import CachedRows, load_rows

Shift = Callable[[Pixels, np.random.Generator], Image.Image]

# Each call of `extract_features` loads the graph, and reports no progress.
CHUNK_SIZE = 256


class ServedFeatures:
    """Runs a bundle's retrieval graph, and caches its features by the graph's checksum."""

    def __init__(self, bundle_directory: Path, manifest: Manifest, cache: ImageCache) -> None:
        self._bundle_directory, self._manifest, self._cache = bundle_directory, manifest, cache
        self._preprocessing = manifest.retrieval_graph.preprocessing
        digest = hashlib.sha256()
        for file in manifest.retrieval_graph.files.values():
            digest.update((bundle_directory / file).read_bytes())
        self._prefix = f"features-{digest.hexdigest()[:16]}"

    def load_features(self, samples: Sequence[Sample], shift: Shift | None = None) -> Vectors:
        """Return [samples, dimensions], of each image as it is or after a seeded `shift`."""
        pixels = self._cache.load_pixels(samples, self._preprocessing)

        def iterate_pixels(rows: Indices) -> Iterator[Pixels]:
            for row, (values,) in zip(
                rows, CachedRows(pixels.path, rows, pixels.field).iterate_batches(1), strict=True
            ):
                yield self._resize_image(shift(values, np.random.default_rng(row))) if shift else values

        return self._cache.load_rows(
            f"{self._prefix}-{shift.__name__}" if shift else self._prefix,
            samples,
            lambda rows: self._extract_features(iterate_pixels(rows)),
            f"Extracting features of {'shifted ' if shift else ''}images",
        )[:]

    def load_ood_features(self, count: int) -> Vectors:
        """Return the features of `count` generated images that are not radiology."""
        return load_rows(
            self._cache.directory / f"{self._prefix}-ood-{count}.npy",
            count,
            np.arange(count),
            lambda rows: self._extract_features(
                map(self._resize_image, generate_ood_images(len(rows), np.random.default_rng(rows[0])))
            ),
            "Extracting features of images that are not radiology",
        )[:]

    def _resize_image(self, image: Image.Image) -> Pixels:
        return self._preprocessing.resize_image(image.convert("RGB"))

    def _extract_features(self, pixels: Iterable[Pixels]) -> Iterator[Vectors]:
        for chunk in batched(pixels, CHUNK_SIZE):
            yield from extract_features(self._bundle_directory, self._manifest, chunk)
