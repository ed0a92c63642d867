"""The content items of a structured report (PS3.3 C.17.3), one builder for each value type."""

from collections.abc import Iterable
from typing import Literal

from pydicom.dataset import Dataset

from radvqa.pacs.codes import Concept
from radvqa.schemas import Code
from radvqa.utils.text import escape_control_characters

type Relationship = Literal["CONTAINS", "HAS CONCEPT MOD", "HAS OBS CONTEXT"]

_MAX_CODE_VALUE_LENGTH = 16
_MAX_CODE_MEANING_LENGTH = 64


def build_dataset(**attributes: object) -> Dataset:
    """Build a dataset from DICOM keywords, leaving out those whose value is None."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def build_container(
    name: Concept,
    children: Iterable[Dataset],
    template_id: str | None = None,
    relationship: Relationship | None = "CONTAINS",
) -> Dataset:
    """Build a CONTAINER item. The root of a document has no `relationship`."""
    item = _build_item("CONTAINER", name, relationship, ContinuityOfContent="SEPARATE")
    if template_id:
        item.ContentTemplateSequence = [build_dataset(MappingResource="DCMR", TemplateIdentifier=template_id)]
    item.ContentSequence = list(children)
    return item


def build_text_item(name: Concept, text: str, relationship: Relationship = "CONTAINS") -> Dataset:
    return _build_item("TEXT", name, relationship, TextValue=escape_control_characters(text))


def build_code_item(
    name: Concept | Code, value: Concept | Code, relationship: Relationship = "CONTAINS"
) -> Dataset:
    return _build_item("CODE", name, relationship, ConceptCodeSequence=[_build_code(value)])


def build_uid_item(name: Concept, uid: str) -> Dataset:
    return _build_item("UIDREF", name, "HAS OBS CONTEXT", UID=uid)


def build_numeric_item(name: Concept, value: str, unit: Concept) -> Dataset:
    measurement = build_dataset(NumericValue=value, MeasurementUnitsCodeSequence=[_build_code(unit)])
    return _build_item("NUM", name, "CONTAINS", MeasuredValueSequence=[measurement])


def build_image_item(name: Concept, class_uid: str, instance_uid: str, frame_number: int | None) -> Dataset:
    """Build an IMAGE item. `frame_number` counts from 1, and is None for a single-frame instance."""
    reference = build_dataset(
        ReferencedSOPClassUID=class_uid,
        ReferencedSOPInstanceUID=instance_uid,
        ReferencedFrameNumber=frame_number,
    )
    return _build_item("IMAGE", name, "CONTAINS", ReferencedSOPSequence=[reference])


def _build_item(
    value_type: str, name: Concept | Code, relationship: Relationship | None, **attributes: object
) -> Dataset:
    return build_dataset(
        RelationshipType=relationship,
        ValueType=value_type,
        ConceptNameCodeSequence=[_build_code(name)],
        **attributes,
    )


def _build_code(code: Concept | Code) -> Dataset:
    value_keyword = "CodeValue" if len(code.value) <= _MAX_CODE_VALUE_LENGTH else "LongCodeValue"
    return build_dataset(
        **{value_keyword: code.value},
        CodingSchemeDesignator=code.scheme,
        CodeMeaning=code.meaning[:_MAX_CODE_MEANING_LENGTH],
    )
