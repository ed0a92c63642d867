"""The entry points of reading: the bytes decide the format, and the limits are checked before decoding."""

from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import BinaryIO

import numpy as np
from PIL import Image

from radvqa.errors import InvalidInputError, RadvqaError
from radvqa.imaging.formats import SIGNATURE_BYTES, detect_format
from radvqa.imaging.preprocessing import Preprocessing
from radvqa.imaging.raster import RasterReader, compute_reduction
from radvqa.imaging.sources import FileSource, open_source
from radvqa.imaging.types import DEFAULT_OPTIONS, FrameReader, PreprocessedImage, ReadOptions, RenderedImage
from radvqa.schemas import ImageInfo

# Lossy compression leaves a ripple of this amplitude on a uniform background.
BLANK_GRAY_LEVELS = 2


def read_picture(
    data: FileSource, options: ReadOptions = DEFAULT_OPTIONS, *, short_side: int | None = None
) -> RenderedImage:
    """Render one frame as a viewer would show it.

    Args:
        data: The file's bytes or its path. Of a file with many frames, only one is loaded.
        options: The frame and the window.
        short_side: Allows decoding at a reduced scale that leaves each side at least this many pixels.
    """
    with open_source(data) as stream:
        return _render_frame(_create_reader(stream), options, short_side)


def decode_image(
    source: FileSource, preprocessings: Iterable[Preprocessing], options: ReadOptions = DEFAULT_OPTIONS
) -> PreprocessedImage:
    """Render one frame and resize it for each of `preprocessings`, independently of the others."""
    with open_source(source) as stream:
        return _preprocess_frame(_create_reader(stream), tuple(preprocessings), options)


def decode_frames(
    source: FileSource, preprocessings: Sequence[Preprocessing], frame_indices: Iterable[int]
) -> dict[int, PreprocessedImage | RadvqaError]:
    """Decode several frames in one pass over a file, and return each one's image or error by index."""
    images: dict[int, PreprocessedImage | RadvqaError] = {}
    with open_source(source) as stream:
        reader = _create_reader(stream)
        for frame_index in sorted(frame_indices):
            try:
                images[frame_index] = _preprocess_frame(reader, preprocessings, ReadOptions(frame_index))
            except RadvqaError as error:
                images[frame_index] = error
    return images


def render_preview_png(source: FileSource, options: ReadOptions = DEFAULT_OPTIONS) -> tuple[bytes, ImageInfo]:
    """Render one frame at full size as a PNG that has none of the source's metadata."""
    rendered = read_picture(source, options)
    rendered.image.info.clear()
    png = BytesIO()
    rendered.image.save(png, "png", compress_level=1)
    return png.getvalue(), rendered.info


def read_format(stream: BinaryIO) -> str:
    """Detect the format of `stream`, and rewind it."""
    prefix = stream.read(SIGNATURE_BYTES)
    stream.seek(0)
    return detect_format(prefix)


def _create_reader(stream: BinaryIO) -> FrameReader:
    """Parse the header of `stream`, and return a reader of its frames."""
    format = read_format(stream)
    # pydicom and nibabel cost time and memory that a process which reads neither format need not spend.
    if format == "dicom":
        from radvqa.imaging.dicom.reader import DicomReader

        return DicomReader(stream)
    if format == "nifti":
        from radvqa.imaging.nifti import NiftiReader

        return NiftiReader(stream)
    return RasterReader(stream, format)


def _preprocess_frame(
    reader: FrameReader, preprocessings: Sequence[Preprocessing], options: ReadOptions
) -> PreprocessedImage:
    # Without any preprocessing, the frame is still rendered, for its `info` and its errors.
    short_side = preprocessings[0].short_side if preprocessings else 1
    rendered = _render_frame(reader, options, short_side)
    info, inputs = rendered.info, {}
    size = info.width, info.height
    for preprocessing in preprocessings:
        reductions = {
            compute_reduction(info.format, size, side) for side in (short_side, preprocessing.short_side)
        }
        if len(reductions) > 1:
            short_side = preprocessing.short_side
            rendered = reader.render_frame(options, short_side)
        inputs[preprocessing] = preprocessing.resize_image(rendered.image)
    return PreprocessedImage(inputs, info, rendered.metadata)


def _render_frame(reader: FrameReader, options: ReadOptions, short_side: int | None) -> RenderedImage:
    rendered = reader.render_frame(options, short_side)
    image, middle_row = rendered.image, rendered.image.height // 2
    # The middle row clears nearly every image, which saves a pass over the rest.
    if _is_uniform(image.crop((0, middle_row, image.width, middle_row + 1))) and _is_uniform(image):
        remedy = "Check the export." if options == DEFAULT_OPTIONS else "Try another frame or window."
        raise InvalidInputError("blank_image", f"The image is blank: it has one shade throughout. {remedy}")
    return rendered


def _is_uniform(image: Image.Image) -> bool:
    return bool(np.ptp(np.reshape(image.getextrema(), (-1, 2)), axis=1).max() <= BLANK_GRAY_LEVELS)
