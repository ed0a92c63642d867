"""Encodes a reply as a report. The builders are imported on first use, since they load pydicom."""

import pydantic_core

from radvqa.schemas import Reply
from radvqa.studies import StudyReply


def encode_structured_report(image: bytes, reply: Reply) -> bytes:
    from radvqa.pacs.structured_report import build_structured_report

    return build_structured_report(image, reply)


def encode_image_bundle(image: bytes, reply: Reply) -> bytes:
    from radvqa.pacs.fhir import build_image_bundle

    return pydantic_core.to_json(build_image_bundle(image, reply))


def encode_study_bundle(reply: StudyReply) -> bytes:
    from radvqa.pacs.fhir import build_study_bundle

    return pydantic_core.to_json(build_study_bundle(reply))
