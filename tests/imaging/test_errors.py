import gzip
import logging
import math
import struct
import subprocess
import sys
import tracemalloc
import zlib
from io import BytesIO

import numpy as np
import pytest
from pydicom import uid

from radvqa.errors import InvalidInputError, LimitExceededError, UnsupportedMediaError
from radvqa.imaging import ReadOptions, read_picture
from radvqa.imaging.dicom.header import parse_dicom
from radvqa.limits import MAX_FRAMES
from support.images import (
    COLORS,
    RAMP,
    build_image_dataset,
    catch_read_error,
    encode_dataset,
    encode_dicom,
    encode_encapsulated,
    encode_image,
)

NOISE = np.random.default_rng(0).integers(0, 256, (48, 48), np.uint8)
JPEG = encode_image(NOISE, "jpeg")
JPEG_2000 = encode_image(NOISE, "jpeg2000", no_jp2=True)
FILES = {
    **{
        format: encode_image(NOISE, format)
        for format in ("jpeg", "png", "tiff", "webp", "bmp", "gif", "avif", "jpeg2000", "ppm")
    },
    "dicom": encode_dicom(NOISE),
    "deflated": encode_dicom(NOISE, uid.DeflatedExplicitVRLittleEndian),
    "frames": encode_dicom(np.stack([NOISE] * 9), NumberOfFrames=9),
    "compressed frames": encode_encapsulated([JPEG] * 9, NOISE, uid.JPEGBaseline8Bit),
}


def overwrite_bytes(data, offset, replacement):
    return data[:offset] + replacement + data[offset + len(replacement) :]


def encode_jpeg_with_size(side):
    return overwrite_bytes(JPEG, JPEG.index(b"\xff\xc0") + 5, struct.pack(">HH", side, side))


def encode_png_with_size(side):
    data = overwrite_bytes(FILES["png"], 16, struct.pack(">II", side, side))
    return overwrite_bytes(data, 29, zlib.crc32(data[12:29]).to_bytes(4))


@pytest.mark.parametrize("fraction", [0.2, 0.6, 0.95])
@pytest.mark.parametrize("name", FILES)
def test_read_truncated_file_is_damaged(name, fraction):
    error = catch_read_error(FILES[name][: int(len(FILES[name]) * fraction)])
    assert (type(error), error.code) == (InvalidInputError, "damaged_image")


@pytest.mark.parametrize(
    ("coded", "syntax"), [(JPEG, uid.JPEGBaseline8Bit), (JPEG_2000, uid.JPEG2000)], ids=["1", "2000"]
)
def test_read_truncated_codestream_is_damaged(coded, syntax):
    assert catch_read_error(encode_encapsulated([coded[:-400]], NOISE, syntax)).code == "damaged_image"


@pytest.mark.parametrize("rest", [b"\xff\xd9", JPEG[-300:]], ids=["closed early", "middle missing"])
def test_read_jpeg_with_lost_data_is_damaged(rest):
    data = JPEG[:-800] + rest
    assert catch_read_error(data).code == "damaged_image"
    assert catch_read_error(encode_encapsulated([data], NOISE, uid.JPEGBaseline8Bit)).code == "damaged_image"


def test_read_png_with_altered_byte_is_damaged():
    data = encode_image(NOISE, compress_level=0)
    assert catch_read_error(overwrite_bytes(data, len(data) - 40, b"altered")).code == "damaged_image"


@pytest.mark.parametrize(
    "data",
    [
        encode_image(np.zeros_like(RAMP)),
        encode_image(np.full_like(COLORS, (200, 30, 90)), "jpeg"),
        encode_image(np.dstack([COLORS, np.zeros_like(RAMP)])),
        encode_image(np.full((9, 9), 900, np.uint16)),
        encode_image(np.full((9, 9), np.nan, np.float32), "tiff"),
        encode_dicom(np.full((9, 9), -5, np.int16), Modality="CT", WindowCenter=40, WindowWidth=400),
        encode_dicom(np.zeros((9, 9), np.uint16), Modality="CT", PixelPaddingValue=("US", 0)),
    ],
    ids=["black", "one color", "transparent", "16 bits", "not numbers", "dicom", "all padding"],
)
def test_read_uniform_image_is_blank(data):
    assert catch_read_error(data).code == "blank_image"


def test_read_blank_under_requested_window_names_window():
    assert "window" in catch_read_error(encode_dicom(RAMP), window_center=9000, window_width=10).detail


@pytest.mark.parametrize(
    "data",
    [b"%PDF-1.7", b"<svg/>", b"BMI,age\n24,51\n31,48\n", bytes(500), gzip.compress(b"text")],
    ids=range(5),
)
def test_read_unknown_format_lists_formats(data):
    error = catch_read_error(data)
    assert (type(error), error.code) == (UnsupportedMediaError, "unsupported_format")
    assert "DICOM, JPEG" in error.detail


def test_read_no_bytes_is_empty_image():
    assert catch_read_error(b"").code == "empty_image"


