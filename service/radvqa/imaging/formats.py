"""What the first bytes of a file tell without decoding it: its format and the cost of decoding."""

import re
import struct
import zlib
from contextlib import suppress
from io import BytesIO

from PIL import Image

from radvqa.errors import InvalidInputError, UnsupportedMediaError
from radvqa.imaging.errors import silence_parsers
from radvqa.limits import MAX_FRAME_PIXELS

# For listing the images in a directory. Reading depends on the bytes alone.
IMAGE_SUFFIXES = frozenset(
    {".dcm", ".dicom", ".ima", ".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp"}
    | {".gif", ".avif", ".jp2", ".j2k", ".pgm", ".ppm"}
)
# The length of the prefix that `detect_format` needs.
SIGNATURE_BYTES = 4096
GZIP_SIGNATURE = b"\x1f\x8b"

# DICOM is first because its preamble may hold a TIFF header. Without a preamble, it starts
# with the file meta group, or with a tag of group 8 in either byte order.
_SIGNATURES = re.compile(
    rb"(?P<dicom>.{128}DICM|[\x02\x08]\0.\0|\0\x08\0.)|(?P<jpeg>\xff\xd8\xff)|(?P<png>\x89PNG)"
    rb"|(?P<tiff>II[*+]\0|MM\0[*+])|(?P<webp>RIFF....WEBP)|(?P<bmp>BM.{13}\0\0\0)|(?P<gif>GIF8[79]a)"
    rb"|(?P<avif>....ftypavi[fs])|(?P<jpeg2000>\xff\x4f\xff\x51|\0\0\0\x0cjP  )|(?P<ppm>P[2356]\s+[#\d])"
    rb"|(?P<nifti>.{344}n\+1\0|....n\+2\0)",
    re.DOTALL,
)
# Rows (0028,0010) and Columns (0028,0011) in little endian, with an explicit or an implicit VR.
_DICOM_SIZE = re.compile(rb"\x28\0\x10\0(?:US\x02\0|\x02\0\0\0)(..)\x28\0\x11\0....(..)", re.DOTALL)
SIZE_SEARCH_BYTES = 2**18
# Up to three copies of an image that takes four bytes for each pixel.
PEAK_BYTES_PER_PIXEL = 12


def detect_format(data: bytes) -> str:
    """Return the name of the format of the file that starts with `data`."""
    if not data:
        raise InvalidInputError(
            "empty_image", "The image is empty: it has no bytes. Send the file's contents."
        )
    if signature := _SIGNATURES.match(data):
        return str(signature.lastgroup)
    if data.startswith(GZIP_SIGNATURE):
        with suppress(zlib.error):
            prefix = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(data[:SIGNATURE_BYTES], 512)
            if (signature := _SIGNATURES.match(prefix)) and signature.lastgroup == "nifti":
                return "nifti"
    raise UnsupportedMediaError(
        "unsupported_format",
        "The file is not DICOM, JPEG, PNG, TIFF, WebP, BMP, GIF, AVIF, JPEG 2000, PGM, PPM or NIfTI. "
        "Send one of these.",
    )


def estimate_decode_bytes(data: bytes) -> int:
    """Estimate the peak memory of decoding one frame of `data`, from its first bytes and in pure Python.

    Where they do not give the size, the estimate is that of the largest frame allowed. Nothing is raised.
    """
    pixel_count = MAX_FRAME_PIXELS
    # The decoder reports what is wrong with the file.
    with suppress(Exception):
        pixel_count = min(pixel_count, _read_pixel_count(bytes(data[:SIZE_SEARCH_BYTES])))
    return pixel_count * PEAK_BYTES_PER_PIXEL


def _read_pixel_count(prefix: bytes) -> int:
    try:
        format = detect_format(prefix)
    except InvalidInputError, UnsupportedMediaError:
        return 0
    if format == "dicom":
        # An icon has the same attributes as its image.
        sizes = (struct.unpack("<HH", rows + columns) for rows, columns in _DICOM_SIZE.findall(prefix))
        return max(int(rows * columns) for rows, columns in sizes)
    if format == "png":
        return int.from_bytes(prefix[16:20]) * int.from_bytes(prefix[20:24])
    if format in ("webp", "avif", "nifti"):
        return MAX_FRAME_PIXELS
    silence_parsers()
    width, height = Image.open(BytesIO(prefix), formats=[format]).size
    return width * height
