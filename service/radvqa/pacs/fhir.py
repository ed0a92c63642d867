"""Answers as a FHIR R4 Bundle: a DiagnosticReport for each study, and an Observation for each answer."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

from pydicom.dataset import Dataset

from radvqa import NOTICE
from radvqa.imaging.formats import detect_format
from radvqa.pacs import codes
from radvqa.pacs.identity import read_identity
from radvqa.pacs.single_image import convert_to_series, describe_coverage
from radvqa.schemas import Answer, Code, FrameReference, ModelId, Reply, Statement
from radvqa.studies.schemas import SeriesResult, StudyReply
from radvqa.utils.text import escape_control_characters

type Element = dict[str, Any]

_CODE_SYSTEMS = {
    "DCM": "http://dicom.nema.org/resources/ontology/DCM",
    "LN": "http://loinc.org",
    "RADLEX": "http://radlex.org",
    "SCT": "http://snomed.info/sct",
    "UCUM": "http://unitsofmeasure.org",
}
_HL7_SYSTEMS = "http://terminology.hl7.org/CodeSystem"
_DATA_ABSENT_REASONS = {
    "uncertain": "unknown",
    "unsupported_question": "unsupported",
    "unsupported_image": "not-applicable",
}


def build_image_bundle(image: bytes, reply: Reply) -> Element:
    """Build the Bundle about one image of any format. Run it in a decoder process."""
    identity = read_identity(image) if detect_format(image) == "dicom" else Dataset()
    patient_id = identity.get("PatientID")
    subject = patient_id and {"type": "Patient", "identifier": {"value": patient_id}}
    return _build_bundle([convert_to_series(reply, identity)], reply.model, subject or None)


def build_study_bundle(reply: StudyReply) -> Element:
    """Build the Bundle about the series of one or more studies."""
    return _build_bundle(reply.series, reply.model, subject=None)


def _build_bundle(results: Sequence[SeriesResult], model: ModelId, subject: Element | None) -> Element:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    device = _build_resource(
        "Device",
        deviceName=[
            {"name": "radvqa", "type": "manufacturer-name"},
            {"name": str(model), "type": "model-name"},
        ],
        note=[{"text": NOTICE}],
    )
    shared_fields = {"status": "preliminary", "subject": subject, "issued": now}
    resources = []
    for study_uid in dict.fromkeys(series.study_uid for series in results) or [None]:
        study = [series for series in results if series.study_uid == study_uid]
        observations = [
            _build_observation(answer, series) | shared_fields | {"device": _build_reference(device)}
            for series in study
            for answer in series.answers
        ]
        resources += [_build_diagnostic_report(study_uid, study, observations) | shared_fields, *observations]
    entries = [{"fullUrl": f"urn:uuid:{item['id']}", "resource": item} for item in (*resources, device)]
    bundle: Element = _sanitize_json(
        _build_resource("Bundle", type="collection", timestamp=now, entry=entries)
    )
    return bundle


def _build_diagnostic_report(
    study_uid: str | None, study: Sequence[SeriesResult], observations: Sequence[Element]
) -> Element:
    omissions = [
        f"{_name_series(series)} {series.status}: {series.reason}" for series in study if series.reason
    ]
    return _build_resource(
        "DiagnosticReport",
        category=[{"coding": [{"system": f"{_HL7_SYSTEMS}/v2-0074", "code": "RAD"}]}],
        code=_build_concept(codes.DIAGNOSTIC_IMAGING_REPORT),
        imagingStudy=_build_study_references(study_uid),
        result=[_build_reference(observation) for observation in observations],
        conclusion=" ".join([NOTICE, *omissions]),
    )


def _build_observation(answer: Answer, series: SeriesResult) -> Element:
    notes = [
        NOTICE,
        f"Question: {answer.question}",
        describe_coverage(series),
        answer.reason,
        *answer.warnings,
    ]
    observation = _build_resource(
        "Observation",
        category=[{"coding": [{"system": f"{_HL7_SYSTEMS}/observation-category", "code": "imaging"}]}],
        code={"text": answer.interpreted_as or answer.question},
        focus=list(_build_focus(series, answer.frames)),
        derivedFrom=_build_study_references(series.study_uid),
        note=[{"text": note} for note in notes if note],
    )
    if answer.answer is None:
        reason = {"system": f"{_HL7_SYSTEMS}/data-absent-reason", "code": _DATA_ABSENT_REASONS[answer.status]}
        return observation | {"dataAbsentReason": {"coding": [reason], "text": answer.status}}
    return observation | {
        "valueCodeableConcept": _build_concept(_find_answer_code(answer), answer.answer),
        "method": {"text": answer.source},
        "component": [
            *(component for statement in answer.statements for component in _build_components(statement)),
            _build_certainty_component(answer.confidence),
        ],
    }


def _find_answer_code(answer: Answer) -> codes.Concept | Code | None:
    """Return the code that means the same as the whole answer, if there is one."""
    if code := (codes.YES_NO | codes.SIDES).get(answer.answer or ""):
        return code
    present = [statement for statement in answer.statements if statement.present]
    return present[0].code if len(present) == 1 else None


def _build_components(statement: Statement) -> Iterator[Element]:
    presence = _build_concept(codes.PRESENT if statement.present else codes.ABSENT)
    yield {"code": _build_concept(statement.code, statement.label), "valueCodeableConcept": presence}
    if statement.laterality:
        yield {
            "code": _build_concept(codes.LATERALITY, f"Laterality of {statement.label}"),
            "valueCodeableConcept": _build_concept(codes.SIDES[statement.laterality]),
        }


def _build_certainty_component(confidence: float | None) -> Element | None:
    if confidence is None:
        return None
    quantity = {
        "value": round(100 * confidence, 1),
        "unit": "%",
        "system": _CODE_SYSTEMS["UCUM"],
        "code": "%",
    }
    return {"code": _build_concept(codes.CERTAINTY), "valueQuantity": quantity}


def _build_focus(series: SeriesResult, frames: Sequence[FrameReference]) -> Iterator[Element]:
    if series.series_uid:
        yield {"identifier": _build_identifier(series.series_uid), "display": _name_series(series)}
    for frame in frames:
        yield {"identifier": _build_identifier(frame.instance_uid), "display": f"Frame {frame.frame + 1}"}


def _name_series(series: SeriesResult) -> str:
    return "Series" if series.series_number is None else f"Series {series.series_number}"


def _build_resource(resource_type: str, **fields: object) -> Element:
    return {"resourceType": resource_type, "id": str(uuid4()), **fields}


def _build_reference(resource: Element) -> Element:
    return {"reference": f"urn:uuid:{resource['id']}"}


def _build_study_references(study_uid: str | None) -> list[Element]:
    return [{"type": "ImagingStudy", "identifier": _build_identifier(study_uid)}] if study_uid else []


def _build_identifier(uid: str | None) -> Element | None:
    return {"system": "urn:dicom:uid", "value": f"urn:oid:{uid}"} if uid else None


def _build_concept(code: codes.Concept | Code | None, text: str | None = None) -> Element:
    """Build a CodeableConcept. It has no `display`, which must be the code system's own term."""
    if code is None:
        return {"text": text}
    return {
        "coding": [{"system": _CODE_SYSTEMS[code.scheme], "code": code.value}],
        "text": text or code.meaning,
    }


def _sanitize_json(value: Any) -> Any:
    """Remove what FHIR's JSON forbids: nulls, empty values, and control characters in strings."""
    empty_values: tuple[object, ...] = (None, "", [], {})
    match value:
        case dict():
            fields = {name: _sanitize_json(item) for name, item in value.items()}
            return {name: item for name, item in fields.items() if item not in empty_values}
        case list():
            return [item for item in map(_sanitize_json, value) if item not in empty_values]
        case str():
            return escape_control_characters(value).strip()
    return value
