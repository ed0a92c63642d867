import csv
import io
import json
import shutil

import pydicom
import pytest

from support.cli import assert_fails, assert_succeeds, run_radvqa

PLANE, NORMALITY = "what plane is this?", "is this image normal?"
STUDY_UID = "1.2.3"


def write_slice(ct_dicom, directory, series_number, instance_number, **attributes):
    dataset = pydicom.dcmread(io.BytesIO(ct_dicom))
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = STUDY_UID, f"{STUDY_UID}.{series_number}"
    dataset.SOPInstanceUID = f"{dataset.SeriesInstanceUID}.{instance_number}"
    dataset.SeriesNumber, dataset.InstanceNumber = series_number, instance_number
    dataset.ImagePositionPatient = [instance_number] * 3
    dataset.update(attributes)
    dataset.save_as(directory / f"{instance_number}-{series_number}")


@pytest.fixture
def export(tmp_path, ct_dicom):
    """An axial series of three slices, a coronal one of two, and a localizer, in one directory."""
    directory = tmp_path / "export"
    directory.mkdir()
    for number in range(3):
        write_slice(ct_dicom, directory, 1, number, SeriesDescription="=SUM(A1)")
    for number in range(2):
        write_slice(ct_dicom, directory, 2, number, ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    write_slice(ct_dicom, directory, 3, 0, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    return directory


def parse_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize("is_zipped", [False, True])
def test_predict_by_series_writes_one_row_for_each_series(export, is_zipped):
    path = shutil.make_archive(export, "zip", export) if is_zipped else export
    rows = parse_rows(assert_succeeds("predict", path, "--by", "series", "-q", PLANE, "-q", NORMALITY))
    assert [(row["study_uid"], row["series_uid"], row["frame_count"], row["status"]) for row in rows] == [
        (STUDY_UID, "1.2.3.1", "3", "answered"),
        (STUDY_UID, "1.2.3.2", "2", "answered"),
        (STUDY_UID, "1.2.3.3", "1", "skipped"),
    ]
    assert (rows[0]["answer"], rows[0]["source"], rows[0]["frames_read"]) == ("axial", "metadata", "3")
    assert (rows[0]["question_2"], rows[0]["topic_2"]) == (NORMALITY, "normality")
    assert (rows[0]["description"], rows[2]["error"]) == ("'=SUM(A1)", "localizer")


def test_predict_by_series_rerun_recomputes_series_that_grew(export, ct_dicom, tmp_path):
    arguments = ["predict", export, "--by", "series", "-q", PLANE, "-o", tmp_path / "out.jsonl"]
    assert_succeeds(*arguments)
    write_slice(ct_dicom, export, 1, 3)
    assert "1 of 3" in run_radvqa(*arguments).stderr
    rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [row["frame_count"] for row in rows] == [4, 2, 1]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_predict_by_series_refuses_other_output(export, tmp_path, name):
    arguments = ["predict", export, "-q", PLANE, "-o", tmp_path / name]
    assert_succeeds(*arguments, "--by", "series")
    assert "cannot be continued" in assert_fails(*arguments)
    assert "cannot be continued" in assert_fails(*arguments, "--by", "series", "-q", NORMALITY)


def test_predict_by_series_refuses_table(tmp_path):
    (tmp_path / "table.csv").write_text("image\na.png\n")
    assert "not a table" in assert_fails("predict", tmp_path / "table.csv", "--by", "series")
