import struct
import subprocess
import sys
import zlib
from io import BytesIO

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from radvqa.imaging import ReadOptions, decode_image, estimate_decode_bytes, read_picture, render_preview_png
from radvqa.imaging.preprocessing import Preprocessing
from support.images import COLORS, RAMP, assert_renders, encode_dicom, encode_image, render_pixels

TWELVE_BITS = RAMP.astype(np.uint16) * 13 + 7


def encode_tiff(pixels, **options):
    file = BytesIO()
    tifffile.imwrite(file, pixels, **options)
    return file.getvalue()


def encode_16_bit_png(pixels, color_type):
    """Pillow cannot write more than one channel of 16 bits."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, color_type, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )


@pytest.mark.parametrize("format", ["jpeg", "png", "tiff", "webp", "bmp", "gif", "avif", "jpeg2000", "ppm"])
def test_format_is_detected_from_bytes(format):
    image = read_picture(
        encode_image(RAMP, format, quality=100)
        if format in ("jpeg", "webp", "avif")
        else encode_image(RAMP, format)
    )
    assert (image.info.format, image.info.width, image.info.height) == (format, 32, 24)
    np.testing.assert_allclose(np.asarray(image.image.convert("L"), int), RAMP, atol=4)


def test_format_dicom_with_tiff_preamble_is_dicom():
    assert read_picture(b"II*\0" + encode_dicom(RAMP)[4:]).info.format == "dicom"


def test_png_16_bit_is_scaled_to_used_range():
    assert_renders(encode_image(TWELVE_BITS), RAMP)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("kind", ["u2", "i2", "i4", "f4", "f8"])
def test_tiff_high_depth_is_scaled_to_used_range(kind, byteorder, compression):
    values = {"u": TWELVE_BITS, "i": TWELVE_BITS.astype(int) - 1000, "f": TWELVE_BITS / 9000 - 0.1}[kind[0]]
    assert_renders(encode_tiff(values.astype(kind), byteorder=byteorder, compression=compression), RAMP)


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("pixels", [RAMP, TWELVE_BITS], ids=["8 bits", "16 bits"])
def test_tiff_white_is_zero_is_inverted_once(pixels, byteorder):
    assert_renders(encode_tiff(pixels, photometric="miniswhite", byteorder=byteorder), 255 - RAMP)


def test_color_16_bit_keeps_low_bytes():
    colors = COLORS.astype(np.uint16) * 13 + 7
    opaque = np.full_like(TWELVE_BITS, 65535)
    assert_renders(encode_16_bit_png(colors, 2), COLORS)
    assert_renders(encode_16_bit_png(np.dstack([colors, opaque]), 6), COLORS)
    assert_renders(encode_16_bit_png(np.dstack([TWELVE_BITS, opaque]), 4), RAMP)
    assert_renders(encode_tiff(colors, photometric="rgb", byteorder=">"), COLORS)
    assert_renders(encode_tiff(colors, photometric="rgb", compression="zlib"), COLORS)


def test_automatic_window_ignores_non_finite_values():
    values = RAMP.astype(np.float32) / 7
    values[0, 1:3] = np.nan, np.inf
    assert render_pixels(encode_tiff(values))[0, :5].tolist() == [0, 0, 255, 3, 4]


def test_automatic_window_ignores_hot_pixel():
    pixels = np.tile(TWELVE_BITS, (4, 4))
    pixels[0, 0] = 65535
    np.testing.assert_allclose(render_pixels(encode_image(pixels))[24:48, :32], RAMP, atol=1)


@pytest.mark.parametrize("factor", [257, 256, 16])
def test_decode_image_same_pixels_at_any_depth_and_format(factor):
    # Short of both ends of the scale, so that stretching one of them would show.
    image = RAMP // 2 + 40
    wide = image.astype(np.uint16) * factor
    files = [encode_image(image), encode_image(wide), encode_dicom(image), encode_dicom(wide)]
    first, *others = (decode_image(file, [Preprocessing()]).inputs[Preprocessing()] for file in files)
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("format", ["jpeg", "png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(format, orientation):
    turned = np.rot90(RAMP, {3: 2, 4: 2, 5: -1, 6: -1, 7: 1, 8: 1}.get(orientation, 0))
    upright = np.fliplr(turned) if orientation in (2, 4, 5, 7) else turned
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image = read_picture(
        encode_image(RAMP, format, exif=exif, **({} if format == "tiff" else {"quality": 100}))
    )
    assert (image.info.height, image.info.width) == upright.shape
    np.testing.assert_allclose(np.asarray(image.image.convert("L"), int), upright, atol=4)


def test_exif_broken_is_ignored():
    assert_renders(
        encode_image(RAMP, "jpeg", quality=100, exif=b"Exif\0\0not a directory"), RAMP, tolerance=2
    )


def test_alpha_is_composited_on_black():
    white = np.full_like(COLORS, 255)
    assert_renders(encode_image(np.dstack([white, RAMP])), np.dstack([RAMP] * 3))
    assert_renders(encode_image(np.dstack([white[..., 0], RAMP])), np.dstack([RAMP] * 3))


@pytest.mark.parametrize(("pixels", "clear"), [(RAMP, 200), (TWELVE_BITS, 200 * 13 + 7)], ids=["8", "16"])
def test_transparency_key_is_black(pixels, clear):
    assert_renders(encode_image(pixels, transparency=clear), np.where(RAMP == 200, 0, RAMP))


def test_palette_with_transparency_is_applied():
    image = Image.fromarray(RAMP)
    image.putpalette(COLORS.reshape(-1, 3)[:256].tobytes())
    assert_renders(encode_image(image), COLORS)
    half_clear = bytes([0] * 128 + [255] * 128)
    assert_renders(encode_image(image, transparency=half_clear), COLORS * (RAMP >= 128)[..., None])


@pytest.mark.parametrize(("format", "options"), [("tiff", {}), ("jpeg", {"quality": 100})])
def test_cmyk_is_converted(format, options):
    assert_renders(
        encode_image(Image.fromarray(COLORS).convert("CMYK"), format, **options), COLORS, tolerance=3
    )


def test_tiff_frames_exclude_thumbnail():
    pages = [Image.fromarray(page) for page in (RAMP[::2, ::2], RAMP // 2, RAMP // 3)]
    data = encode_image(RAMP, "tiff", save_all=True, append_images=pages)
    info = read_picture(data).info
    assert (info.frame, info.frames) == (1, 3)
    assert_renders(data, RAMP // 2)
    assert_renders(data, RAMP, frame=0)


def test_requested_window_applies_at_any_depth():
    expected = np.clip((RAMP.astype(int) - 100) * 5, 0, 255)
    assert_renders(encode_image(RAMP), expected, window_center=126, window_width=52)
    assert_renders(encode_image(RAMP.astype(np.uint16) + 1000), expected, window_center=1126, window_width=52)
    assert read_picture(encode_image(RAMP), ReadOptions(None, 126, 52)).info.window.source == "requested"


def test_jpeg_large_is_reduced_and_reported_at_full_size():
    data = encode_image(Image.fromarray(RAMP).resize((1280, 960)), "jpeg")
    image = read_picture(data, short_side=224)
    assert image.image.size == (320, 240)
    assert (image.info.width, image.info.height) == (1280, 960)


@pytest.mark.parametrize("padding", [b"", bytes(40)], ids=["tidy", "padded"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}], ids=str)
@pytest.mark.parametrize(
    ("pixels", "short_side"), [(RAMP, 6), (COLORS, 12), (COLORS[:5, :5], 224)], ids=range(3)
)
def test_jpeg_pixels_equal_pillow(pixels, short_side, options, padding):
    data = encode_image(pixels, "jpeg", **options)[:-2] + padding + b"\xff\xd9"
    expected = Image.open(BytesIO(data))
    expected.draft(None, (short_side, short_side))
    np.testing.assert_array_equal(read_picture(data, short_side=short_side).image, expected)


def test_preview_has_full_size_and_no_metadata():
    png, info = render_preview_png(encode_image(COLORS, icc_profile=b"Jane Doe", transparency=(1, 2, 3)))
    preview = Image.open(BytesIO(png))
    assert (preview.format, preview.size, preview.info) == ("PNG", (info.width, info.height), {})
    np.testing.assert_array_equal(preview, COLORS)


@pytest.mark.parametrize("format", ["jpeg", "png", "tiff", "webp", "bmp", "gif", "avif", "jpeg2000", "ppm"])
def test_preview_any_format_equals_rendered_image(format):
    data = encode_image(COLORS, format)
    np.testing.assert_array_equal(Image.open(BytesIO(render_preview_png(data)[0])), render_pixels(data))


@pytest.mark.parametrize("format", ["ppm", "jpeg2000"])
def test_pgm_and_jpeg_2000_16_bit_are_scaled_to_used_range(format):
    assert_renders(encode_image(TWELVE_BITS, format), RAMP)


@pytest.mark.parametrize("format", ["jpeg", "png"])
def test_decode_image_each_size_is_independent_of_other_sizes(format):
    data = encode_image(np.random.default_rng(0).integers(0, 256, (500, 600, 3), np.uint8), format)
    preprocessings = [Preprocessing(size=size) for size in (224, 64, 320, 240)]
    together = decode_image(data, preprocessings).inputs
    for preprocessing in preprocessings:
        assert np.array_equal(
            together[preprocessing], decode_image(data, [preprocessing]).inputs[preprocessing]
        )
    assert decode_image(data, []).info.width == 600


def test_decode_image_gray_jpeg_stored_as_color_has_one_channel_with_same_values():
    data, preprocessing = encode_image(np.dstack([RAMP] * 3), "jpeg"), Preprocessing(size=16)
    image = decode_image(data, [preprocessing])
    assert image.inputs[preprocessing].shape == (16, 16, 1)
    assert np.array_equal(
        image.get_rgb_pixels(preprocessing), preprocessing.resize_image(Image.open(BytesIO(data)))
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_decode_image_large_rgba_png_takes_about_one_copy(shared_data):
    program = """import pathlib, sys
