"""Real DICOM files against DCMTK's renderings, and damaged copies of real files."""

import csv
import resource
import subprocess
import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pydicom.data import get_testdata_file

from radvqa.errors import InvalidInputError, LimitExceededError, UnsupportedMediaError
from radvqa.imaging import DecoderPool, read_picture
from radvqa.imaging.preprocessing import Preprocessing
from support.images import assert_renders, catch_read_error, encode_image

# These come with pydicom: one for each decoder and each kind of color.
PYDICOM_FILES = [
    "CT_small.dcm",
    "MR_small_bigendian.dcm",
    "MR_small_RLE.dcm",
    "MR_small_jp2klossless.dcm",
    "MR_small_jpeg_ls_lossless.dcm",
    "JPGExtended.dcm",
    "SC_rgb_jpeg_gdcm.dcm",
    "SC_rgb_jpeg_dcmtk.dcm",
    "examples_palette.dcm",
    "image_dfl.dcm",
]
# Headers are at the start, so half of the offsets are near it.
OFFSETS = st.integers(0, 2000) | st.integers(0, 2**20)
EDITS = st.lists(st.tuples(OFFSETS, st.binary(min_size=1, max_size=4), st.booleans()), min_size=1, max_size=4)


def read_pydicom_file(name):
    return Path(get_testdata_file(name, download=False)).read_bytes()


def list_manifest_rows(shared_data, expected):
    with (shared_data / "dicom" / "manifest.csv").open() as file:
        return [row for row in csv.DictReader(file) if row["expected"] == expected]


@pytest.fixture(scope="module")
def pool():
    with DecoderPool(1, timeout_s=60) as pool:
        yield pool


def test_shared_images_with_stored_window_match_dcmtk(shared_data):
    differences = {}
    for row in list_manifest_rows(shared_data, "image"):
        path = shared_data / "dicom" / row["file"]
        image = read_picture(path.read_bytes())
        # DCMTK's "+Wm" is plain min-max, for a file without a window.
        if "+Wm" in row["rendered_with"]:
            assert image.info.window.source == "automatic"
            continue
        with Image.open(path.parent / "expected" / f"{path.stem}.png") as rendering:
            expected = rendering.convert(image.image.mode).resize(image.image.size)
        # DCMTK keeps the stored orientation, and this file's rows run toward the patient's right.
        if path.stem == "ct_enhanced_shared_window":
            expected = ImageOps.mirror(expected)
        differences[path.stem] = np.abs(np.asarray(image.image, np.int16) - np.asarray(expected)).mean()
    assert max(differences.values()) < 1, differences


def test_shared_non_images_are_refused_by_name(shared_data):
    details = [
        catch_read_error((shared_data / "dicom" / row["file"]).read_bytes()).detail
        for row in list_manifest_rows(shared_data, "refusal")
    ]
    for detail, name in zip(
        details, ["ECG Waveform", "RT Dose", "RT Plan", "Structured Report"], strict=True
    ):
        assert name in detail


@pytest.mark.parametrize(
    "name", [*PYDICOM_FILES, "jpeg", "png", "tiff", "webp", "bmp", "gif", "jpeg2000", "ppm"]
)
def test_mutated_file_gives_image_or_input_error(pool, radiology_png, name):
    original = (
        read_pydicom_file(name) if "." in name else encode_image(Image.open(BytesIO(radiology_png)), name)
    )

    @settings(max_examples=30, derandomize=True, deadline=None, database=None)
    @given(EDITS)
    def check_edits(edits):
        data = bytearray(original)
        for offset, new, overwrite in edits:
            start = offset % len(data)
            data[start : start + len(new) * overwrite] = new
        try:
            image = pool.decode(bytes(data), [Preprocessing(size=32)])
        except InvalidInputError, LimitExceededError, UnsupportedMediaError:
            return
        pixels = image.get_rgb_pixels(Preprocessing(size=32))
        assert (pixels.shape, pixels.dtype) == ((32, 32, 3), np.uint8)
        assert image.info.model_validate_json(image.info.model_dump_json()) == image.info

    check_edits()


def test_decoders_work_without_writing_files():
    with DecoderPool(1, timeout_s=60) as pool:
        pool.call(resource.setrlimit, resource.RLIMIT_FSIZE, (0, 0))
        for name in PYDICOM_FILES:
            assert pool.decode(read_pydicom_file(name), [Preprocessing()]).info.format == "dicom"


@pytest.mark.parametrize(
    "name", ["8_bit_window_on_12_bit", "jpegls_pad_byte", "overlay_bits_j2k", "rescale_nan"]
)
def test_shared_fault_file_matches_expected_rendering(shared_data, name):
    directory = shared_data.parent / "faults"
    with Image.open(directory / "expected.png") as expected:
        assert_renders(directory / f"{name}.dcm", np.asarray(expected.convert("L")), tolerance=1)


def test_decoders_print_nothing_and_do_not_need_pyjpegls():
    program = f"""import sys
sys.modules["jpeg_ls"] = None
from pathlib import Path
from pydicom.data import get_testdata_file
from radvqa.imaging import read_picture
for name in {PYDICOM_FILES}:
    read_picture(Path(get_testdata_file(name, download=False)))"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
