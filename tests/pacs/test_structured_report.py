import subprocess
import sys
from io import BytesIO
from uuid import uuid4

import highdicom
import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes as standard_codes
from pydicom.sr.coding import Code

from radvqa import NOTICE
from radvqa.errors import UnsupportedMediaError
from radvqa.pacs import codes
from radvqa.pacs.identity import read_identity
from radvqa.pacs.structured_report import build_series_report, build_structured_report
from support.images import RAMP, encode_dicom, encode_image
from support.programs import require_program
from support.reports import (
    ANSWERS,
    EFFUSION,
    HOSTILE_TEXT_ANSWER,
    MODEL,
    PNEUMOTHORAX,
    RULE_OUT_ANSWER,
    SIDE_ANSWER,
    TWO_FINDINGS_ANSWER,
    build_reply,
    build_series_result,
)


def build_report(source, answers=ANSWERS, **image_fields):
    return build_structured_report(source, build_reply(answers, **image_fields))


def parse_dicom(content):
    return pydicom.dcmread(BytesIO(content))


def read_groups(report):
    content = highdicom.sr.srread(BytesIO(report)).content
    assert isinstance(content, highdicom.sr.MeasurementReport)
    return content.get_image_measurement_groups()


def convert_code(code):
    return Code(code.value, code.scheme, code.meaning)


@pytest.fixture
def run_tool(tmp_path):
    def run_tool(report, program, *flags):
        (tmp_path / "report.dcm").write_bytes(report)
        command = [require_program(program), *flags, tmp_path / "report.dcm"]
        result = subprocess.run(command, capture_output=True, encoding="utf-8")
        assert result.returncode == 0, result.stderr
        return result.stdout + result.stderr

    return run_tool


@pytest.fixture
def dump_report(run_tool):
    return lambda report: run_tool(report, "dsrdump", "+Pl", "+Pu")


def test_codes_match_pydicom_tables():
    concepts = [value for value in vars(codes).values() if isinstance(value, codes.Concept)]
    concepts += [*codes.SIDES.values(), *codes.YES_NO.values()]
    for scheme in ("DCM", "SCT", "LN", "UCUM"):
        table = getattr(standard_codes, scheme).concepts.values()
        expected = {(code.value, code.meaning.lower().removesuffix(" (attribute)")) for code in table}
        actual = {
            (concept.value, concept.meaning.lower()) for concept in concepts if concept.scheme == scheme
        }
        assert actual and actual <= expected


def test_report_inherits_patient_and_study_with_new_uids(ct_dicom):
    source, report, other_report = map(
        parse_dicom, [ct_dicom, build_report(ct_dicom), build_report(ct_dicom)]
    )
    for keyword in ("PatientID", "PatientName", "PatientSex", "StudyInstanceUID", "StudyDate", "StudyID"):
        assert report.get(keyword) == source.get(keyword)
    for keyword in ("SeriesInstanceUID", "SOPInstanceUID", "SeriesDescription"):
        assert len({source.get(keyword), report.get(keyword), other_report.get(keyword)}) == 3
    [series] = report.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    assert series.SeriesInstanceUID == source.SeriesInstanceUID
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID


def test_report_holds_answers_model_and_notice_but_no_unstated_candidate(ct_dicom, dump_report):
    text = dump_report(build_report(ct_dicom))
    expected_parts = [
        "what plane is this?",
        "In which plane",
        '"axial"',
        '"93.1"',
        '"metadata"',
        "pixels suggest",
    ]
    expected_parts += ["uncertain", "too low", "blue:7", NOTICE, "UNVERIFIED", "Frames read: 1 of 1."]
    assert [part for part in expected_parts if part not in text] == []
    assert "glioma" not in text


def test_report_passes_dciodvfy_and_dsrdump_without_complaint(ct_dicom, run_tool, dump_report):
    report = build_report(ct_dicom)
    assert "Error" not in run_tool(report, "dciodvfy")
    assert [line for line in dump_report(report).splitlines() if line.startswith(("W:", "E:"))] == []


def test_highdicom_reads_coded_finding_laterality_and_observer(ct_dicom):
    report = build_report(ct_dicom, [SIDE_ANSWER])
    [group] = read_groups(report)
    assert group.finding_type == convert_code(EFFUSION)
    assert group.finding_sites[0].laterality == standard_codes.SCT.Left
    assert group.get_measurements()[0].value == 80
    assert group.source_images[0].referenced_sop_instance_uid == parse_dicom(ct_dicom).SOPInstanceUID
    [observer] = highdicom.sr.srread(BytesIO(report)).content.get_observer_contexts()
    assert observer.observer_identifying_attributes.name == "radvqa"


