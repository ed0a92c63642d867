"""Grouping, sorting, sampling and limits, which use the headers alone."""

import gzip
import os
import random
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.data import get_testdata_file

from radvqa.errors import RadvqaError
from radvqa.imaging import estimate_decode_bytes
from radvqa.limits import MAX_SERIES_FRAMES_READ
from radvqa.studies import StudyLimits, decode_sample, scan_study
from support.images import RAMP, build_dataset, encode_dicom, encode_encapsulated, encode_image, encode_nifti
from support.studies import AXIAL, CORONAL, SAGITTAL, encode_slices, encode_zip

SPIN_ECHO = {"Modality": "MR", "ScanningSequence": "SE", "RepetitionTime": 3000}


def list_outcomes(study):
    return [
        (series.summary.series_number, series.summary.frame_count, series.summary.code) for series in study
    ]


def list_sampled_indices(series):
    return [int(frame.reference.instance_uid.rpartition(".")[2]) for frame in series.sample]


def catch_scan_error(files, pool, **limits):
    with pytest.raises(RadvqaError) as caught:
        scan_study(files, pool, StudyLimits(**limits))
    return caught.value


@pytest.mark.parametrize("seed", range(3))
def test_scan_any_file_order_gives_sorted_series_and_even_sample(pool, seed):
    files = encode_slices(3, series_number=10) + encode_slices(48, series_number=2)
    random.Random(seed).shuffle(files)
    long, short = study = scan_study(files, pool)
    assert list_outcomes(study) == [(2, 48, None), (10, 3, None)]
    assert list_sampled_indices(long) == list(range(1, 48, 3))
    assert long.decode_bytes == estimate_decode_bytes(files[0])
    assert list_sampled_indices(short) == [0, 1, 2]
    for frame in long.sample:
        instance = long.summary.instances[frame.reference.instance_index]
        assert instance.instance_uid == frame.reference.instance_uid
        assert files[instance.file_index] == frame.source


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_scan_zip_ignores_system_files_and_never_uses_names_as_paths(pool, tmp_path, compression):
    first, second, third = encode_slices(3)
    members = {"a/": b"", "../escape": second, str(tmp_path / "absolute"): first, "./c": third}
    members |= {"__MACOSX/a/._b": b"\0\5\26\7", "a/.DS_Store": b"\0\0\0\1Bud1", "a/Thumbs.db": b"x"}
    (tmp_path / "inputs").mkdir()
    (tmp_path / "inputs" / "study").write_bytes(encode_zip(members, compression))
    (series,) = scan_study(tmp_path / "inputs", pool)
    assert [instance.member_index for instance in series.summary.instances] == [2, 1, 3]
    assert [image.info.width for image in decode_sample(series, [], pool)] == [32] * 3
    assert [path.name for path in tmp_path.rglob("*")] == ["inputs", "study"]


def test_scan_dicom_medium_skips_directory_and_viewer_files(pool, tmp_path):
    files = {
        "DICOM/IM0": encode_slices(1)[0],
        "icon.png": encode_image(RAMP),
        "README": b"text",
        "run.exe": b"MZ",
    }
    (tmp_path / "DICOM").mkdir()
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "DICOM" / "loop").symlink_to(tmp_path)
    study = scan_study([tmp_path, get_testdata_file("DICOMDIR", download=False)], pool)
    assert [series.summary.code for series in study] == [
        None,
        "unsupported_format",
        "not_dicom",
        "not_an_image",
    ]
    assert {series.build_unanswered_result().status for series in study[1:]} == {"skipped"}


