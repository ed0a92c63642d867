"""Studies through the engine."""

import gzip
import random
import tracemalloc
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from radvqa.engine import Engine
from radvqa.imaging.reader import decode_frames
from radvqa.schemas import ModelId
from radvqa.studies import answer_study
from support.images import RAMP, encode_encapsulated, encode_nifti
from support.studies import SAGITTAL, encode_slices, encode_zip
from support.two_graph_bundle import write_two_graph_bundle

PLANE, WEIGHTING, NORMAL = "what plane is this?", "what is the MR weighting?", "is this image normal?"


@pytest.fixture(scope="module")
def ct_pixels(radiology_png):
    return np.asarray(Image.open(BytesIO(radiology_png)))


def list_answers(series):
    return [answer.answer for answer in series.answers]


@pytest.mark.parametrize(
    ("name", "questions", "expected"),
    [
        ("head-ct", ["is this a ct?", PLANE], [(28, ["yes", "axial"])]),
        ("pet-ct", ["ct or pet?", PLANE], [(1, []), (135, ["pet", "axial"]), (33, ["ct", "axial"]), (0, [])]),
        (
            "prostate-mr",
            [WEIGHTING, PLANE],
            [(19, ["t2", "sagittal"]), (57, ["diffusion", "axial"]), (19, ["diffusion", "axial"]), (0, [])],
        ),
        ("ct.nii.gz", [PLANE], [(30, ["axial"])]),
        ("mr.nii.gz", [PLANE], [(20, ["axial"])]),
    ],
)
def test_shared_study_is_answered_from_headers(engine, pool, shared_data, name, questions, expected):
    reply = answer_study(engine, shared_data / "studies" / name, *questions, pool=pool)
    assert [(series.frame_count, list_answers(series)) for series in reply.series] == expected
    for series in reply.series:
        assert (series.status, series.frames_read > 0) == (
            ("answered", True) if series.answers else ("skipped", False)
        )
        assert all(answer.source == "metadata" and answer.frames for answer in series.answers)


def test_study_as_directory_and_as_shuffled_zip_gets_same_answers_and_is_never_normal(
    engine, pool, shared_data
):
    directory = shared_data / "studies" / "head-ct"
    files = [path.read_bytes() for path in directory.iterdir()]
    random.Random(0).shuffle(files)
    questions = "what organ system is shown?", NORMAL
    (expected,), (zipped,) = (
        answer_study(engine, study, *questions, min_confidence=0, pool=pool).series
        for study in (directory, encode_zip(files))
    )
    assert list_answers(zipped) == list_answers(expected)
    assert {frame.instance_uid for frame in zipped.answers[0].frames} <= {
        instance.instance_uid for instance in expected.instances
    }
    assert zipped.answers[0].frames and zipped.answers[1].answer != "yes"


def test_series_of_one_frame_is_answered_like_single_image(engine, pool, ct_dicom):
    (series,) = answer_study(engine, ct_dicom, PLANE, NORMAL, "who won?", min_confidence=0, pool=pool).series
    expected = engine.ask(ct_dicom, PLANE, NORMAL, "who won?", min_confidence=0).answers
    assert [answer.model_copy(update={"frames": []}) for answer in series.answers] == expected


def test_series_with_two_echoes_and_planes_is_uncertain_only_about_those(engine, pool, ct_pixels):
    attributes = {"pixels": ct_pixels, "Modality": "MR", "ScanningSequence": "SE", "RepetitionTime": 3000}
    files = encode_slices(3, EchoTime=15, **attributes)
    files += encode_slices(2, first_index=3, EchoTime=100, ImageOrientationPatient=SAGITTAL, **attributes)
    (series,) = answer_study(engine, files, WEIGHTING, PLANE, "is this an mri?", pool=pool).series
    assert list_answers(series) == [None, None, "yes"]
    assert "proton density, t2" in series.answers[0].reason


def test_study_without_metadata_is_answered_from_pixels(engine, pool, ct_pixels):
    files = encode_slices(2, pixels=ct_pixels, Modality="US")
    (series,) = answer_study(
        engine, files, "is this an ultrasound?", use_metadata=False, min_confidence=0, pool=pool
    ).series
    assert (series.answers[0].answer, series.answers[0].source) == ("no", "image")


def test_series_blank_frames_are_not_counted_and_undecodable_frame_fails_it(engine, pool, ct_pixels):
    blank = np.zeros_like(RAMP)
    undecodable = encode_encapsulated(
        [b"not a JPEG"], RAMP, uid.JPEGBaseline8Bit, SeriesInstanceUID="1.2.3.3", SeriesNumber=3
    )
    files = [
        *encode_slices(1, pixels=ct_pixels),
        *encode_slices(2, 1, 1, blank),
        *encode_slices(2, 2, 0, blank),
    ]
    reply = answer_study(engine, [*files, undecodable, *encode_slices(1, 3)], PLANE, pool=pool)
    assert [(series.status, series.frames_read, series.code) for series in reply.series] == [
        ("answered", 1, None),
        ("failed", 0, "blank_image"),
        ("failed", 0, "damaged_image"),
    ]


@pytest.mark.parametrize("slice_axis", [0, 2])
def test_nifti_volume_is_never_in_memory_as_a_whole(slice_axis):
    voxels = np.indices((200, 200, 200), np.int16).sum(axis=0, dtype=np.int32)
    data = gzip.compress(encode_nifti(voxels, np.diag(np.insert([1.0, 1, 1], slice_axis, 3))), 1)
    decode_frames(encode_nifti(voxels[:2, :9, :9], None), [], [0])
    tracemalloc.start()
    images = decode_frames(data, [], [10, 190])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [image.info.frame for image in images.values()] == [10, 190]
    assert peak_bytes < voxels.nbytes / 4


def test_series_never_states_the_absences_that_its_frames_state(pool, tmp_path):
    write_two_graph_bundle(tmp_path)
    engine = Engine(tmp_path, ModelId(name="tiny", version=1), "cpu")
    questions = ["Is there an effusion?", "Can a pneumothorax be ruled out?", "Is the liver visible?", NORMAL]
    files = encode_slices(4, pixels=RAMP // 2 + 100, Modality="DX")
    frame_answers = engine.ask(files[0], *questions, min_confidence=0).answers
    (series,) = answer_study(engine, files, *questions, min_confidence=0, pool=pool).series
    is_absent = [not all(statement.present for statement in answer.statements) for answer in frame_answers]
    assert any(is_absent)
    assert list_answers(series) == [
        None if absent else answer.answer for answer, absent in zip(frame_answers, is_absent, strict=True)
    ]
