"""From a file's bytes to the image that a viewer would show. Serving and training share this reader."""

from radvqa.imaging.formats import IMAGE_SUFFIXES, estimate_decode_bytes
from radvqa.imaging.metadata import ImageMetadata
from radvqa.imaging.pool import DecoderPool
from radvqa.imaging.reader import decode_image, read_picture, render_preview_png
from radvqa.imaging.types import PreprocessedImage, ReadOptions, RenderedImage

__all__ = [
    "IMAGE_SUFFIXES",
    "DecoderPool",
    "ImageMetadata",
    "PreprocessedImage",
    "ReadOptions",
    "RenderedImage",
    "decode_image",
    "estimate_decode_bytes",
    "read_picture",
    "render_preview_png",
]
