"""Windows, which map measured values to 256 gray levels (DICOM PS3.3 C.11.2), for every format."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from radvqa.imaging.preprocessing import Pixels
from radvqa.imaging.types import ReadOptions
from radvqa.schemas import AppliedWindow

type StoredPixels = NDArray[Any]
type Values = NDArray[np.float64]

SAMPLE_PIXELS = 512 * 512
STRIP_PIXELS = 2**20
# The darkest and the brightest thousandth may be hot pixels or burned-in text.
BULK_PERCENTILES = (0.1, 99.9)
# With fewer levels than this, evenly spaced values are a mask or counts and not an 8-bit image.
MIN_WIDENED_LEVELS = 32
MIN_TISSUE_FRACTION = 0.01


@dataclass(frozen=True)
class Window:
    center: float
    width: float
    source: Literal["requested", "stored", "automatic"] = "automatic"
    function: str = "LINEAR"

    @classmethod
    def from_range(cls, black: float, white: float) -> Self:
        return cls((black + white) / 2, white - black, function="LINEAR_EXACT")

    @classmethod
    def from_options(cls, options: ReadOptions) -> Self | None:
        if options.window_center is None or options.window_width is None:
            return None
        return cls(options.window_center, options.window_width, "requested")

    def describe(self) -> AppliedWindow:
        """Return the window as a reply reports it."""
        return AppliedWindow(source=self.source, center=self.center, width=self.width)

    def compute_brightness(self, values: Values) -> Values:
        """Map `values` to the range from 0 to 1."""
        offset = values - self.center
        if self.function == "SIGMOID":
            return np.asarray((1 + np.tanh(2 * offset / self.width)) / 2)
        # LINEAR is defined for integers, so a narrower window can only be meant exactly.
        if self.function == "LINEAR_EXACT" or self.width <= 1:
            return np.clip(offset / self.width + 0.5, 0, 1)
        return np.clip((offset + 0.5) / (self.width - 1) + 0.5, 0, 1)

    def apply_to_image(self, image: Image.Image) -> Image.Image:
        """Window the levels of an image that already has 8 bits for each channel."""
        return Image.fromarray(map_to_gray(np.asarray(image), self.compute_brightness))


EIGHT_BIT_WINDOW = Window(128, 256)
# In Hounsfield units: how teaching files, and so the training images, show a CT.
SOFT_TISSUE_WINDOW = Window(40, 400)
BRAIN_WINDOW = Window(40, 100)


def sample_pixels(pixels: StoredPixels) -> Values:
    """Return enough finite pixels, evenly spread, to choose a window."""
    stride = math.ceil(math.sqrt(pixels.size / SAMPLE_PIXELS))
    sample = pixels[::stride, ::stride]
    return np.asarray(sample[np.isfinite(sample)], np.float64)


def has_soft_tissue(hounsfield_values: Values) -> bool:
    """Return whether enough of `hounsfield_values` lie within the soft tissue window."""
    is_tissue = np.abs(hounsfield_values - SOFT_TISSUE_WINDOW.center) < SOFT_TISSUE_WINDOW.width / 2
    return bool(is_tissue.mean() >= MIN_TISSUE_FRACTION)


def compute_automatic_window(values: Values) -> Window:
    """Return a window over the range that `values` use."""
    if values.size == 0 or values.min() == values.max():
        return EIGHT_BIT_WINDOW
    low, high = float(values.min()), float(values.max())
    if factor := _find_widening_factor(values):
        return Window.from_range(0, 255 * factor)
    bulk_low, bulk_high = map(float, np.percentile(values, BULK_PERCENTILES))
    if 0 < bulk_high - bulk_low < (high - low) / 2:
        return Window.from_range(bulk_low, bulk_high)
    return Window.from_range(low, high)


def _find_widening_factor(values: Values) -> int | None:
    """Return the factor, such as 257 or 16, by which an 8-bit image was saved at a greater depth."""
    if values.min() < 0 or values.max() >= 2**16 or (values != np.rint(values)).any():
        return None
    factor = int(np.gcd.reduce(values.astype(np.uint16)))
    return factor if factor > 1 and MIN_WIDENED_LEVELS <= values.max() / factor <= 255 else None


def map_to_gray(pixels: StoredPixels, compute_brightness: Callable[[Values], Values]) -> Pixels:
    """Apply `compute_brightness` to every pixel without a floating-point copy of the image."""

    def compute_levels(stored: StoredPixels) -> Pixels:
        return np.rint(np.nan_to_num(compute_brightness(stored.astype(np.float64))) * 255).astype(np.uint8)

    result = np.empty(pixels.shape, np.uint8)
    strip_rows = max(1, STRIP_PIXELS // pixels[0].size)
    strips = [slice(top, top + strip_rows) for top in range(0, len(pixels), strip_rows)]
    if pixels.itemsize <= 2:
        # One table over every bit pattern serves both signs and both byte orders.
        pattern_dtype = np.dtype(f"u{pixels.itemsize}")
        table = compute_levels(np.arange(256**pixels.itemsize, dtype=pattern_dtype).view(pixels.dtype))
        for strip in strips:
            table.take(pixels[strip].view(pattern_dtype), out=result[strip], mode="clip")
    else:
        for strip in strips:
            result[strip] = compute_levels(pixels[strip])
    return result
