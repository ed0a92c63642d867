"""The errors and size checks that all formats share. No message quotes the file."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL.Image import DecompressionBombError

from radvqa.errors import InvalidInputError, LimitExceededError, RadvqaError
from radvqa.limits import MAX_FRAME_PIXELS, MAX_FRAMES

# These libraries quote header values in their warnings and logs, and a header can name a patient.
_SILENCED_LIBRARIES = ("PIL", "pydicom", "nibabel", "openjpeg")


def build_damaged_image_error(cause: str) -> InvalidInputError:
    return InvalidInputError("damaged_image", f"The image is damaged or truncated: {cause}. Export it again.")


def _build_pixel_limit_error() -> LimitExceededError:
    return LimitExceededError(
        "too_many_pixels", f"A frame may have {MAX_FRAME_PIXELS:,} pixels. Send a smaller image."
    )


def check_size(width: float, height: float, frame_count: int = 1) -> None:
    """Raise unless the dimensions are positive and within the limits."""
    if min(width, height, frame_count) < 1:
        raise build_damaged_image_error("its header gives no size")
    if width * height > MAX_FRAME_PIXELS:
        raise _build_pixel_limit_error()
    if frame_count > MAX_FRAMES:
        raise LimitExceededError("too_many_frames", f"An image may have {MAX_FRAMES:,} frames. Send fewer.")


def silence_parsers() -> None:
    """Disable the parsers' warnings and logs for the whole process: `catch_warnings` is not thread-safe."""
    warnings.filterwarnings("ignore", module="|".join(_SILENCED_LIBRARIES))
    for library in _SILENCED_LIBRARIES:
        logger = logging.getLogger(library)
        if logger.level <= logging.CRITICAL:
            logger.setLevel(logging.CRITICAL + 1)


@contextmanager
def translate_decode_errors(part: str) -> Iterator[None]:
    """Run a parser on an untrusted file silently, and report any failure as damage to `part`."""
    silence_parsers()
    try:
        with np.errstate(all="ignore"):
            yield
    except RadvqaError, ImportError:
        raise
    except DecompressionBombError:
        raise _build_pixel_limit_error() from None
    except MemoryError:
        raise LimitExceededError(
            "image_too_large", "The image needs too much memory. Send a smaller one."
        ) from None
    except Exception:
        # Parsers raise exceptions of any type on a damaged file, and their messages quote it.
        raise build_damaged_image_error(f"its {part} cannot be read") from None