@pytest.mark.parametrize(
    ("files", "code"),
    [
        (encode_slices(2, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), "localizer"),
        (encode_slices(1, SeriesDescription="Topogram 0.6"), "localizer"),
        (encode_slices(9, SeriesDescription="Skeletal survey"), None),
        (
            [
                *encode_slices(3, Modality="MR"),
                *encode_slices(3, first_index=3, Modality="MR", ImageOrientationPatient=CORONAL),
                *encode_slices(3, first_index=6, Modality="MR", ImageOrientationPatient=SAGITTAL),
            ],
            "localizer",
        ),
        (encode_slices(1, ImageType=["DERIVED", "SECONDARY", "SCREEN SAVE"]), "screen_capture"),
        (encode_slices(1, SOPClassUID=uid.EnhancedSRStorage, PixelData=None), "not_an_image"),
        (encode_slices(1, SOPClassUID="1.3.46.670589.11.0.0.12.1", PixelData=None), "not_an_image"),
        (encode_slices(1, SOPClassUID="1.3.46.670589.11.0.0.12.4"), None),
    ],
    ids=["tagged", "described", "stack", "three planes", "dose report", "report", "private", "private image"],
)
def test_scan_localizers_and_non_images_are_skipped(pool, files, code):
    (series,) = scan_study(files, pool)
    assert (series.summary.code, bool(series.sample)) == (code, code is None)
    assert code is None or series.build_unanswered_result().status == "skipped"


@pytest.mark.parametrize("attributes", [{}, {"ImageType": ["DERIVED", "PRIMARY", "LOCALIZER"]}])
def test_scan_reference_image_within_series_is_not_sampled(pool, attributes):
    reference = encode_slices(1, first_index=99, ImageOrientationPatient=SAGITTAL, **attributes)
    (series,) = scan_study(reference + encode_slices(5), pool)
    assert (series.summary.frame_count, list_sampled_indices(series)) == (6, [0, 1, 2, 3, 4])


def test_scan_small_group_with_other_metadata_is_sampled(pool):
    files = encode_slices(60, EchoTime=100, **SPIN_ECHO) + encode_slices(1, 1, 60, EchoTime=15, **SPIN_ECHO)
    (series,) = scan_study(files, pool)
    assert len(series.sample) == MAX_SERIES_FRAMES_READ
    assert {frame.metadata.weighting for frame in series.sample} == {"t2", "proton density"}


def test_scan_frames_without_diffusion_gradient_belong_to_diffusion_series(pool):
    attributes = {"EchoTime": 90, "ImageType": ["ORIGINAL", "PRIMARY"], **SPIN_ECHO}
    files = encode_slices(2, DiffusionBValue=0, **attributes) + encode_slices(
        2, 1, 2, DiffusionBValue=800, **attributes
    )
    assert {frame.metadata.weighting for frame in scan_study(files, pool)[0].sample} == {"diffusion"}


def test_scan_enhanced_frames_are_sorted_by_position(pool):
    groups = [
        build_dataset(PlanePositionSequence=[build_dataset(ImagePositionPatient=[0, 0, z])])
        for z in (5, -5, 0)
    ]
    shared = build_dataset(PlaneOrientationSequence=[build_dataset(ImageOrientationPatient=AXIAL)])
    data = encode_dicom(
        np.stack([RAMP] * 3),
        NumberOfFrames=3,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=groups,
    )
    (series,) = scan_study(encode_zip([data]), pool)
    assert [frame.reference.frame for frame in series.sample] == [1, 2, 0]
    assert [image.info.frame for image in decode_sample(series, [], pool)] == [1, 2, 0]


def test_scan_duplicates_count_once_but_slices_sharing_one_uid_do_not(pool):
    files = encode_slices(4)
    study = scan_study(
        [*files, encode_zip(files), files[0][:-99], *encode_slices(3, 2, SOPInstanceUID="1.1")], pool
    )
    assert list_outcomes(study) == [(1, 4, None), (2, 3, None)]