from radvqa.imaging import decode_image
from radvqa.imaging.preprocessing import Preprocessing
decode_image(pathlib.Path(sys.argv[1]), [Preprocessing()])
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])"""
    path = shared_data.parent / "faults" / "rgba_8000x8000.png"
    peak_bytes = 1024 * int(subprocess.check_output([sys.executable, "-c", program, path]))
    assert peak_bytes < 2 * 4 * 8000**2 < estimate_decode_bytes(path.read_bytes())


@pytest.mark.parametrize("format", ["jpeg", "png", "tiff", "bmp", "gif", "jpeg2000", "ppm", "dicom"])
def test_estimate_decode_bytes_is_proportional_to_pixel_count(format):
    small, large = (
        estimate_decode_bytes(encode_dicom(pixels) if format == "dicom" else encode_image(pixels, format))
        for pixels in (RAMP, np.tile(RAMP, (10, 10)))
    )
    assert large == 100 * small >= 400 * RAMP.size


def test_estimate_decode_bytes_jpeg_with_padding_equals_well_formed():
    data = encode_image(RAMP, "jpeg")

    assert estimate_decode_bytes(data[:2] + b"\xff" + data[2:]) == estimate_decode_bytes(data) < 2**29


def test_estimate_decode_bytes_unknown_size_is_conservative():
    assert estimate_decode_bytes(b"\xff\xd8\xff") > 2**29
    assert estimate_decode_bytes(b"not an image") == estimate_decode_bytes(b"") == 0
