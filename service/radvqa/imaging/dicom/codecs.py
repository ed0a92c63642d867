"""Decodes the codestream of one compressed frame."""

import struct
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels.decoders.base import get_decoder

from radvqa.imaging.errors import build_damaged_image_error, check_size
from radvqa.imaging.jpeg import decode_jpeg
from radvqa.imaging.windowing import StoredPixels

# The attributes of the Image Pixel module, under the names that pydicom's decoders take.
type PixelOptions = dict[str, Any]

LOSSY_JPEG_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_JPEG_SYNTAXES = (*LOSSY_JPEG_SYNTAXES, uid.JPEGLossless, uid.JPEGLosslessSV1, *uid.JPEGLSTransferSyntaxes)
_JPEG_2000_SYNTAXES = (
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
)
COMPRESSED_SYNTAXES = frozenset({uid.RLELossless, *_JPEG_SYNTAXES, *_JPEG_2000_SYNTAXES})

_JPEG_END_MARKER = b"\xff\xd9"
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)
_JPEG_2000_START = b"\xff\x4f\xff\x51"


def decode_codestream(
    codestream: bytes, syntax: uid.UID, options: PixelOptions
) -> tuple[StoredPixels, str, int]:
    """Return the pixels, their photometric interpretation, and their precision in bits.

    Each transfer syntax has one decoder, so that the pixels do not depend on what else is installed.
    """
    if syntax == uid.RLELossless:
        _check_run_lengths(codestream, options)
        return _decode_with_pydicom(codestream, syntax, "pydicom", options, options["bits_allocated"])
    if syntax in _JPEG_2000_SYNTAXES:
        # Some writers wrap the codestream in a JP2 file.
        codestream = codestream[codestream.index(_JPEG_2000_START) :]
        width, height, left, top, components, depth = struct.unpack_from(">4I16xHB", codestream, 8)
        _check_coded_size((height - top, width - left, components), options)
        return _decode_with_pydicom(codestream, syntax, "pylibjpeg", options, (depth & 0x7F) + 1)

    precision, *size = _read_jpeg_frame_header(codestream)
    _check_coded_size(tuple(size), options)
    if _JPEG_END_MARKER not in codestream:
        raise build_damaged_image_error("its pixel data stops early")
    if syntax in LOSSY_JPEG_SYNTAXES and precision == 8:
        # Only a check for lost data, at the smallest scale: pydicom knows DICOM's rules for the colors.
        decode_jpeg(codestream, "L", reduced_size=(1, 1))
        return _decode_with_pydicom(codestream, syntax, "pillow", options | {"bits_allocated": 8}, precision)
    return _decode_with_gdcm(codestream, syntax, options, precision)


def _decode_with_pydicom(
    codestream: bytes, syntax: uid.UID, plugin: str, options: PixelOptions, precision: int
) -> tuple[StoredPixels, str, int]:
    # The codestream decides how the samples are interleaved, and the plugins report it if it is by plane.
    overrides = {
        "number_of_frames": 1,
        "planar_configuration": 0,
        "bits_stored": min(precision, options["bits_allocated"]),
    }
    pixels, properties = get_decoder(syntax).as_array(
        encapsulate([codestream]), index=0, raw=True, decoding_plugin=plugin, **options | overrides
    )
    return pixels, str(properties["photometric_interpretation"]), precision


def _decode_with_gdcm(
    codestream: bytes, syntax: uid.UID, options: PixelOptions, precision: int
) -> tuple[StoredPixels, str, int]:
    """Call GDCM directly: pydicom's plugin refuses 12-bit JPEG, and JPEG-LS of 6 or 7 bits."""
    import gdcm

    fragment = gdcm.Fragment()
    fragment.SetByteStringValue(codestream)
    fragments = gdcm.SequenceOfFragments.New()
    fragments.AddFragment(fragment)
    element = gdcm.DataElement(gdcm.Tag(0x7FE0, 0x0010))
    element.SetValue(fragments.__ref__())

    rows, columns, samples = options["rows"], options["columns"], options["samples_per_pixel"]
    photometric = options["photometric_interpretation"]
    item_size = 1 if precision <= 8 else 2
    # GDCM picks its build of libjpeg by Bits Allocated, and a wrong build writes to stderr before the retry.
    is_12_bit_jpeg = 8 < precision <= 12 and syntax not in uid.JPEGLSTransferSyntaxes
    bits_allocated = 12 if is_12_bit_jpeg else 8 * item_size
    image = gdcm.Image()
    image.SetNumberOfDimensions(2)
    image.SetDimensions((columns, rows, 1))
    image.SetDataElement(element)
    image.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.GetTSType(str.__str__(syntax))))
    image.SetPixelFormat(gdcm.PixelFormat(samples, bits_allocated, precision, precision - 1, 0))
    image.SetPhotometricInterpretation(
        gdcm.PhotometricInterpretation(gdcm.PhotometricInterpretation.GetPIType(photometric))
    )
    # The binding returns the bytes as a string.
    data = image.GetBuffer().encode("utf-8", "surrogateescape")
    pixels = np.frombuffer(data, f"{'i' if options['pixel_representation'] else 'u'}{item_size}")
    return (
        pixels.reshape((rows, columns, samples) if samples > 1 else (rows, columns)),
        photometric,
        precision,
    )


def _read_jpeg_frame_header(codestream: bytes) -> tuple[int, ...]:
    """Return the precision, rows, columns and components of a JPEG or JPEG-LS codestream."""
    offset = 2
    while (marker := codestream[offset + 1]) not in _JPEG_FRAME_MARKERS:
        is_fill_byte = marker == 0xFF
        offset += 1 if is_fill_byte else 2 + int.from_bytes(codestream[offset + 2 : offset + 4])
    return struct.unpack_from(">BHHB", codestream, offset + 4)


def _check_coded_size(size: tuple[int, ...], options: PixelOptions) -> None:
    """Check the coded rows, columns and components, for which a decoder allocates, against the header."""
    check_size(*size[:2])
    if size != (options["rows"], options["columns"], options["samples_per_pixel"]):
        raise build_damaged_image_error("its header and its pixel data differ in size")


def _check_run_lengths(codestream: bytes, options: PixelOptions) -> None:
    """Refuse data longer than the worst encoding, since pydicom expands every run before it counts."""
    sample_count = options["rows"] * options["columns"] * options["samples_per_pixel"]
    if len(codestream) > 2 * sample_count * options["bits_allocated"] / 8 + 1024:
        raise build_damaged_image_error("its header and its pixel data differ in size")
