"""The standard display orientation and the plane, for DICOM and NIfTI."""

import gzip
import math
from itertools import permutations, product

import nibabel
import numpy as np
import pytest

from radvqa.imaging import ReadOptions, read_picture
from support.images import RAMP, assert_renders, catch_read_error, encode_dicom, encode_nifti

STANDARD_DIRECTIONS = {
    "axial": ([1, 0, 0], [0, 1, 0]),
    "coronal": ([1, 0, 0], [0, 0, -1]),
    "sagittal": ([0, 1, 0], [0, 0, -1]),
}
# Indexed by x, y and z in DICOM's patient coordinates. Its middle slice is RAMP.
VOLUME = np.stack([RAMP.T // 2, RAMP.T, RAMP.T // 3], axis=2).astype(np.int16)
LPS_AFFINE = np.diag([-1.0, -1, 4, 1])


@pytest.mark.parametrize("plane", STANDARD_DIRECTIONS)
@pytest.mark.parametrize(
    ("is_transposed", "column_step", "row_step"), list(product([0, 1], [1, -1], [1, -1]))
)
def test_dicom_any_stored_orientation_renders_upright(plane, is_transposed, column_step, row_step):
    rightward, downward = map(np.array, STANDARD_DIRECTIONS[plane])
    pixels, directions = RAMP[::row_step, ::column_step], [column_step * rightward, row_step * downward]
    if is_transposed:
        pixels, directions = pixels.T, directions[::-1]
    data = encode_dicom(pixels, Modality="MR", ImageOrientationPatient=np.concat(directions).tolist())
    rendered = read_picture(data)
    assert np.array_equal(rendered.image, RAMP)
    assert (rendered.info.height, rendered.info.width) == RAMP.shape
    assert (rendered.metadata.plane, rendered.metadata.is_oriented) == (plane, plane != "sagittal")


@pytest.mark.parametrize(
    ("degrees", "plane"), [(29, "axial"), (31, "oblique"), (59, "oblique"), (61, "coronal")]
)
def test_plane_beyond_tolerance_is_oblique(degrees, plane):
    cosines = [
        1,
        0,
        0,
        0,
        round(math.cos(math.radians(degrees)), 6),
        round(-math.sin(math.radians(degrees)), 6),
    ]
    assert (
        read_picture(encode_dicom(RAMP, Modality="CT", ImageOrientationPatient=cosines)).metadata.plane
        == plane
    )


@pytest.mark.parametrize("cosines", [None, [0] * 6, [1, 0, 0, 1, 0, 0], [-1, 0, 0], [-1, 0, 0, 0, 1, 0, 0]])
def test_orientation_invalid_is_ignored(cosines):
    rendered = read_picture(encode_dicom(RAMP, Modality="CT", ImageOrientationPatient=cosines))
    assert np.array_equal(rendered.image, RAMP)
    assert (rendered.metadata.plane, rendered.metadata.is_oriented) == (None, False)


def test_orientation_transposed_frame_keeps_its_pixel_shape():
    data = encode_dicom(RAMP, Modality="MR", ImageOrientationPatient=[0, 1, 0, 1, 0, 0], PixelSpacing=[2, 1])
    assert read_picture(data).image.size == (48, 32)


@pytest.mark.parametrize(
    ("attributes", "expected", "is_oriented"),
    [
        ({"PatientOrientation": ["L", "F"]}, RAMP, True),
        ({"PatientOrientation": ["R", "F"]}, RAMP[:, ::-1], True),
        ({"PatientOrientation": ["FR", "LF"]}, RAMP.T, True),
        ({"PatientOrientation": ["A", "F"]}, RAMP, False),
        ({"PatientOrientation": ["RT", "CD"]}, RAMP, False),
        ({"PatientOrientation": ["R", "H"], "BodyPartExamined": "HAND"}, RAMP, False),
        ({"PatientOrientation": ["R", "F"], "Modality": "MG"}, RAMP, False),
    ],
    ids=["standard", "mirrored", "transposed", "lateral", "quadruped", "hand", "mammogram"],
)
def test_radiograph_only_frontal_is_turned(attributes, expected, is_oriented):
    rendered = read_picture(encode_dicom(RAMP, **{"Modality": "DX"} | attributes))
    assert np.array_equal(rendered.image, expected)
    assert rendered.metadata.is_oriented is is_oriented


@pytest.mark.parametrize("axes", list(permutations(range(3))))
@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, 1, -1), (-1, -1, 1)])
def test_nifti_any_axis_order_renders_acquired_slice_upright(axes, signs):
    image = nibabel.Nifti1Image(VOLUME, LPS_AFFINE).as_reoriented(np.column_stack([axes, signs]))
    rendered = read_picture(image.to_bytes())
    assert np.array_equal(rendered.image, RAMP)
    assert (rendered.info.format, rendered.info.frames, rendered.metadata.terms) == ("nifti", 3, ("axial",))


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(encode_nifti(VOLUME, LPS_AFFINE)),
        encode_nifti(VOLUME, LPS_AFFINE, nibabel.Nifti2Image),
        encode_nifti(np.stack([VOLUME, VOLUME[::-1]], axis=3), LPS_AFFINE),
        encode_nifti(VOLUME[..., 1], LPS_AFFINE),
        encode_nifti(VOLUME.astype(np.float32) / 7, LPS_AFFINE),
        nibabel.Nifti1Image(VOLUME, LPS_AFFINE, nibabel.Nifti1Header(endianness=">"), dtype="i2").to_bytes(),
    ],
    ids=["gzipped", "version 2", "4D", "2D", "float", "big endian"],
)
def test_nifti_any_encoding_is_read(data):
    assert_renders(data, RAMP)


def test_nifti_scaled_hounsfield_values_get_tissue_window():
    voxels = np.where(VOLUME < 50, -1000.5, VOLUME)
    data = nibabel.Nifti1Image(voxels, LPS_AFFINE, dtype="i2").to_bytes()
    window = read_picture(data, ReadOptions(frame=1)).info.window
    assert (window.source, window.center, window.width) == ("automatic", 40, 400)


def test_nifti_without_orientation_has_no_plane():
    assert read_picture(encode_nifti(VOLUME, None)).metadata.plane is None


def test_nifti_invalid_is_refused_with_cause():
    data = encode_nifti(VOLUME, LPS_AFFINE)
    huge = data[:42] + np.array([4000, 4000, 4000], "<i2").tobytes() + data[48:]
    assert catch_read_error(data[: len(data) // 2]).code == "damaged_image"
    assert catch_read_error(huge).code == "image_too_large"
    assert (
        catch_read_error(encode_nifti(VOLUME.astype(np.complex64), LPS_AFFINE)).code == "unsupported_encoding"
    )