def test_scan_files_without_uids_are_grouped_by_remaining_attributes(pool):
    no_uids = {"SeriesInstanceUID": None, "SOPInstanceUID": None, "StudyInstanceUID": None}
    files = [*encode_slices(3, 1, **no_uids), *encode_slices(2, 2, **no_uids), *[encode_image(RAMP)] * 2]
    assert list_outcomes(scan_study(files, pool)) == [
        (1, 3, None),
        (2, 2, None),
        (None, 1, None),
        (None, 1, None),
    ]


@pytest.mark.parametrize(
    "damaged",
    [
        encode_slices(1, first_index=99)[0][:-50],
        encode_slices(1, first_index=99)[0][: -RAMP.size - 40],
        encode_encapsulated(
            [encode_image(RAMP, "jpeg")], RAMP, uid.JPEGBaseline8Bit, SeriesInstanceUID="1.2.3.1"
        )[:-50],
    ],
    ids=["native", "header", "compressed"],
)
def test_scan_truncated_file_fails_only_its_series(pool, damaged):
    study = scan_study([damaged, *encode_slices(20), *encode_slices(2, 2)], pool)
    assert list_outcomes(study) == [(1, 20, "damaged_image"), (2, 2, None)]
    assert study[0].build_unanswered_result().status == "failed"


def test_scan_directory_follows_symbolic_link_once(pool, tmp_path):
    for name in ("series", "study"):
        (tmp_path / name).mkdir()
    (tmp_path / "series" / "image").write_bytes(encode_image(RAMP))
    for name in ("first", "second"):
        (tmp_path / "study" / name).symlink_to(tmp_path / "series")
    assert list_outcomes(scan_study(tmp_path / "study", pool)) == [(None, 1, None)]


class AbortingFile:
    def open(self):
        os.abort()


@pytest.mark.parametrize(
    "damaged", [bytes(128) + b"DICM", encode_zip([b"x"])[:-30], AbortingFile()], ids=range(3)
)
def test_scan_file_of_unknown_series_fails_alone(pool, damaged):
    assert list_outcomes(scan_study([damaged, *encode_slices(2)], pool)) == [
        (1, 2, None),
        (None, 0, "damaged_image"),
    ]


@pytest.mark.parametrize(
    ("files", "limits", "code"),
    [
        ([], {}, "empty_study"),
        (encode_zip([]), {}, "empty_study"),
        (b"text", {}, "unsupported_format"),
        ("no-such-directory", {}, "file_not_found"),
        (encode_zip(encode_slices(1))[:-30], {}, "damaged_image"),
        (encode_zip(encode_slices(1), zipfile.ZIP_BZIP2), {}, "unsupported_encoding"),
        (encode_slices(3), {"max_files": 2}, "too_many_files"),
        (encode_zip([b""] * 3), {"max_files": 2}, "too_many_files"),
        ([encode_zip(encode_slices(2))] * 2, {"max_files": 3}, "too_many_files"),
        (encode_zip([bytes(2**21)]), {"max_bytes": 2**20}, "study_too_large"),
        (
            gzip.compress(encode_nifti(np.zeros((128,) * 3, "u1"), None)),
            {"max_bytes": 2**20},
            "study_too_large",
        ),
        (encode_slices(3), {"max_frames": 2}, "too_many_frames"),
        ([encode_image(RAMP)] * 3, {"max_series": 2}, "too_many_series"),
    ],
    ids=range(13),
)
def test_scan_unusable_or_oversized_study_is_refused(pool, files, limits, code):
    assert catch_scan_error(files, pool, **limits).code == code


def test_scan_mutated_zip_gives_series_or_input_error(pool):
    original = encode_zip(encode_slices(2))

    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @given(st.integers(0, len(original) - 1), st.binary(min_size=1, max_size=4))
    def check_edit(offset, replacement):
        try:
            study = scan_study(original[:offset] + replacement + original[offset + len(replacement) :], pool)
        except RadvqaError:
            return
        for series in study:
            assert len(decode_sample(series, [], pool)) == len(series.sample)
            assert series.sample or series.summary.reason

    check_edit()
