"""Answers as a DICOM structured report that follows TID 1500, Measurement Report (PS3.16)."""

from collections.abc import Iterator
from uuid import UUID, uuid4

from pydicom.dataset import Dataset
from pydicom.uid import UID

from radvqa import NOTICE
from radvqa.errors import UnsupportedMediaError
from radvqa.imaging.errors import silence_parsers
from radvqa.imaging.formats import detect_format
from radvqa.pacs import codes
from radvqa.pacs.content_items import (
    build_code_item,
    build_container,
    build_image_item,
    build_numeric_item,
    build_text_item,
    build_uid_item,
)
from radvqa.pacs.identity import read_identity
from radvqa.pacs.single_image import convert_to_series, describe_coverage
from radvqa.pacs.sr_document import derive_uid, encode_document
from radvqa.schemas import Answer, ModelId, Reply, Statement
from radvqa.studies.schemas import InstanceReference, SeriesResult

DEVICE_UID = "2.25.328717963269090919407608446872903508540"


def build_structured_report(source_dicom: bytes, reply: Reply) -> bytes:
    """Build the report about one image, as a DICOM file with new UIDs. Run it in a decoder process."""
    if detect_format(source_dicom) != "dicom":
        raise UnsupportedMediaError(
            "not_dicom", "A structured report needs a DICOM image. Ask for JSON instead."
        )
    identity = read_identity(source_dicom)
    return build_series_report(identity, convert_to_series(reply, identity), reply.model, uuid4())


def build_series_report(identity: Dataset, series: SeriesResult, model: ModelId, key: UUID) -> bytes:
    """Build the report about a series, as a DICOM file whose UIDs are derived from `key`.

    `identity` is `read_identity` of any image of the series.
    """
    silence_parsers()
    algorithm = [
        build_text_item(codes.ALGORITHM_NAME, "radvqa", "HAS CONCEPT MOD"),
        build_text_item(codes.ALGORITHM_VERSION, str(model), "HAS CONCEPT MOD"),
    ]
    items = [
        build_code_item(codes.LANGUAGE, codes.ENGLISH, "HAS CONCEPT MOD"),
        build_code_item(codes.OBSERVER_TYPE, codes.DEVICE, "HAS OBS CONTEXT"),
        build_uid_item(codes.DEVICE_UID, DEVICE_UID),
        build_text_item(codes.DEVICE_NAME, "radvqa", "HAS OBS CONTEXT"),
        build_code_item(codes.PROCEDURE_REPORTED, codes.IMAGING_PROCEDURE, "HAS CONCEPT MOD"),
        build_text_item(codes.COMMENT, NOTICE),
        build_text_item(codes.COMMENT, describe_coverage(series)),
        build_container(codes.IMAGING_MEASUREMENTS, [*algorithm, *_build_groups(series, key)]),
    ]
    content = build_container(codes.MEASUREMENT_REPORT, items, template_id="1500", relationship=None)
    title = f"radvqa {model}" + ("" if series.series_number is None else f", series {series.series_number}")
    return encode_document(identity, series.instances, content, key, title)


def _build_groups(series: SeriesResult, key: UUID) -> Iterator[Dataset]:
    """Build the measurement groups (TID 1501). A group holds one finding, so an answer may take several."""
    for answer_number, answer in enumerate(series.answers, 1):
        for statement_number, statement in enumerate(answer.statements or [None], 1):
            tracking_id = f"Question {answer_number}.{statement_number}"
            items = [
                build_text_item(codes.TRACKING_IDENTIFIER, tracking_id, "HAS OBS CONTEXT"),
                build_uid_item(codes.TRACKING_UID, derive_uid(key, tracking_id)),
                *(_build_statement_items(statement) if statement else []),
                *_build_answer_items(answer, has_certainty=statement_number == 1),
                *(_build_source(series.instances[item.instance_index], item.frame) for item in answer.frames),
            ]
            yield build_container(codes.MEASUREMENT_GROUP, items, template_id="1501")


def _build_statement_items(statement: Statement) -> Iterator[Dataset]:
    # Readers take a Finding item as positive, so an absent label never gets one.
    if statement.present and statement.code:
        yield build_code_item(codes.FINDING, statement.code)
    elif statement.present:
        yield build_text_item(codes.FINDING, statement.label)
    if statement.laterality:
        # The template has laterality only as a modifier of a site, and the model names no site.
        site = build_code_item(codes.FINDING_SITE, codes.ANATOMICAL_STRUCTURE, "HAS CONCEPT MOD")
        side = codes.SIDES[statement.laterality]
        site.ContentSequence = [build_code_item(codes.LATERALITY, side, "HAS CONCEPT MOD")]
        yield site
    if statement.code:
        yield build_code_item(statement.code, codes.PRESENT if statement.present else codes.ABSENT)


def _build_answer_items(answer: Answer, has_certainty: bool) -> Iterator[Dataset]:
    """Build the items of an answer's fields. Unstated candidates stay out of a patient's record."""
    texts = [
        (codes.QUESTION, answer.question),
        (codes.INTERPRETED_AS, answer.interpreted_as),
        (codes.STATUS, answer.status),
        (codes.ANSWER, answer.answer),
        (codes.ANSWER_SOURCE, answer.answer and answer.source),
        *((codes.COMMENT, text) for text in (answer.reason, *answer.warnings)),
    ]
    yield from (build_text_item(name, text) for name, text in texts if text)
    if has_certainty and answer.answer is not None and answer.confidence is not None:
        yield build_numeric_item(codes.CERTAINTY, f"{100 * answer.confidence:.1f}", codes.PERCENT)


def _build_source(instance: InstanceReference, frame_index: int) -> Dataset:
    class_uid, instance_uid = UID(instance.sop_class_uid or ""), UID(instance.instance_uid or "")
    if "Image Storage" in class_uid.name and instance_uid.is_valid:
        frame_number = frame_index + 1 if instance.frame_count > 1 else None
        return build_image_item(codes.SOURCE, class_uid, instance_uid, frame_number)
    # DCMTK rejects a whole report over one invalid reference, so this one is given as text.
    return build_text_item(codes.SOURCE, f"{instance_uid or 'no UID'}, frame {frame_index + 1}")
