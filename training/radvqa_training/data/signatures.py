"""Decodes every image once, to find unreadable ones and to keep a hash and a small thumbnail of the rest."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image

from radvqa.batch.runner import decode_images
from radvqa.errors import RadvqaError
from radvqa.imaging import PreprocessedImage
from radvqa.imaging.preprocessing import Preprocessing
from radvqa.utils.atomic_files import write_atomically
from radvqa.utils.cpu import get_cpu_count
from radvqa_training.data.identifiers import compute_sha256
from radvqa_training.data.records import ImageFile
from radvqa_training.progress import track_progress

type Thumbnail = NDArray[np.uint8]

THUMBNAIL_SIDE = 96
COARSE_SIDE = 16
# A JPEG is decoded at the smallest scale that covers this size. Averaging afterwards hides that scale.
_PREPROCESSING = Preprocessing(size=2 * THUMBNAIL_SIDE)
_HASH_CHUNK_SIZE = 256


class Signature(NamedTuple):
    sha256: str
    thumbnail: Thumbnail  # [COARSE_SIDE, COARSE_SIDE]


def compute_signatures(
    images: Sequence[ImageFile], cache_file: Path | None = None
) -> tuple[dict[ImageFile, Signature], dict[ImageFile, str]]:
    """Return the signature of each readable image, and an error message for each other one.

    `cache_file` keeps the thumbnails by hash. Of several processes that share it, only one decodes.
    """
    hashes, messages = _hash_images(images)
    with FileLock(f"{cache_file}.lock") if cache_file else nullcontext():
        thumbnails = _read_cache(cache_file)
        pending = [image for image, sha256 in hashes.items() if sha256 not in thumbnails]
        results = decode_images(pending, _PREPROCESSING) if pending else iter(())
        for image, result in zip(track_progress(pending, "Checking images"), results, strict=True):
            if isinstance(result, RadvqaError):
                messages[image] = f"the image {image.path} cannot be read. {result}"
            else:
                thumbnails[hashes[image]] = _convert_to_thumbnail(result, COARSE_SIDE)
        if cache_file and pending:
            with write_atomically(cache_file) as temporary_path, temporary_path.open("wb") as file:
                np.savez(file, hashes=np.array(list(thumbnails), "S64"), thumbnails=list(thumbnails.values()))
    signatures = {
        image: Signature(sha256, thumbnails[sha256])
        for image, sha256 in hashes.items()
        if image not in messages
    }
    return signatures, messages


def render_thumbnails(images: Sequence[ImageFile]) -> Iterator[Thumbnail]:
    """Yield a thumbnail of side `THUMBNAIL_SIDE` for each of `images`, which must be readable."""
    for result in decode_images(images, _PREPROCESSING) if images else ():
        if isinstance(result, RadvqaError):
            raise result
        yield _convert_to_thumbnail(result, THUMBNAIL_SIDE)


def downsample(thumbnails: Thumbnail, side: int) -> NDArray[np.float32]:
    """Average square `thumbnails` of shape [count, size, size] to [count, side, side]."""
    block_side = thumbnails.shape[-1] // side
    blocks = thumbnails.reshape(-1, side, block_side, side, block_side)
    return np.asarray(blocks.mean((2, 4), dtype=np.float32))


def _convert_to_thumbnail(image: PreprocessedImage, side: int) -> Thumbnail:
    gray_image = Image.fromarray(image.inputs[_PREPROCESSING].squeeze()).convert("L")
    return np.asarray(gray_image.reduce(_PREPROCESSING.size // side))


def _hash_images(images: Sequence[ImageFile]) -> tuple[dict[ImageFile, str], dict[ImageFile, str]]:
    messages: dict[ImageFile, str] = {}

    def hash_chunk(chunk: Sequence[ImageFile]) -> list[tuple[ImageFile, str]]:
        hashes = []
        for image in chunk:
            try:
                hashes.append((image, compute_sha256(image)))
            except FileNotFoundError:
                messages[image] = f"the image {image.path} is missing"
            except (RadvqaError, OSError, ValueError) as error:
                messages[image] = f"the image {image.path} cannot be read. {error}"
        return hashes

    with ThreadPoolExecutor(get_cpu_count()) as executor:
        return dict(
            chain.from_iterable(executor.map(hash_chunk, batched(images, _HASH_CHUNK_SIZE)))
        ), messages


def _read_cache(cache_file: Path | None) -> dict[str, Thumbnail]:
    if cache_file is None or not cache_file.exists():
        return {}
    with np.load(cache_file) as arrays:
        return dict(zip(arrays["hashes"].astype(str).tolist(), arrays["thumbnails"], strict=True))
