"""Color, pixel shape, frames and encodings."""

import os
import subprocess
import tracemalloc
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate, encapsulate_extended
from pydicom.pixels import convert_color_space

from radvqa.imaging import ReadOptions, read_picture
from support.images import (
    COLORS,
    RAMP,
    assert_renders,
    build_dataset,
    build_image_dataset,
    catch_read_error,
    encode_dataset,
    encode_dicom,
    encode_encapsulated,
    encode_image,
)
from support.programs import require_program

YBR = convert_color_space(COLORS, "RGB", "YBR_FULL")


def build_palette_tags(encode_entries, bits, first=0, kind=""):
    tags = {"PhotometricInterpretation": "PALETTE COLOR"}
    for name, entries in zip(("Red", "Green", "Blue"), COLORS.reshape(-1, 3)[:256].T, strict=True):
        tags[f"{name}PaletteColorLookupTableDescriptor"] = ("US", [256, first, bits])
        tags[f"{kind}{name}PaletteColorLookupTableData"] = encode_entries(entries.astype(int)).tobytes()
    return tags


def compress_with_dcmtk(data, directory, program, *flags):
    (directory / "native.dcm").write_bytes(data)
    subprocess.run(
        [require_program(program), *flags, "native.dcm", "compressed.dcm"], cwd=directory, check=True
    )
    return (directory / "compressed.dcm").read_bytes()


def test_rgb_interleaved_planar_and_16_bit_are_read():
    assert_renders(encode_dicom(COLORS), COLORS)
    assert_renders(
        encode_dicom(COLORS, PlanarConfiguration=1, PixelData=COLORS.transpose(2, 0, 1).tobytes()), COLORS
    )
    assert_renders(encode_dicom(COLORS.astype(np.uint16) * 257), COLORS)


def test_ybr_native_is_converted_once():
    pairs = np.dstack([YBR[:, ::2, 0], YBR[:, 1::2, 0], YBR[:, ::2, 1:]])
    assert_renders(encode_dicom(YBR, PhotometricInterpretation="YBR_FULL"), COLORS, tolerance=2)
    assert_renders(
        encode_dicom(YBR, PhotometricInterpretation="YBR_FULL_422", PixelData=pairs.tobytes()),
        COLORS,
        tolerance=3,
    )


@pytest.mark.parametrize("photometric", ["YBR_FULL_422", "RGB"])
def test_jpeg_color_any_photometric_is_converted_once(photometric):
    jpeg = encode_image(COLORS, "jpeg", quality=100, subsampling=0)
    data = encode_encapsulated([jpeg], COLORS, uid.JPEGBaseline8Bit, PhotometricInterpretation=photometric)
    assert_renders(data, COLORS, tolerance=4)


@pytest.mark.parametrize("wrapped", [False, True])
def test_jpeg_2000_color_transform_is_undone_once(wrapped):
    coded = encode_image(COLORS, "jpeg2000", mct=1, no_jp2=not wrapped)
    assert_renders(
        encode_encapsulated([coded], COLORS, uid.JPEG2000Lossless, PhotometricInterpretation="YBR_RCT"),
        COLORS,
    )


@pytest.mark.parametrize(
    ("syntax", "tags"),
    [
        (uid.ExplicitVRLittleEndian, build_palette_tags(lambda entries: (entries << 8).astype("<u2"), 16)),
        (uid.ExplicitVRBigEndian, build_palette_tags(lambda entries: (entries << 8).astype(">u2"), 16)),
        (uid.ImplicitVRLittleEndian, build_palette_tags(lambda entries: entries.astype("u1"), 8)),
        (uid.ExplicitVRLittleEndian, build_palette_tags(lambda entries: entries.astype("<u2"), 16)),
        (
            uid.ExplicitVRLittleEndian,
            build_palette_tags(
                lambda entries: np.r_[0, 256, entries << 8].astype("<u2"), 16, kind="Segmented"
            ),
        ),
    ],
    ids=["16 bits", "big endian", "8 bits", "8 bits called 16", "segmented"],
)
def test_palette_any_encoding_is_applied(syntax, tags):
    assert_renders(encode_dicom(RAMP, syntax, **tags), COLORS, tolerance=1)


def test_palette_starts_at_first_mapped_value():
    tags = build_palette_tags(lambda entries: (entries * 257).astype("<u2"), 16, first=300)
    assert_renders(encode_dicom(RAMP.astype(np.uint16) + 300, **tags), COLORS)


@pytest.mark.parametrize(
    ("tags", "size"),
    [
        ({"PixelSpacing": [1.0, 0.5]}, (32, 48)),
        ({"ImagerPixelSpacing": [0.5, 1.0]}, (64, 24)),
        ({"PixelAspectRatio": [4, 3]}, (32, 32)),
        (
            {
                "SharedFunctionalGroupsSequence": [
                    build_dataset(PixelMeasuresSequence=[build_dataset(PixelSpacing=[3, 1])])
                ]
            },
            (32, 72),
        ),
        ({"PixelSpacing": [0, 0], "PixelAspectRatio": [1, 2]}, (64, 24)),
        ({"PixelSpacing": [1.2, 1.2012]}, (32, 24)),
        ({"PixelAspectRatio": 2}, (32, 24)),
        ({"PixelSpacing": [5000, 1]}, (32, 24)),
    ],
)
def test_pixel_spacing_non_square_is_resampled(tags, size):
    image = read_picture(encode_dicom(RAMP, **tags))
    assert image.image.size == (image.info.width, image.info.height) == size


