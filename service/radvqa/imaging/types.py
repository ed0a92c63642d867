"""The options and results of reading an image."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from PIL import Image

from radvqa.errors import InvalidInputError
from radvqa.imaging.metadata import NO_METADATA, ImageMetadata
from radvqa.imaging.preprocessing import Pixels, Preprocessing
from radvqa.schemas import ImageInfo


@dataclass(frozen=True)
class ReadOptions:
    """The frame and the window to render.

    Attributes:
        frame: The index of the frame, from 0. By default, the middle one.
        window_center: In rescaled units, which are Hounsfield units for a CT. By default, from the file.
        window_width: In the same units. Required with `window_center`.
    """

    frame: int | None = None
    window_center: float | None = None
    window_width: float | None = None

    def __post_init__(self) -> None:
        if self.frame is not None and self.frame < 0:
            raise InvalidInputError(
                "bad_frame", "Frames are counted from 0. Leave `frame` out for the middle one."
            )
        center, width = self.window_center, self.window_width
        if (center is None) != (width is None):
            raise InvalidInputError("bad_window", "Give both `window_center` and `window_width`, or neither.")
        if center is not None and width is not None and not (math.isfinite(center) and 0 < width < math.inf):
            raise InvalidInputError(
                "bad_window", "A window needs a finite center and a finite width above 0."
            )

    def resolve_frame_index(self, frame_count: int) -> int:
        """Return the index of the frame to read from a file of `frame_count` frames."""
        if self.frame is None:
            return frame_count // 2
        if self.frame >= frame_count:
            raise InvalidInputError(
                "bad_frame", f"The image has no such frame. Choose one from 0 to {frame_count - 1}."
            )
        return self.frame


DEFAULT_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class RenderedImage:
    """An `L` or `RGB` image. `info` gives its full size, also when it was decoded at a reduced scale."""

    image: Image.Image
    info: ImageInfo
    metadata: ImageMetadata = NO_METADATA


@dataclass(frozen=True)
class PreprocessedImage:
    """One frame, resized for each graph that reads it.

    Attributes:
        inputs: For each preprocessing, uint8 pixels of shape [size, size, 3], or [size, size, 1] if gray.
    """

    inputs: Mapping[Preprocessing, Pixels]
    info: ImageInfo
    metadata: ImageMetadata = NO_METADATA

    def get_rgb_pixels(self, preprocessing: Preprocessing) -> Pixels:
        """Return the input for `preprocessing` with shape [size, size, 3]."""
        pixels = self.inputs[preprocessing]
        return pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2)


class FrameReader(Protocol):
    """An open file of one format, whose header has been parsed and checked against the limits."""

    def render_frame(self, options: ReadOptions, short_side: int | None) -> RenderedImage:
        """Decode one frame, at a reduced scale if the format has one that leaves `short_side` pixels."""