@pytest.mark.parametrize(
    ("sop_class", "has_pixels", "name"),
    [
        (uid.BasicTextSRStorage, False, "Structured Report"),
        (uid.RTPlanStorage, False, "RT Plan"),
        (uid.RTDoseStorage, True, "RT Dose"),
        (uid.GeneralECGWaveformStorage, False, "Waveform"),
        (uid.EncapsulatedPDFStorage, False, "PDF"),
        (uid.SegmentationStorage, True, "Segmentation"),
    ],
)
def test_read_non_image_object_names_its_class(sop_class, has_pixels, name):
    error = catch_read_error(
        encode_dicom(RAMP, SOPClassUID=sop_class, **({} if has_pixels else {"PixelData": None}))
    )
    assert (type(error), error.code) == (UnsupportedMediaError, "not_an_image")
    assert name in error.detail


def test_read_video_or_retired_color_space_is_unsupported():
    video = catch_read_error(encode_encapsulated([b"video!"], RAMP, uid.MPEG4HP41))
    assert (
        video.code
        == catch_read_error(encode_dicom(COLORS, PhotometricInterpretation="HSV")).code
        == "unsupported_encoding"
    )
    assert "MPEG-4" in video.detail


@pytest.mark.parametrize(
    "options",
    [
        {"frame": -1},
        {"window_center": 40},
        {"window_width": 400},
        {"window_center": 40, "window_width": 0},
        {"window_center": math.nan, "window_width": 400},
        {"window_center": 40, "window_width": math.inf},
    ],
)
def test_read_options_invalid_are_refused(options):
    with pytest.raises(InvalidInputError, match=r"(?i)frame|window"):
        ReadOptions(**options)


@pytest.mark.parametrize(
    "data",
    [
        encode_png_with_size(9000),
        encode_png_with_size(90_000),
        encode_jpeg_with_size(9000),
        encode_dicom(NOISE, Rows=9000, Columns=9000),
        encode_dicom(NOISE, Rows=7000, Columns=7000, PixelAspectRatio=[20, 1]),
        encode_encapsulated([encode_jpeg_with_size(9000)], NOISE, uid.JPEGLossless),
        encode_encapsulated(
            [overwrite_bytes(JPEG_2000, 8, struct.pack(">II", 9000, 9000))], NOISE, uid.JPEG2000
        ),
    ],
    ids=["png", "huge png", "jpeg", "dicom", "once square", "jpeg in dicom", "jpeg 2000 in dicom"],
)
def test_read_too_many_pixels_is_refused_from_header(data):
    error = catch_read_error(data)
    assert (type(error), error.code) == (LimitExceededError, "too_many_pixels")


def test_read_codestream_size_mismatch_is_damaged():
    assert (
        "differ in size"
        in catch_read_error(
            encode_encapsulated([encode_jpeg_with_size(4000)], NOISE, uid.JPEGLossless)
        ).detail
    )
    assert (
        "differ in size"
        in catch_read_error(encode_encapsulated([b"\x81\0" * 9000], NOISE, uid.RLELossless)).detail
    )


def test_read_zero_filled_dicom_stops_parsing_early():
    stream = BytesIO(encode_dicom(RAMP, PixelData=None) + bytes(2**22))
    assert parse_dicom(stream).pixel_element is None
    assert stream.tell() < 2**18


def test_read_too_many_frames_is_refused():
    assert (
        catch_read_error(encode_dicom(NOISE[None], NumberOfFrames=MAX_FRAMES + 1)).code == "too_many_frames"
    )


def test_read_deflate_bomb_is_refused_in_little_memory():
    syntax = uid.DeflatedExplicitVRLittleEndian.encode()
    file_meta = FILES["deflated"][: FILES["deflated"].index(syntax) + len(syntax)]
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    one_mebibyte = deflater.compress(bytes(2**20)) + deflater.flush(zlib.Z_FULL_FLUSH)
    read_picture(FILES["deflated"])
    tracemalloc.start()
    error = catch_read_error(file_meta + one_mebibyte * 4000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert error.code == "image_too_large"
    assert peak < 32 * 2**20


@pytest.mark.parametrize(
    "value",
    [
        b"ISO_IR 100",
        b"MONOCHROME2 ",
        b"1.2.840.10008.1.2.1\0",
        b"1.2.840.10008.5.1.4.1.1.7\0",
        b"12345678",
        b"00000001",
    ],
)
def test_read_invalid_header_value_is_never_quoted(value, caplog, recwarn, capfd):
    dataset = build_image_dataset(
        RAMP[None], SpecificCharacterSet="ISO_IR 100", WindowCenter="12345678", NumberOfFrames="00000001"
    )
    data = encode_dataset(dataset)
    assert value in data
    caplog.set_level(logging.DEBUG)
    try:
        message = repr(read_picture(data.replace(value, b"JANE^DOE".ljust(len(value)))).info)
    except (InvalidInputError, UnsupportedMediaError) as error:
        message = f"{error!r} {error.__cause__!r}"
    assert (
        "JANE"
        not in f"{message} {caplog.text} {[str(warning.message) for warning in recwarn]} {capfd.readouterr()}"
    )


def test_read_jpeg_does_not_import_pydicom():
    program = """import sys, radvqa.imaging
radvqa.imaging.read_picture(sys.stdin.buffer.read())
assert "pydicom" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], input=JPEG, check=True)
