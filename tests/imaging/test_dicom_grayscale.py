import numpy as np
import pytest
from pydicom import uid

from radvqa.imaging import ReadOptions, read_picture
from support.images import RAMP, assert_renders, build_dataset, encode_dicom, render_pixels

WORDS = RAMP.astype(np.uint16)
SIGNED = RAMP.astype(np.int16)
# Shows the values 1000 to 1255 as the gray levels 0 to 255.
WINDOW = {"WindowCenter": 1128, "WindowWidth": 256}


def build_lut(entries, first=0, bits=16, order="<"):
    descriptor = ("US", [len(entries) % 2**16, first % 2**16, bits])
    return [
        build_dataset(LUTDescriptor=descriptor, LUTData=("OW", np.asarray(entries, f"{order}u2").tobytes()))
    ]


def read_window(data, **options):
    return read_picture(data, ReadOptions(**options)).info.window


@pytest.mark.parametrize(
    ("photometric", "shape", "inverted"),
    [("MONOCHROME1", None, True), ("MONOCHROME1", "INVERSE", True), ("MONOCHROME2", "INVERSE", True),
     ("MONOCHROME2", "IDENTITY", False)],
)  # fmt: skip
def test_inversion_follows_rescale_and_window_at_most_once(photometric, shape, inverted):
    data = encode_dicom(
        WORDS,
        PhotometricInterpretation=photometric,
        PresentationLUTShape=shape,
        RescaleIntercept=1000,
        **WINDOW,
    )
    assert_renders(data, 255 - RAMP if inverted else RAMP)
    assert read_picture(data).info.inverted is inverted


def test_rescale_negative_or_fractional_slope_uses_floats():
    assert_renders(encode_dicom(WORDS, RescaleSlope=-1, RescaleIntercept=1255, **WINDOW), 255 - RAMP)
    narrow = {"WindowCenter": 0.1275, "WindowWidth": 0.255}
    assert_renders(encode_dicom(WORDS, RescaleSlope=0.001, RescaleIntercept=0, **narrow), RAMP)


def test_voi_lut_fractional_values_index_as_integers():
    assert_renders(
        encode_dicom(WORDS, RescaleSlope=0.5, VOILUTSequence=build_lut(np.arange(128) * 514)), RAMP // 2 * 2
    )


def test_modality_lut_overrides_rescale_and_clamps():
    table = build_lut(np.arange(1255, 1155, -1), first=-50)
    data = encode_dicom(SIGNED - 100, ModalityLUTSequence=table, RescaleSlope=9, RescaleIntercept=9, **WINDOW)
    assert_renders(data, 255 - np.clip(SIGNED - 50, 0, 99))


def test_voi_first_window_overrides_later_windows_and_lut():
    data = encode_dicom(
        WORDS + 1000, WindowCenter=[1128, 1000], WindowWidth=[256, 50], VOILUTSequence=build_lut([0, 9])
    )
    assert_renders(data, RAMP)
    assert read_window(data).model_dump() == {"source": "stored", "center": 1128, "width": 256, "note": None}


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        ("SIGMOID", lambda x: 1 / (1 + np.exp(-4 * (x - 100) / 10))),
        ("LINEAR_EXACT", lambda x: np.clip((x - 100) / 10 + 0.5, 0, 1)),
        ("LINEAR", lambda x: np.clip((x - 99.5) / 9 + 0.5, 0, 1)),
    ],
)
def test_window_applies_its_function(function, formula):
    data = encode_dicom(WORDS, WindowCenter=100, WindowWidth=10, VOILUTFunction=function)
    assert_renders(data, 255 * formula(RAMP.astype(float)), tolerance=0.501)


@pytest.mark.parametrize("syntax", uid.UncompressedTransferSyntaxes, ids=lambda syntax: syntax.keyword)
def test_voi_without_window_uses_first_lut(syntax):
    order = "<" if syntax.is_little_endian else ">"
    tables = build_lut(np.arange(255, -1, -1) * 4095 // 255, first=-1024, bits=12, order=order) + build_lut(
        [0, 9]
    )
    data = encode_dicom(WORDS, syntax, RescaleIntercept=-1024, VOILUTSequence=tables)
    assert_renders(data, 255 - RAMP)
    assert read_window(data).source == "stored_lut"


def test_lut_full_size_packed_and_numeric_entries_are_read():
    falling = np.arange(255, -1, -1)
    packed = build_dataset(LUTDescriptor=("US", [256, 0, 8]), LUTData=("OW", falling.astype("u1").tobytes()))
    listed = build_dataset(LUTDescriptor=("US", [256, 0, 8]), LUTData=("US", falling.tolist()))
    assert_renders(encode_dicom(WORDS * 257, VOILUTSequence=build_lut(np.arange(65535, -1, -1))), 255 - RAMP)
    assert_renders(encode_dicom(WORDS, VOILUTSequence=[packed]), 255 - RAMP)
    assert_renders(encode_dicom(WORDS, VOILUTSequence=[listed]), 255 - RAMP)


