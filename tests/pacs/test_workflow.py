"""`radvqa pacs STUDY_UID` against a real Orthanc."""

import json
import re

import pydicom
import pytest
from pydicom import uid

from radvqa import NOTICE
from support.archive import MODALITY_QUESTION, create_series
from support.cli import assert_fails, assert_succeeds, run_radvqa

pytestmark = pytest.mark.usefixtures("orthanc")


def run_pacs(study_uid, *arguments):
    return json.loads(assert_succeeds("pacs", study_uid, "--json", *(arguments or [MODALITY_QUESTION])))


def list_outcomes(results):
    return [result["outcome"] for result in results]


def list_evidence_uids(report):
    [series] = report.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    return [reference.ReferencedSOPInstanceUID for reference in series.ReferencedSOPSequence]


def list_texts(report):
    return [element.value for element in report.iterall() if element.keyword == "TextValue"]


def test_pacs_stores_one_report_for_each_whole_series_and_no_duplicate(orthanc, study_uid):
    slices, [deflated] = create_series(study_uid, 1, instance_count=3), create_series(study_uid, 2)
    deflated.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    orthanc.upload_datasets([*reversed(slices), deflated])

    results = run_pacs(study_uid)
    assert list_outcomes(results) == ["stored", "stored"]
    assert results[0]["reply"]["answers"][0]["answer"] == "yes"
    reports = {report.SeriesInstanceUID: report for report in orthanc.list_reports(study_uid)}
    report = reports[results[0]["report_series_uid"]]
    assert set(list_evidence_uids(report)) == {dataset.SOPInstanceUID for dataset in slices}
    assert {MODALITY_QUESTION, "yes", NOTICE, "Frames read: 3 of 3."} <= set(list_texts(report))

    assert list_outcomes(run_pacs(study_uid)) == ["already_stored", "already_stored", "skipped", "skipped"]
    assert len(orthanc.list_reports(study_uid)) == 2
    assert len(orthanc.http.post("/tools/lookup", content=study_uid).json()) == 1


def test_pacs_other_question_or_grown_series_gets_report_with_distinct_description(orthanc, study_uid):
    first_slice, second_slice = create_series(study_uid, instance_count=2)
    orthanc.upload_datasets([first_slice])
    run_pacs(study_uid)
    run_pacs(study_uid, "is this axial?")
    orthanc.upload_datasets([second_slice])
    run_pacs(study_uid)
    assert len({report.SeriesDescription for report in orthanc.list_reports(study_uid)}) == 3


def test_pacs_table_shows_question_answer_confidence_and_coverage(orthanc, study_uid):
    orthanc.upload_datasets(create_series(study_uid, instance_count=2))
    table = assert_succeeds("pacs", study_uid, MODALITY_QUESTION)
    assert re.search(r"1 +CT +stored +2 of 2 +is this a CT\? +yes +\d+\.\d%", table)


def test_pacs_stores_no_report_for_localizer_private_object_or_dose(orthanc, study_uid):
    private_object = {"SOPClassUID": "1.3.12.2.1107.5.9.1", "PixelData": None, "Rows": None, "Columns": None}
    orthanc.upload_datasets(create_series(study_uid, 1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]))
    orthanc.upload_datasets(create_series(study_uid, 2, **private_object))
    orthanc.upload_datasets(create_series(study_uid, 3, SOPClassUID=uid.RTDoseStorage))
    results = run_pacs(study_uid)
    assert list_outcomes(results) == ["skipped"] * 3
    assert "localizer" in results[0]["reason"].lower()
    assert orthanc.list_reports(study_uid) == []


def test_pacs_stores_no_report_without_answers(orthanc, study_uid):
    orthanc.upload_datasets(create_series(study_uid))
    [result] = run_pacs(study_uid, "what is abnormal in this image?", "--min-confidence=1")
    assert (result["outcome"], result["reason"]) == ("skipped", "No question was answered.")
    assert result["reply"]["answers"][0]["answer"] is None
    assert orthanc.list_reports(study_uid) == []


def test_pacs_damaged_series_fails_command_but_not_other_series(orthanc, study_uid):
    [intact] = create_series(study_uid, 2)
    orthanc.upload_datasets([*create_series(study_uid, 1, PixelData=bytes(10)), intact])
    result = run_radvqa("pacs", study_uid, MODALITY_QUESTION, "--json")
    assert (result.returncode, list_outcomes(json.loads(result.stdout))) == (1, ["failed", "stored"])
    assert "1 of 2 series failed" in result.stderr
    assert list(map(list_evidence_uids, orthanc.list_reports(study_uid))) == [[intact.SOPInstanceUID]]


def test_pacs_real_mr_study_gets_weighting_and_plane_from_headers(orthanc, shared_data):
    datasets = [pydicom.dcmread(path) for path in (shared_data / "studies" / "prostate-mr").iterdir()]
    orthanc.upload_datasets(datasets)
    results = run_pacs(datasets[0].StudyInstanceUID, "is this an MRI?", "is this T2 weighted?")
    stored = [result["reply"] for result in results if result["outcome"] == "stored"]
    assert len(stored) == len({dataset.SeriesInstanceUID for dataset in datasets if dataset.Modality == "MR"})
    assert {reply["answers"][0]["answer"] for reply in stored} == {"yes"}
    [t2_reply] = [reply for reply in stored if "t2" in reply["description"].lower()]
    assert (t2_reply["answers"][1]["answer"], t2_reply["answers"][1]["source"]) == ("yes", "metadata")


def test_pacs_wrong_study_url_or_question_is_named(orthanc, study_uid):
    base_url = orthanc.http.base_url
    assert "no study" in assert_fails("pacs", study_uid, MODALITY_QUESTION)
    assert "Study Instance UID" in assert_fails("pacs", "../series", MODALITY_QUESTION)
    assert "No question can be answered" in assert_fails("pacs", study_uid, "will it rain tomorrow?")
    for url, expected in [
        (base_url.join("/elsewhere"), "DICOMweb root"),
        ("dicom-web", "must look like"),
        (base_url.copy_with(userinfo=b"a:b"), "RADVQA_PACS_USER"),
    ]:
        assert expected in assert_fails("pacs", study_uid, MODALITY_QUESTION, "--url", url)


@pytest.mark.parametrize("arguments", [[], ["1.2.3"], ["--watch", "1.2.3", MODALITY_QUESTION]])
def test_pacs_wrong_arguments_give_usage_error(arguments):
    result = run_radvqa("pacs", *arguments)
    assert result.returncode == 2
    assert "STUDY_UID" in result.stderr.splitlines()[-1]


def test_pacs_wrong_login_names_variables_and_quotes_no_value(study_uid, monkeypatch):
    monkeypatch.setenv("RADVQA_PACS_PASSWORD", "hunter2")
    message = assert_fails("pacs", study_uid, MODALITY_QUESTION)
    assert "401" in message and "RADVQA_PACS_PASSWORD" in message
    assert study_uid not in message and "hunter2" not in message
