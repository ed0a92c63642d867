import json

from fhir.resources.R4B.bundle import Bundle

from radvqa import NOTICE
from radvqa.pacs.fhir import build_image_bundle, build_study_bundle
from radvqa.studies.schemas import SeriesResult, StudyReply
from support.images import RAMP, encode_image
from support.reports import (
    ANSWERS,
    EFFUSION,
    HOSTILE_TEXT_ANSWER,
    MODEL,
    PNEUMOTHORAX,
    RULE_OUT_ANSWER,
    SIDE_ANSWER,
    UNCERTAIN_ANSWER,
    build_reply,
    build_series_result,
)


def get_resources(bundle, resource_type):
    """Validate `bundle`, and return its resources of one type. R4B has R4's definitions of those used."""
    text = json.dumps(bundle)
    Bundle.model_validate_json(text)
    assert not any(empty_value in text for empty_value in ("null", "[]", "{}", '""'))
    return [
        entry["resource"] for entry in bundle["entry"] if entry["resource"]["resourceType"] == resource_type
    ]


def get_code(concept):
    return concept["coding"][0]["code"]


def get_coded_components(observation):
    return {
        get_code(component["code"]): get_code(component["valueCodeableConcept"])
        for component in observation["component"]
        if "valueCodeableConcept" in component
    }


def test_image_bundle_has_preliminary_report_with_one_observation_per_answer(ct_dicom):
    bundle = build_image_bundle(ct_dicom, build_reply())
    [report], observations = get_resources(bundle, "DiagnosticReport"), get_resources(bundle, "Observation")
    resources = {entry["fullUrl"]: entry["resource"] for entry in bundle["entry"]}
    assert [resources[result["reference"]] for result in report["result"]] == observations
    assert len(observations) == len(ANSWERS)
    assert report["conclusion"] == NOTICE
    assert report["imagingStudy"][0]["identifier"]["value"].startswith("urn:oid:1.3.6.1.4.1.5962")
    for resource in (report, *observations):
        assert (resource["status"], resource["subject"]["identifier"]["value"]) == ("preliminary", "1CT1")
    for observation in observations:
        assert {"text": NOTICE} in observation["note"]
        assert "blue:7" in str(resources[observation["device"]["reference"]])


def test_observation_codes_presence_and_laterality_independent_of_polarity(ct_dicom):
    bundle = build_image_bundle(ct_dicom, build_reply([SIDE_ANSWER, RULE_OUT_ANSWER]))
    side, rule_out = get_resources(bundle, "Observation")
    assert get_coded_components(side) == {EFFUSION.value: "52101004", "272741003": "7771000"}
    assert get_coded_components(rule_out) == {PNEUMOTHORAX.value: "272519000"}
    assert rule_out["valueCodeableConcept"]["text"] == "yes"
    assert rule_out["component"][-1]["valueQuantity"]["value"] == 97


def test_unanswered_observation_has_absent_reason_and_no_candidate():
    bundle = build_image_bundle(encode_image(RAMP), build_reply([UNCERTAIN_ANSWER, HOSTILE_TEXT_ANSWER]))
    uncertain, declined = get_resources(bundle, "Observation")
    assert [get_code(item["dataAbsentReason"]) for item in (uncertain, declined)] == [
        "unknown",
        "unsupported",
    ]
    assert not {"valueCodeableConcept", "component", "subject"} & uncertain.keys()
    assert "glioma" not in str(bundle)
    assert declined["code"]["text"].isprintable()


def test_study_bundle_separates_studies_and_references_supporting_frames():
    skipped = SeriesResult(
        study_uid="1.2",
        series_uid="1.2.9",
        series_number=1,
        frame_count=1,
        status="skipped",
        reason="Localizer.",
    )
    results = [build_series_result(), skipped, build_series_result("1.5", "1.5.3")]
    bundle = build_study_bundle(StudyReply(request_id="1", model=MODEL, series=results))
    reports, observations = get_resources(bundle, "DiagnosticReport"), get_resources(bundle, "Observation")
    assert [len(report["result"]) for report in reports] == [1, 1]
    assert reports[0]["conclusion"] == f"{NOTICE} Series 1 skipped: Localizer."
    uids = [focus["identifier"]["value"] for focus in observations[0]["focus"]]
    assert uids == ["urn:oid:1.2.3", "urn:oid:1.2.3.4", "urn:oid:1.2.3.2"]
    assert {"text": "Frames read: 4 of 5."} in observations[0]["note"]