def test_functional_group_per_frame_overrides_shared_and_top_level():
    def build_group(intercept):
        window = build_dataset(WindowCenter=intercept + 128, WindowWidth=256)
        rescale = build_dataset(RescaleSlope=1, RescaleIntercept=intercept)
        return build_dataset(FrameVOILUTSequence=[window], PixelValueTransformationSequence=[rescale])

    frames = np.stack([WORDS] * 2)
    top_level = {"NumberOfFrames": 2, "RescaleIntercept": 1000, **WINDOW}
    own = {"PerFrameFunctionalGroupsSequence": [build_dataset(), build_group(3000)], **top_level}
    shared = encode_dicom(frames, SharedFunctionalGroupsSequence=[build_group(2000)], **own)
    for data, frame, center in [(shared, 1, 3128), (shared, 0, 2128), (encode_dicom(frames, **own), 0, 1128)]:
        assert read_window(data, frame=frame).center == center
        assert_renders(data, RAMP, frame=frame)


@pytest.mark.parametrize(
    "no_window", [{}, {"WindowCenter": "", "WindowWidth": ""}, {**WINDOW, "WindowWidth": 0}]
)
def test_automatic_window_uses_pixels_not_range_tags(no_window):
    tags = {"SmallestImagePixelValue": ("US", 0), "LargestImagePixelValue": ("US", 60000)}
    data = encode_dicom(WORDS * 3 + 500, **tags, **no_window)
    assert_renders(data, RAMP)
    assert read_window(data).source == "automatic"


@pytest.mark.parametrize(
    ("fill", "tags"),
    [
        (-2000, {"PixelPaddingValue": ("SS", -2000)}),
        (-2000, {"PixelPaddingValue": ("US", 2**16 - 2000)}),
        (9000, {"PixelPaddingValue": ("SS", 9500), "PixelPaddingRangeLimit": ("SS", 8500)}),
    ],
)
def test_automatic_window_excludes_padding_and_renders_it_black(fill, tags):
    assert_renders(encode_dicom(np.pad(SIGNED * 3 + 500, 4, constant_values=fill), **tags), np.pad(RAMP, 4))


@pytest.mark.parametrize(
    ("tags", "width"),
    [
        ({}, 400),
        ({"BodyPartExamined": "HEAD"}, 100),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, 2040),
        ({"RescaleIntercept": 1}, 2040),
    ],
)
def test_automatic_window_is_tissue_window_only_for_hounsfield_slice(tags, width):
    assert (
        read_window(encode_dicom(WORDS * 8, Modality="CT", **{"RescaleIntercept": -1024, **tags})).width
        == width
    )


@pytest.mark.parametrize(("center", "width"), [(-500, 100), (9000, 100), (32768, 65536)])
def test_stored_window_flat_is_replaced_with_note(center, width):
    data = encode_dicom(WORDS * 3 + 500, WindowCenter=center, WindowWidth=width)
    assert_renders(data, RAMP)
    assert read_window(data).source == "automatic"
    assert "flat" in read_window(data).note


def test_stored_window_sparse_scan_is_kept():
    pixels = np.zeros((100, 100), np.uint16)
    pixels[50, 50:53] = 1200
    assert read_window(encode_dicom(pixels, **WINDOW)).source == "stored"


def test_requested_window_overrides_stored_in_rescaled_units():
    data = encode_dicom(WORDS, RescaleIntercept=-1000, WindowCenter=-900, WindowWidth=20)
    assert_renders(data, RAMP, window_center=-872, window_width=256)
    assert read_window(data, window_center=-872, window_width=256).source == "requested"


def test_native_frame_unused_bits_are_masked():
    assert_renders(encode_dicom((WORDS + 1000) | 0xA000, BitsStored=12, **WINDOW), RAMP)
    assert_renders(encode_dicom((WORDS + 1000) << 4 | 5, BitsStored=12, HighBit=15, **WINDOW), RAMP)
    assert_renders(
        encode_dicom((SIGNED - 128) & 0x0FFF, BitsStored=12, WindowCenter=0, WindowWidth=256), RAMP
    )


def test_native_frame_32_bit_and_float_pixels_are_read():
    floats = (RAMP / 99 - 1).astype("<f4")
    assert_renders(encode_dicom(RAMP.astype(np.uint32) * 100_001), RAMP)
    assert_renders(encode_dicom(floats, PixelData=None, FloatPixelData=floats.tobytes()), RAMP)


def test_window_image_of_several_strips_is_mapped_throughout():
    large = np.tile(RAMP, (50, 40))
    assert np.array_equal(render_pixels(encode_dicom(large.astype(np.uint16) + 1000, **WINDOW)), large)


@pytest.mark.parametrize(("center", "width"), [(128, 256), (127.5, 255), (100, 200)])
def test_stored_window_saturating_is_replaced_with_note(center, width):
    data = encode_dicom(WORDS * 15 + 1, WindowCenter=center, WindowWidth=width)
    assert_renders(data, RAMP)
    assert "saturated" in read_window(data).note


def test_stored_window_with_saturated_uniform_background_is_kept():
    pixels = np.pad(WORDS + 1000, 60, constant_values=4095)
    assert (
        read_window(encode_dicom(pixels, PhotometricInterpretation="MONOCHROME1", **WINDOW)).source
        == "stored"
    )


@pytest.mark.parametrize("keyword", ["RescaleSlope", "RescaleIntercept", "WindowCenter"])
@pytest.mark.parametrize("value", [b"NaN ", b"inf ", b"1,25"])
def test_number_not_finite_is_treated_as_absent(keyword, value):
    data = encode_dicom(WORDS * 3 + 500, WindowWidth=50, **{keyword: "7777"})
    assert_renders(data.replace(b"7777", value), RAMP)
