"""Reads one frame's stored values, and no other frame."""

from dataclasses import dataclass

from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import as_pixel_options

from radvqa.errors import UnsupportedMediaError
from radvqa.imaging.dicom.codecs import (
    COMPRESSED_SYNTAXES,
    LOSSY_JPEG_SYNTAXES,
    PixelOptions,
    decode_codestream,
)
from radvqa.imaging.dicom.header import DicomFile, get_number, get_text
from radvqa.imaging.errors import build_damaged_image_error
from radvqa.imaging.windowing import StoredPixels

_PHOTOMETRICS_BY_SAMPLE_COUNT = {
    1: ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR"),
    3: ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT"),
}


@dataclass(frozen=True)
class Frame:
    index: int
    pixels: StoredPixels
    # Of `pixels`. It differs from the header's where the decoder has converted the colors.
    photometric: str
    bits_stored: int


def decode_frame(file: DicomFile, index: int, frame_count: int) -> Frame:
    """Decode frame `index` of a file of `frame_count` frames."""
    element = file.get_pixel_element()
    options = as_pixel_options(file.header, pixel_keyword=element.keyword, number_of_frames=frame_count)
    options["planar_configuration"] = options.get("planar_configuration") or 0
    options["samples_per_pixel"] = sample_count = options.get("samples_per_pixel") or 1
    if options["photometric_interpretation"] not in _PHOTOMETRICS_BY_SAMPLE_COUNT.get(sample_count, ()):
        raise _build_unsupported_error("color space")
    bits_stored = options.get("bits_stored") or options["bits_allocated"]

    file.stream.seek(element.offset)
    if file.syntax in uid.UncompressedTransferSyntaxes:
        _check_native_length(element.length, options)
        precision = options["bits_allocated"]
        options.update(bits_stored=precision, pixel_vr=element.vr)
        decoder = get_decoder(file.syntax)
        pixels, properties = decoder.as_array(file.stream, index=index, raw=True, **options)
        photometric = str(properties["photometric_interpretation"])
    elif file.syntax in COMPRESSED_SYNTAXES:
        offsets = options.pop("extended_offsets", None)
        codestream = get_frame(file.stream, index, number_of_frames=frame_count, extended_offsets=offsets)
        pixels, photometric, precision = decode_codestream(codestream, file.syntax, options)
    else:
        raise _build_unsupported_error(
            f"transfer syntax, {file.syntax.name}," if file.syntax.type else "transfer syntax"
        )

    bits_stored = min(bits_stored, precision)
    if pixels.dtype.kind == "f":
        return Frame(index, pixels, photometric, bits_stored)
    if _may_overshoot(file):
        return Frame(index, _extract_bits(pixels, precision, precision), photometric, bits_stored)
    # In older files the stored bits need not be the lowest ones.
    bit_end = min(max(bits_stored, int(get_number(file.header, "HighBit") or 0) + 1), precision)
    return Frame(index, _extract_bits(pixels, bits_stored, bit_end), photometric, bits_stored)


def _build_unsupported_error(subject: str) -> UnsupportedMediaError:
    return UnsupportedMediaError(
        "unsupported_encoding",
        f"The DICOM file's {subject} is not supported. Export it as uncompressed gray or RGB.",
    )


def _check_native_length(length: int, options: PixelOptions) -> None:
    sample_count = options["rows"] * options["columns"] * options["samples_per_pixel"]
    full_length = sample_count * options["number_of_frames"] * options["bits_allocated"] / 8
    is_subsampled = options["photometric_interpretation"] == "YBR_FULL_422"
    if not (full_length * 2 / 3 <= length < full_length if is_subsampled else full_length <= length):
        raise build_damaged_image_error("its header and its pixel data differ in size")


def _may_overshoot(file: DicomFile) -> bool:
    """Return whether lossy compression may push values past Bits Stored, where a mask would wrap them."""
    is_irreversible = file.syntax in (uid.JPEG2000, uid.HTJ2K, uid.JPEGLSNearLossless)
    is_marked_lossy = get_text(file.header, "LossyImageCompression") == "01"
    return file.syntax in LOSSY_JPEG_SYNTAXES or (is_irreversible and is_marked_lossy)


def _extract_bits(pixels: StoredPixels, bit_count: int, bit_end: int) -> StoredPixels:
    """Keep the `bit_count` bits below bit `bit_end`, extending the sign. The others may hold an overlay."""
    width = 8 * pixels.itemsize
    if bit_count >= width:
        return pixels
    shifted: StoredPixels = pixels << max(0, width - bit_end)
    shifted >>= width - bit_count
    return shifted
