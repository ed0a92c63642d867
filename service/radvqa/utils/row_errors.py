"""Errors in the rows of input files, collected so that one run reports all of them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from radvqa.errors import InvalidInputError
from radvqa.utils.text import escape_control_characters

MAX_LISTED_ROWS = 200


class RowLocation(NamedTuple):
    """The file and the line, counted from 1, at which a row starts."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"


class RowErrorCollector:
    """Collects row errors, and raises them as one `InvalidInputError` with the error code `code`."""

    def __init__(self, code: str = "invalid_table") -> None:
        self._code = code
        self._messages: dict[RowLocation, list[str]] = defaultdict(list)

    def add_error(self, location: RowLocation, message: str) -> None:
        self._messages[location].append(message.removesuffix("."))

    def raise_if_any(self) -> None:
        """Raise one error that lists the invalid rows, sorted by file and line."""
        lines = [f"{location}: {'; '.join(texts)}." for location, texts in sorted(self._messages.items())]
        if len(lines) == 1:
            raise InvalidInputError(self._code, escape_control_characters(lines[0]))
        if lines:
            heading = f"Correct or remove these {len(lines)} rows:"
            raise InvalidInputError(self._code, format_list(heading, lines, MAX_LISTED_ROWS))


def format_list(heading: str, lines: Sequence[str], max_line_count: int) -> str:
    """Return `heading` above the first `max_line_count` lines, indented, and the count of the others."""
    remainder = [f"and {len(lines) - max_line_count} more"] if len(lines) > max_line_count else []
    return "\n  ".join([heading, *map(escape_control_characters, lines[:max_line_count]), *remainder])
