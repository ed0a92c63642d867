"""Decoded images and frozen backbones' encodings, computed once and kept in memory-mapped files."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from radvqa.batch.runner import decode_images
from radvqa.errors import InvalidInputError, RadvqaError
from radvqa.imaging.preprocessing import Preprocessing
from radvqa.retrieval.cases import Indices
from radvqa.utils.row_errors import format_list
from radvqa_training.data.records import Sample
from radvqa_training.models.image_network import ImageNetwork
from radvqa_training.trainer import distributed
from radvqa_training.trainer.prediction import get_batch_size, move_to_device
from radvqa_training.trainer.row_cache import CachedRows, ComputeRows, load_rows

MAX_LISTED_ERRORS = 20


class ImageCache:
    """Arrays with one row for each image of `samples`. Every method takes any subset of those samples.

    Args:
        preprocessing: The recipe's. A network may override its size.
        directory: Must be specific to these images, in this order. By default, a temporary directory.
    """

    def __init__(
        self, samples: Iterable[Sample], preprocessing: Preprocessing, directory: Path | None = None
    ) -> None:
        self._images = list(dict.fromkeys(sample.image for sample in samples))
        self._image_to_row = {image: row for row, image in enumerate(self._images)}
        self.preprocessing = preprocessing
        if directory is None:
            self._temporary_directory = TemporaryDirectory(prefix="radvqa-")
            directory = Path(self._temporary_directory.name)
        self.directory = directory

    def get_preprocessing(self, size: int | None) -> Preprocessing:
        return Preprocessing(size=size or self.preprocessing.size, resize=self.preprocessing.resize)

    def load_images(self, samples: Sequence[Sample], preprocessing: Preprocessing) -> CachedRows:
        """Return records with the fields `pixels` and `aspect_ratio`, the file's width over its height."""
        return self.load_rows(
            f"images-{preprocessing.size}-{preprocessing.resize}",
            samples,
            lambda rows: self._decode_images(rows, preprocessing),
            f"Decoding images at {preprocessing.size} px",
        )

    def load_pixels(self, samples: Sequence[Sample], preprocessing: Preprocessing) -> CachedRows:
        """Return exactly the pixels that the service gives a graph: uint8 [images, size, size, 3]."""
        return self.load_images(samples, preprocessing).select_field("pixels")

    def load_inputs(self, samples: Sequence[Sample], network: ImageNetwork) -> CachedRows:
        """Return the served pixels or, for a frozen network, their float16 encodings."""
        pixels = self.load_pixels(samples, self.get_preprocessing(network.size))
        if not network.settings.frozen:
            return pixels
        return self.load_rows(
            f"encodings-{self.preprocessing.resize}-{_hash_frozen_layers(network)}",
            samples,
            lambda rows: _encode_images(network, CachedRows(pixels.path, rows, pixels.field)),
            "Encoding images",
        )

    def load_rows(
        self, name: str, samples: Sequence[Sample], compute: ComputeRows, description: str
    ) -> CachedRows:
        """Return the samples' rows of the array `name`. `compute` gets the rows that are missing."""
        rows = np.array([self._image_to_row[sample.image] for sample in samples], np.int64)
        return load_rows(self.directory / f"{name}.npy", len(self._images), rows, compute, description)

    def _decode_images(self, rows: Indices, preprocessing: Preprocessing) -> Iterator[NDArray[Any]]:
        """Yield a record for each row. After the first unreadable image, only collect the others' errors."""
        side = preprocessing.size
        dtype = np.dtype([("pixels", np.uint8, (side, side, 3)), ("aspect_ratio", np.float32)], align=True)
        images, errors = [self._images[row] for row in rows], []
        for image, result in zip(images, decode_images(images, preprocessing), strict=True):
            if isinstance(result, RadvqaError):
                errors.append(f"{image.id}: {result.detail}")
            elif not errors:
                yield np.array(
                    (result.get_rgb_pixels(preprocessing), result.info.width / result.info.height), dtype
                )
        if errors:
            heading = f"Cannot read {len(errors)} of the images. Repair them, or remove their rows."
            raise InvalidInputError("bad_data", format_list(heading, errors, MAX_LISTED_ERRORS))


def _encode_images(network: ImageNetwork, pixels: CachedRows) -> Iterator[NDArray[np.float16]]:
    network.eval()
    for batch in pixels.iterate_batches(get_batch_size(network.device)):
        with torch.no_grad(), distributed.enable_mixed_precision():
            encodings = network.encode_images(move_to_device(batch, network.device))
        yield from encodings.half().cpu().numpy()


def _hash_frozen_layers(network: ImageNetwork) -> str:
    settings, trained = network.settings, set(network.backbone.blocks[-1].parameters())
    layout = (network.size, settings.branch_pooling, settings.class_token, sorted(settings.pooled_stages))
    digest = hashlib.sha256(repr(layout).encode())
    for parameter in network.backbone.parameters():
        if parameter not in trained:
            digest.update(parameter.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:16]
