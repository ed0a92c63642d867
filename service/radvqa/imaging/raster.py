"""The formats that Pillow reads: JPEG, PNG, TIFF, WebP, BMP, GIF, AVIF, JPEG 2000, PGM and PPM."""

import math
from contextlib import suppress
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageChops, ImageFile, ImageOps

from radvqa.imaging.errors import check_size, translate_decode_errors
from radvqa.imaging.high_bit_depth import read_high_depth_pixels
from radvqa.imaging.jpeg import decode_jpeg, merge_equal_channels
from radvqa.imaging.types import ReadOptions, RenderedImage
from radvqa.imaging.windowing import Window, compute_automatic_window, map_to_gray, sample_pixels
from radvqa.schemas import ImageInfo

_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)
_WHITE_IS_ZERO = 0
_JPEG_REDUCTIONS = (8, 4, 2, 1)
# An image with transparency is reduced while it is composited, down to this side at least.
_MIN_COMPOSITED_SIDE = 2048
_COMPOSITED_STRIP_ROWS = 64


class RasterReader:
    """A `FrameReader` of Pillow's formats."""

    def __init__(self, stream: BinaryIO, format: str) -> None:
        self._stream = stream
        self._format = format
        self._part = f"{format.upper()} data"
        with translate_decode_errors(self._part):
            self._pages = _list_pages(self._open()) if format == "tiff" else [0]
        self.frame_count = len(self._pages)

    def render_frame(self, options: ReadOptions, short_side: int | None) -> RenderedImage:
        with translate_decode_errors(self._part):
            frame_index = options.resolve_frame_index(self.frame_count)
            if self._format == "png":
                # Decoding alone neither checks the checksums nor detects a missing end.
                self._open().verify()
            file = self._open()
            file.seek(self._pages[frame_index])
            width, height = file.size
            image, window, inverted = self._render_page(file, Window.from_options(options), short_side)
            if (orientation := _read_exif_orientation(file)) in _EXIF_TRANSPOSES:
                image = image.transpose(_EXIF_TRANSPOSES[orientation])
        if orientation in _AXIS_SWAPPING_ORIENTATIONS:
            width, height = height, width
        info = ImageInfo(
            format=self._format,
            width=width,
            height=height,
            frame=frame_index,
            frames=self.frame_count,
            window=window.describe() if window else None,
            inverted=inverted,
        )
        return RenderedImage(image, info)

    def _open(self) -> ImageFile.ImageFile:
        file = Image.open(self._stream, formats=[self._format])
        check_size(*file.size)
        return file

    def _render_page(
        self, file: ImageFile.ImageFile, window: Window | None, short_side: int | None
    ) -> tuple[Image.Image, Window | None, bool]:
        """Return the image, the window that was applied, and whether the image was inverted."""
        pixels = read_high_depth_pixels(file, self._stream)
        if pixels is None:
            if file.has_transparency_data:
                reduction = compute_reduction(self._format, file.size, short_side)
                return _composite_in_strips(file, window, reduction), window, False
            image = self._decode_jpeg(file, short_side) if self._format == "jpeg" else _convert_mode(file)
            return window.apply_to_image(image) if window else image, window, False

        window = window or compute_automatic_window(sample_pixels(pixels))
        image = Image.fromarray(map_to_gray(pixels, window.compute_brightness))
        # Pillow inverts such a TIFF only up to 8 bits.
        inverted = getattr(file, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
        image = ImageOps.invert(image) if inverted else image
        return _composite_on_black(image, file) if file.has_transparency_data else image, window, inverted

    def _decode_jpeg(self, file: ImageFile.ImageFile, short_side: int | None) -> Image.Image:
        is_reduced = compute_reduction("jpeg", file.size, short_side) > 1
        if short_side:
            file.draft(None, (short_side, short_side))
        self._stream.seek(0)
        pixels = decode_jpeg(self._stream.read(), file.mode, file.size if is_reduced else None)
        if pixels is None:
            return _convert_mode(file)
        return Image.fromarray(merge_equal_channels(pixels) if short_side else pixels)


def compute_reduction(format: str, size: tuple[int, int], short_side: int | None) -> int:
    """Return the factor by which an image of `size` may be reduced when `short_side` pixels suffice."""
    if short_side is None:
        return 1
    if format == "jpeg":
        return next((factor for factor in _JPEG_REDUCTIONS if min(size) // short_side >= factor), 1)
    return max(1, min(size) // max(short_side, _MIN_COMPOSITED_SIDE))


def _list_pages(tiff: ImageFile.ImageFile) -> list[int]:
    """List the pages that have the size of the first one, which leaves out thumbnails."""
    pages, size = [0], tiff.size
    with suppress(EOFError):
        while True:
            tiff.seek(tiff.tell() + 1)
            check_size(*size, frame_count=tiff.tell() + 1)
            if tiff.size == size:
                pages.append(tiff.tell())
    return pages


def _read_exif_orientation(file: ImageFile.ImageFile) -> int:
    # Pillow transposes a TIFF as it loads it, and a viewer shows an image whose EXIF data is broken.
    if file.format != "TIFF":
        with suppress(Exception):
            return int(file.getexif()[ExifTags.Base.Orientation])
    return 1


def _convert_mode(image: Image.Image) -> Image.Image:
    """Return an `L` or `RGB` copy, which unlike an `ImageFile` never reads the file again."""
    return image.convert("L" if image.mode == "L" else "RGB")


def _composite_in_strips(file: ImageFile.ImageFile, window: Window | None, reduction: int) -> Image.Image:
    """Composite `file` on black and reduce it, without another copy at full size."""
    file.load()
    size = math.ceil(file.width / reduction), math.ceil(file.height / reduction)
    result = Image.new("L" if file.mode == "L" else "RGB", size)
    strip_rows = _COMPOSITED_STRIP_ROWS * reduction
    for top in range(0, file.height, strip_rows):
        strip = file.crop((0, top, file.width, min(top + strip_rows, file.height)))
        colors = window.apply_to_image(_convert_mode(strip)) if window else _convert_mode(strip)
        result.paste(_composite_on_black(colors, strip).reduce(reduction), (0, top // reduction))
    return result


def _composite_on_black(colors: Image.Image, original: Image.Image) -> Image.Image:
    """Multiply `colors` by the opacity of `original`."""
    if original.mode.startswith("I"):
        opacity = Image.fromarray(np.asarray(original) != original.info["transparency"])
    else:
        opacity = original.convert("RGBA").getchannel("A")
    return ImageChops.multiply(colors, opacity.convert(colors.mode))
