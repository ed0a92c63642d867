"""JPEG decoding that detects lost data. Pillow, on the same library, silently fills the loss with gray."""

import re

import numpy as np
import simplejpeg

from radvqa.imaging.errors import build_damaged_image_error
from radvqa.imaging.preprocessing import Pixels

# libjpeg's warnings that part of the image is missing. Its other warnings are about complete files.
_DATA_LOSS_WARNING = re.compile(r"premature end of data|bad \w+ code|instead of RST")


def decode_jpeg(data: bytes, mode: str, reduced_size: tuple[int, int] | None = None) -> Pixels | None:
    """Return the pixels that Pillow would give, or None for an unusual file that is better left to it."""
    if mode not in ("L", "RGB"):
        return None
    width, height = reduced_size or (0, 0)
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(
            data, "GRAY" if mode == "L" else "RGB", min_width=width, min_height=height, strict=True
        )
    except ValueError as warning:
        if _DATA_LOSS_WARNING.search(str(warning)):
            raise build_damaged_image_error("part of its JPEG data is lost") from None
        return None
    return pixels[..., 0] if mode == "L" else pixels


def merge_equal_channels(pixels: Pixels) -> Pixels:
    """Return one channel if all three are equal, as in most radiology JPEGs, which halves the resize time."""
    if pixels.ndim == 2:
        return pixels
    # Unlike comparing strided channels, this vectorizes. In a gray image, values change only between pixels.
    samples = pixels.ravel()
    changes = samples[1:] != samples[:-1]
    is_gray = np.count_nonzero(changes) == np.count_nonzero(changes[2::3])
    return np.ascontiguousarray(pixels[..., 0]) if is_gray else pixels