def test_absent_finding_is_coded_absent_and_is_no_finding_item(ct_dicom):
    [group] = read_groups(build_report(ct_dicom, [RULE_OUT_ANSWER]))
    [evaluation] = group.get_qualitative_evaluations()
    assert (evaluation.name, evaluation.value) == (convert_code(PNEUMOTHORAX), standard_codes.SCT.Absent)
    assert group.finding_type is None


def test_answer_with_two_findings_takes_two_groups(ct_dicom):
    groups = read_groups(build_report(ct_dicom, [TWO_FINDINGS_ANSWER]))
    assert [group.finding_type.value for group in groups] == [EFFUSION.value, PNEUMOTHORAX.value]
    assert len({group.tracking_uid for group in groups}) == 2


def test_frame_reference_counts_from_one():
    source = encode_dicom(np.stack([RAMP] * 3), NumberOfFrames=3)
    [group] = read_groups(build_report(source, [SIDE_ANSWER], frame=1, frames=3))
    assert group.source_images[0].referenced_frame_numbers == [2]


def test_series_report_references_supporting_frames_and_states_coverage(ct_dicom, run_tool, dump_report):
    report = build_series_report(read_identity(ct_dicom), build_series_result(), MODEL, uuid4())
    [group] = read_groups(report)
    assert [image.referenced_sop_instance_uid for image in group.source_images] == ["1.2.3.4", "1.2.3.2"]
    assert "Frames read: 4 of 5." in dump_report(report)
    assert "Error" not in run_tool(report, "dciodvfy")


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_report_on_every_shared_image_is_readable(shared_data, dump_report):
    renderings = sorted((shared_data / "dicom" / "expected").glob("*.png"))
    assert renderings
    for rendering in renderings:
        path = shared_data / "dicom" / f"{rendering.stem}.dcm"
        source = pydicom.dcmread(path, force=True, stop_before_pixels=True)
        report = build_report(path.read_bytes(), [SIDE_ANSWER])
        assert source.SOPInstanceUID in dump_report(report)
        assert len(read_groups(report)) == 1
        assert parse_dicom(report).StudyInstanceUID == source.StudyInstanceUID
        assert parse_dicom(report).PatientID == source.get("PatientID", "")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, {"PatientID": "", "PatientName": ""}),
        ({"PatientBirthDate": "00000000", "StudyTime": "noon"}, {"PatientBirthDate": "", "StudyTime": ""}),
        (
            {"StudyDate": "1997.04.24", "StudyTime": "14:04:38"},
            {"StudyDate": "19970424", "StudyTime": "140438"},
        ),
        ({"PatientSex": "female", "SpecificCharacterSet": ""}, {"PatientSex": "F"}),
        ({"PatientSex": "U", "PatientID": "7" * 80}, {"PatientSex": "", "PatientID": "7" * 80}),
        ({"AccessionNumber": ["1", "2"], "PatientName": "a^b^c^d^e^f"}, {"AccessionNumber": "1"}),
        ({"SOPInstanceUID": "1.02.3", "StudyInstanceUID": "1.002"}, {"StudyInstanceUID": "1.002"}),
        ({"SOPClassUID": "1.2.840.10008.5.1.4.1.1.6"}, {}),
        ({"SOPClassUID": "1.3.12.2.1107.5.9.1"}, {}),
        (dict.fromkeys(["SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"]), {}),
    ],
)
def test_report_on_invalid_header_is_readable(attributes, expected, dump_report):
    report = build_report(encode_dicom(RAMP, **attributes))
    assert "axial" in dump_report(report)
    assert {keyword: parse_dicom(report).get(keyword) for keyword in expected} == expected


@pytest.mark.parametrize(
    ("character_set", "name"),
    [("ISO_IR 100", "Müller^Jörg"), (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎")],
)
def test_report_preserves_text_in_any_script(character_set, name, dump_report):
    source = encode_dicom(RAMP, SpecificCharacterSet=character_set, PatientName=name)
    report = build_report(source, [HOSTILE_TEXT_ANSWER])
    assert parse_dicom(report).PatientName == name
    assert "什么?" in dump_report(report)
    assert b"\x1b[2J" not in report


def test_report_on_png_is_refused():
    with pytest.raises(UnsupportedMediaError, match="needs a DICOM image"):
        build_report(encode_image(RAMP))


def test_report_builders_import_no_test_only_library():
    program = "import sys, radvqa.pacs.structured_report, radvqa.pacs.fhir; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"pydicom", "highdicom", "fhir"} & set(modules) == {"pydicom"}
