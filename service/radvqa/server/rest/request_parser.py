"""Converts a form, a JSON document or a raw body to image files and validated fields."""

import binascii
import io
from collections.abc import Buffer, Iterable
from contextlib import suppress
from typing import Any

import pydantic_core
from pydantic import ConfigDict, Field
from python_multipart.multipart import parse_options_header
from starlette.requests import Request

from radvqa.errors import InvalidInputError, LimitExceededError, UnsupportedMediaError
from radvqa.limits import MAX_QUESTION_CHARACTERS, MAX_QUESTIONS
from radvqa.server.options import AnswerFields, RequestOptions, validate_fields
from radvqa.server.rest.multipart import MultipartReader
from radvqa.studies import StudyUpload

# A parsed value takes some fifty times its two bytes of text. Base64 has no commas to count.
MAX_JSON_COMMA_COUNT = 2 * MAX_QUESTIONS * MAX_QUESTION_CHARACTERS

_TO_STANDARD_ALPHABET = bytes.maketrans(b"-_", b"+/")
_IMAGE_USAGE = (
    "Send the image as the file `image` of a multipart form, as base64 in the JSON field `image`, "
    "or as the whole body with the Content-Type application/dicom or image/*."
)
_STUDY_USAGE = (
    "Send its files as repeated `image` parts of a multipart form, as multipart/related, "
    "or as one zip or NIfTI file that is the whole body."
)
_URL_ENCODED_FORM = b"application/x-www-form-urlencoded"  # It cannot hold a file.


class StudyFields(AnswerFields):
    model_config = ConfigDict(extra="forbid")

    question: list[str] = Field(default_factory=list)
    model: str | None = Field(None, max_length=200, description="An alias, a name, or `name:number`.")


class ImageFields(StudyFields, RequestOptions):
    pass


class _SingleImageSink:
    def __init__(self) -> None:
        self.buffer = io.BytesIO()
        self.has_file = False

    def start_file(self) -> None:
        if self.has_file:
            raise InvalidInputError(
                "several_images",
                "The request has more than one image. Send one request for each, or use /v1/studies/answer.",
            )
        self.has_file = True

    def write(self, chunk: Buffer) -> None:
        self.buffer.write(chunk)


async def read_image_request(request: Request) -> tuple[bytes, ImageFields]:
    """Read a request that holds one image, and return the image file and the other fields."""
    media_type = _get_media_type(request)
    image: bytes | None = None
    entries: Iterable[tuple[str, Any]] = ()
    if media_type == b"multipart/form-data":
        sink = _SingleImageSink()
        entries = await MultipartReader(request, sink).read_parts()
        image = sink.buffer.getvalue() if sink.has_file else None
    elif media_type == b"application/json":
        document = parse_json(await read_body(request))
        image = decode_base64(document.pop("image")) if "image" in document else None
        entries = document.items()
    elif (
        media_type in (b"application/dicom", b"application/octet-stream", b"") or media_type[:6] == b"image/"
    ):
        image = await read_body(request)
    elif media_type != _URL_ENCODED_FORM:
        raise UnsupportedMediaError(
            "unsupported_content_type", f"The Content-Type is not supported. {_IMAGE_USAGE}"
        )
    if image is None:
        raise InvalidInputError("missing_image", f"The request has no image. {_IMAGE_USAGE}")
    return image, _parse_fields(ImageFields, request, entries)


async def read_study_request(request: Request, upload: StudyUpload) -> StudyFields:
    """Stream the files of a study into `upload`, and return the other fields."""
    media_type = _get_media_type(request)
    entries: Iterable[tuple[str, Any]] = ()
    if media_type == b"multipart/form-data":
        entries = await MultipartReader(request, upload).read_parts()
    elif media_type == b"multipart/related":
        entries = await MultipartReader(
            request, upload, {"questions", *ImageFields.model_fields}
        ).read_parts()
    elif media_type == b"application/json" or media_type.startswith((b"text/", b"multipart/")):
        raise UnsupportedMediaError(
            "unsupported_content_type", f"A study cannot have this Content-Type. {_STUDY_USAGE}"
        )
    elif media_type != _URL_ENCODED_FORM:
        upload.start_file()
        async for chunk in request.stream():
            upload.write(chunk)
    if not upload.files:
        raise InvalidInputError("missing_image", f"The request has no study. {_STUDY_USAGE}")
    return _parse_fields(StudyFields, request, entries)


async def read_body(request: Request) -> bytes:
    # Unlike joining the chunks, this never holds the body twice.
    body = io.BytesIO()
    async for chunk in request.stream():
        body.write(chunk)
    return body.getvalue()


def parse_json(text: bytes) -> dict[str, Any]:
    if text.count(b",") > MAX_JSON_COMMA_COUNT:
        raise LimitExceededError("too_many_fields", "The JSON has too many values. Send an image as base64.")
    try:
        document = pydantic_core.from_json(text.removeprefix(b"\xef\xbb\xbf"), cache_strings="keys")
    except ValueError as error:
        # The parser's message gives a position and quotes nothing.
        raise InvalidInputError("malformed_json", f"The body is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise InvalidInputError("malformed_json", "The body must be a JSON object.")
    return document


def decode_base64(text: object) -> bytes:
    """Decode base64 in either alphabet, also unpadded, with wrapped lines, or as a `data:` URL."""
    if isinstance(text, str):
        encoded = text.partition(",")[2] if text.startswith("data:") else text
        with suppress(ValueError):  # The usual form, which needs no copy.
            return binascii.a2b_base64(encoded, strict_mode=True)
        with suppress(ValueError):
            digits = encoded.encode().translate(_TO_STANDARD_ALPHABET, b" \r\n").rstrip(b"=")
            return binascii.a2b_base64(digits + b"=" * (-len(digits) % 4), strict_mode=True)
    raise InvalidInputError(
        "invalid_base64", "In JSON, an image must be the file's bytes as one base64 string."
    )


def _get_media_type(request: Request) -> bytes:
    return parse_options_header(request.headers.get("content-type"))[0].lower()


def _parse_fields[Fields: StudyFields](
    model: type[Fields], request: Request, entries: Iterable[tuple[str, Any]]
) -> Fields:
    """Validate the query parameters and the body's `entries` together."""
    questions: list[Any] = []
    values: dict[str, Any] = {"question": questions}
    for name, value in [*request.query_params.multi_items(), *entries]:
        if name in ("question", "questions"):
            questions += value if isinstance(value, list) else [value]
        elif name != "image" and value not in ("", b"", None):  # An HTML form also sends its empty inputs.
            values[name] = value
    return validate_fields(model, values)