def test_frame_default_is_middle():
    data = encode_dicom(np.stack([RAMP // divisor for divisor in range(1, 5)]), NumberOfFrames=4)
    info = read_picture(data).info
    assert (info.frame, info.frames) == (2, 4)
    assert_renders(data, RAMP // 3)
    assert_renders(data, RAMP, frame=0)
    assert catch_read_error(data, frame=4).code == "bad_frame"


@pytest.mark.parametrize("table", ["basic", "extended", "none"])
def test_encapsulated_only_requested_frame_is_decoded(table):
    frames = [b"not a image!", encode_image(RAMP, "jpeg", quality=100), b"not a image!"]
    pixel_data, offsets, lengths = encapsulate_extended(frames)
    tags = {"ExtendedOffsetTable": offsets, "ExtendedOffsetTableLengths": lengths}
    if table != "extended":
        pixel_data, tags = encapsulate(frames, has_bot=table == "basic"), {}
    data = encode_dicom(
        np.stack([RAMP] * 3), uid.JPEGBaseline8Bit, NumberOfFrames=3, PixelData=("OB", pixel_data), **tags
    )
    assert_renders(data, RAMP, tolerance=2)
    assert catch_read_error(data, frame=0).code == "damaged_image"


def test_native_other_frames_are_not_copied():
    data = encode_dicom(np.tile(RAMP, (400, 8, 8)), NumberOfFrames=400)
    read_picture(encode_dicom(RAMP))
    tracemalloc.start()
    read_picture(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(data) / 4


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian]
)
def test_header_without_preamble_or_meta_is_read(syntax):
    data = encode_dicom(RAMP.astype(np.uint16) * 3 + 1, syntax)
    first_tag = data.index(b"\x08\0\x16\0" if syntax.is_little_endian else b"\0\x08\0\x16")
    assert_renders(data[132:], RAMP)
    assert_renders(data[first_tag:], RAMP)


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEG2000Lossless])
@pytest.mark.parametrize("image", [RAMP, COLORS], ids=["gray", "color"])
def test_lossless_compression_preserves_pixels(syntax, image):
    image = np.concatenate([image] * 2)
    dataset = build_image_dataset(image if image.ndim == 3 else image.astype(np.int16) * 3 - 400)
    dataset.compress(syntax)
    assert_renders(encode_dataset(dataset), image)


@pytest.mark.parametrize(
    ("flags", "pixels", "expected", "tolerance"),
    [
        (["+el"], RAMP.astype(np.uint16) * 16 + 9, RAMP, 0),
        (["+e1"], RAMP.astype(np.int16) * 3 - 400, RAMP, 0),
        (["+e1"], COLORS, COLORS, 0),
        (["+ee", "+bt", "+q", "100"], RAMP.astype(np.uint16) * 16 + 9, RAMP, 1),
    ],
    ids=["lossless", "lossless signed", "lossless color", "12 bits"],
)
def test_jpeg_from_dcmtk_is_read(tmp_path, flags, pixels, expected, tolerance):
    assert_renders(
        compress_with_dcmtk(encode_dicom(pixels), tmp_path, "dcmcjpeg", *flags), expected, tolerance
    )


def test_jpeg_8_bit_with_16_bit_header_is_read():
    jpeg = encode_image(Image.fromarray(RAMP), "jpeg", quality=100)
    assert_renders(
        encode_encapsulated([jpeg], RAMP.astype(np.uint16), uid.JPEGBaseline8Bit), RAMP, tolerance=2
    )


@pytest.mark.parametrize(
    ("pixels", "bits_stored", "expected"),
    [
        (RAMP, 8, RAMP),
        (COLORS, 8, COLORS),
        (RAMP.astype(np.int16) * 3 - 400, 16, RAMP),
        (RAMP.astype(np.uint16) * 200 + 7, 16, RAMP),
        (RAMP // 4, 6, RAMP // 4 * (255 / 63)),
        (RAMP // 2, 7, RAMP // 2 * (255 / 127)),
    ],
    ids=["8 bits", "color", "signed", "16 bits", "6 bits", "7 bits"],
)
def test_jpeg_ls_any_precision_preserves_pixels(tmp_path, pixels, bits_stored, expected):
    # The cooked encoder codes Bits Stored as the precision, but takes only unsigned pixels.
    flag = "+pr" if pixels.dtype.kind == "i" else "+pc"
    data = compress_with_dcmtk(encode_dicom(pixels, BitsStored=bits_stored), tmp_path, "dcmcjpls", flag)
    assert_renders(data, expected, tolerance=0.51)


@pytest.mark.parametrize("command", [("dcmcjpls", "+pr"), ("dcmcjpeg", "+e1")], ids=["jpeg-ls", "jpeg"])
def test_compressed_overlay_above_bits_stored_is_masked(tmp_path, command):
    pixels = RAMP.astype(np.uint16) * 13 + 7
    pixels[::2] |= 0x8000
    dataset = dcmread(BytesIO(compress_with_dcmtk(encode_dicom(pixels), tmp_path, *command)))
    dataset.BitsStored, dataset.HighBit = 12, 11
    assert_renders(encode_dataset(dataset), RAMP)


def test_local_file_of_several_gigabytes_loads_only_requested_frame(tmp_path):
    frame, frame_count = np.tile(RAMP, (32, 32)), 4000
    header = encode_dicom(frame[None], NumberOfFrames=frame_count)[: -frame.size - 4]
    path = tmp_path / "sparse.dcm"
    path.write_bytes(header + (frame_count * frame.size).to_bytes(4, "little") + frame.tobytes())
    os.truncate(path, len(header) + 4 + frame_count * frame.size)
    read_picture(encode_dicom(RAMP))
    tracemalloc.start()
    rendered = read_picture(path, ReadOptions(frame=0))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(rendered.image, frame)
    assert peak_bytes < 32 * 2**20
