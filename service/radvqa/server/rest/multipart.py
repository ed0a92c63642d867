"""Starlette's multipart parser, changed to pass image parts to the caller and to detect truncation."""

from collections.abc import Buffer, Container
from contextlib import suppress
from typing import Protocol, override

from python_multipart.multipart import parse_options_header
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from radvqa.errors import InvalidInputError, LimitExceededError
from radvqa.limits import MAX_QUESTIONS

MAX_TEXT_PART_COUNT = 4 * MAX_QUESTIONS
MAX_TEXT_PART_BYTES = 64 * 1024


class FileSink(Protocol):
    """Receives image files one after another, in chunks."""

    def start_file(self) -> None: ...

    def write(self, chunk: Buffer) -> None: ...


class MultipartReader(MultiPartParser):
    """Creates no file and keeps no file name. A part is an image if it is named `image`.

    In `multipart/related`, which DICOMweb uses, so is every part whose name is not in `field_names`.
    """

    def __init__(self, request: Request, sink: FileSink, field_names: Container[str] | None = None) -> None:
        super().__init__(request.headers, request.stream())
        self._sink = sink
        self._field_names = field_names
        self._text_parts: list[tuple[str, bytearray]] = []
        self._is_image_part = self._is_complete = False

    async def read_parts(self) -> list[tuple[str, bytes]]:
        """Write the images to the sink, and return the name and value of each other part."""
        with suppress(MultiPartException):
            await self.parse()
        if not self._is_complete:
            raise InvalidInputError(
                "malformed_form",
                "The multipart body is truncated or does not match the boundary in its Content-Type. "
                "Let the HTTP client write that header.",
            )
        return [(name, bytes(text)) for name, text in self._text_parts]

    @override
    def on_headers_finished(self) -> None:
        name = (
            parse_options_header(self._current_part.content_disposition)[1]
            .get(b"name", b"")
            .decode("latin-1")
        )
        self._is_image_part = name == "image" if self._field_names is None else name not in self._field_names
        if self._is_image_part:
            self._sink.start_file()
            return
        self._text_parts.append((name, bytearray()))
        if len(self._text_parts) > MAX_TEXT_PART_COUNT:
            raise LimitExceededError(
                "too_many_fields", f"The form has too many fields. Ask at most {MAX_QUESTIONS} questions."
            )

    @override
    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._is_image_part:
            self._sink.write(memoryview(data)[start:end])
            return
        _, text = self._text_parts[-1]
        text += data[start:end]
        if len(text) > MAX_TEXT_PART_BYTES:
            raise LimitExceededError("field_too_long", "A text field is too long. Send a file as `image`.")

    @override
    def on_end(self) -> None:
        self._is_complete = True
