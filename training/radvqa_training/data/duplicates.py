"""Finds copies of an image, also re-encoded or resized ones."""

from collections.abc import Mapping

import numpy as np
from scipy.spatial import KDTree

from radvqa_training.data.records import ImageFile
from radvqa_training.data.signatures import COARSE_SIDE, Signature, Thumbnail, downsample, render_thumbnails

INDEXED_SIDE = 4
# In gray levels. Neighboring slices of one scan differ by far more, and so does a small bright lesion.
MAX_RMS_DIFFERENCE = 2.0
MAX_PIXEL_DIFFERENCE = 12


def find_copies(signatures: Mapping[ImageFile, Signature]) -> list[tuple[ImageFile, ImageFile]]:
    """Return pairs of images that are copies of each other. A chain of pairs links every copy."""
    first_by_hash: dict[str, ImageFile] = {}
    identical_pairs = [
        (first, image)
        for image, signature in signatures.items()
        if (first := first_by_hash.setdefault(signature.sha256, image)) is not image
    ]
    images = list(first_by_hash.values())
    # Averaging never increases a difference, so each smaller size rules out pairs without losing a copy.
    coarse = np.array([signatures[image].thumbnail for image in images]).reshape(-1, COARSE_SIDE, COARSE_SIDE)
    points = downsample(coarse, INDEXED_SIDE).reshape(-1, INDEXED_SIDE**2)
    candidates = [
        (images[first], images[second])
        for first, second in sorted(KDTree(points).query_pairs(MAX_RMS_DIFFERENCE * INDEXED_SIDE))
        if _are_similar(coarse[first], coarse[second])
    ]
    candidate_images = list(dict.fromkeys(image for pair in candidates for image in pair))
    thumbnails = dict(zip(candidate_images, render_thumbnails(candidate_images), strict=True))
    return identical_pairs + [
        (first, second) for first, second in candidates if _are_similar(thumbnails[first], thumbnails[second])
    ]


def _are_similar(first: Thumbnail, second: Thumbnail) -> bool:
    difference = np.abs(first.astype(np.float32) - second)
    rms_difference = np.sqrt(np.square(difference).mean())
    return bool(rms_difference <= MAX_RMS_DIFFERENCE and difference.max() <= MAX_PIXEL_DIFFERENCE)
