"""The reader of users' tables, for the service and training: delimited text and JSON Lines."""

import codecs
import csv
import io
import json
import logging
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from radvqa.errors import InvalidInputError, NotFoundError
from radvqa.utils.row_errors import RowErrorCollector, RowLocation
from radvqa.utils.text import escape_control_characters

logger = logging.getLogger(__name__)

# The tab is first because it is chosen for a single column, whose cells may then contain commas.
SEPARATORS = "\t,;|"
MAX_LINES_ABOVE_HEADER = 50
ZIP_SIGNATURE = b"PK\x03\x04"
UTF16_BYTE_ORDER_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# Headings that are read as a requested column that the table lacks, in order of precedence.
COLUMN_SYNONYMS = {
    "case": ("patient_id", "patient", "subject_id", "subject", "mrn", "case_id", "study_id"),
    "frame": ("frame_index", "frame_number", "frame_no"),
    "window_center": ("window_level", "wc", "wl"),
    "window_width": ("ww",),
}

type _Record = tuple[int, dict[str, str]]


class ReadableFile(Protocol):
    """A path, or a member of an archive. Messages name it by its `str`."""

    def read_bytes(self) -> bytes: ...


@dataclass(frozen=True, slots=True)
class TableRow:
    """One row. Cells are stripped and keyed by snake_case column name; an absent optional cell is empty."""

    location: RowLocation
    cells: dict[str, str]

    @property
    def line(self) -> int:
        return self.location.line


def read_table(
    file: ReadableFile, required: Collection[str], optional: Collection[str] = ()
) -> list[TableRow]:
    """Read the rows below the first header that has the `required` columns.

    A heading matches a `required` or `optional` name in any letter case and word separation, or
    through `COLUMN_SYNONYMS`. Other columns are returned too. Title lines and empty rows are skipped.

    Raises:
        InvalidInputError: The file is not a table, or has malformed rows, which are all listed.
    """
    text = read_text(file)
    if not text.strip():
        raise _build_table_error(f"{file} is empty.")
    if re.match(r"\s*\[\s*\{", text):
        raise _build_table_error(f"{file} is a JSON array. Write one whole object on each line.")
    parser = _TableParser(str(file), tuple(required), tuple(optional))
    records = parser.parse_json_lines(text) if text.lstrip().startswith("{") else parser.parse_delimited(text)
    empty_cells = dict.fromkeys(optional, "")
    rows = [TableRow(RowLocation(parser.file_name, line), empty_cells | cells) for line, cells in records]
    parser.errors.raise_if_any()
    for heading, column in parser.synonyms_used.items():
        meaning = f"'{column}', which counts from 0" if column == "frame" else f"'{column}'"
        logger.warning(escape_control_characters(f"{file}: the column '{heading}' is read as {meaning}."))
    return rows


def read_text(file: ReadableFile) -> str:
    """Decode a UTF-8 file, or a UTF-16 file with a byte order mark, and normalize its line endings."""
    try:
        data = file.read_bytes()
    except FileNotFoundError as error:
        raise NotFoundError("file_not_found", f"There is no file {file}.") from error
    except OSError as error:
        raise InvalidInputError("unreadable_file", f"{file} cannot be read: {error.strerror}.") from error
    if data.startswith(ZIP_SIGNATURE):
        raise _build_table_error(
            f"{file} is a ZIP archive or a workbook, not text. Unpack it, or export the sheet as CSV."
        )
    if not is_text(data):
        raise _build_table_error(f"{file} is a binary file, not text.")
    encoding = "utf-16" if data.startswith(UTF16_BYTE_ORDER_MARKS) else "utf-8-sig"
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeDecodeError as error:
        raise _build_table_error(
            f"{file} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: 'CSV UTF-8')."
        ) from error


def is_text(data: bytes) -> bool:
    """Return whether a file that starts with `data` can be text. Images and archives contain NUL bytes."""
    return data.startswith(UTF16_BYTE_ORDER_MARKS) or b"\0" not in data


def resolve_cell_path(table_path: Path, cell: str) -> Path:
    """Return the path in `cell`, relative to the table's directory. A backslash separates directories."""
    literal_path = table_path.parent / cell
    if "\\" not in cell or os.path.lexists(literal_path):
        return literal_path
    return table_path.parent / cell.replace("\\", "/")


def list_unused_columns(rows: Sequence[TableRow], used_columns: Collection[str]) -> list[str]:
    return sorted({column for row in rows for column in row.cells if column}.difference(used_columns))


class _TableParser:
    def __init__(self, file_name: str, required: tuple[str, ...], optional: tuple[str, ...]) -> None:
        self.file_name = file_name
        self.errors = RowErrorCollector()
        self.synonyms_used: dict[str, str] = {}
        self._required = required
        self._requested = required + optional

    def parse_json_lines(self, text: str) -> Iterator[_Record]:
        for line, source in enumerate(text.split("\n"), start=1):
            if not source.strip():
                continue
            try:
                record = json.loads(source)
            except ValueError, RecursionError:
                record = None
            if not isinstance(record, dict):
                self._add_error(line, "not a JSON object. JSON Lines has one whole object on each line.")
                continue
            values = dict(zip(self._accept_header(line, tuple(record)), record.values(), strict=False))
            if missing := [name for name in self._required if name not in values]:
                self._add_error(line, f"'{missing[0]}' is missing.")
            elif nested := [name for name in self._requested if isinstance(values.get(name), list | dict)]:
                self._add_error(line, f"'{nested[0]}' must be one string or number.")
            else:
                yield (
                    line,
                    {key: "" if value is None else str(value).strip() for key, value in values.items()},
                )

    def parse_delimited(self, text: str) -> Iterator[_Record]:
        stream = io.StringIO(text)
        header_line, separator, headings = self._find_header(stream)
        columns = self._accept_header(header_line, headings)
        header_keys = [_get_match_key(heading) for heading in headings[: len(columns)]]
        reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True)
        line = header_line + 1
        try:
            for record in reader:
                cells = [cell.strip() for cell in record] + [""] * (len(columns) - len(record))
                is_header = all(key == _get_match_key(cells[index]) for index, key in enumerate(header_keys))
                if any(cells[len(columns) :]):
                    self._add_error(line, f"more cells than columns. Quote text that contains {separator!r}.")
                elif any(cells) and not is_header:
                    yield line, dict(zip(columns, cells, strict=False))
                line = header_line + reader.line_num + 1
        except csv.Error as error:
            self._add_error(line, f"{error}. Check the quotes in this row.")

    def _find_header(self, stream: io.StringIO) -> tuple[int, str, tuple[str, ...]]:
        """Return the header's line, separator and headings, and leave `stream` just below it."""
        for line in range(1, MAX_LINES_ABOVE_HEADER + 2):
            source = stream.readline()[: csv.field_size_limit()]
            for separator in SEPARATORS:
                headings = tuple(next(csv.reader([source], delimiter=separator, skipinitialspace=True), []))
                columns = set(_resolve_columns(headings, self._requested))
                if columns.intersection(self._requested) and columns.issuperset(self._required):
                    return line, separator, headings
        raise _build_table_error(
            f"{self.file_name} has no header row with these columns: {', '.join(self._required)}. Add one."
        )

    def _accept_header(self, line: int, headings: tuple[str, ...]) -> tuple[str, ...]:
        """Return the column names, and record duplicates and the synonyms among `headings`."""
        columns = _resolve_columns(headings, self._requested)
        for name in self._requested:
            if columns.count(name) > 1:
                self._add_error(line, f"there are two columns named '{name}'. Keep one.")
            elif name in columns and name in COLUMN_SYNONYMS:
                heading = headings[columns.index(name)]
                if _get_match_key(heading) != _get_match_key(name):
                    self.synonyms_used[heading.strip()] = name
        return columns

    def _add_error(self, line: int, message: str) -> None:
        self.errors.add_error(RowLocation(self.file_name, line), message)


@lru_cache(maxsize=16)  # Every line of a JSON Lines file has its own headings.
def _resolve_columns(headings: tuple[str, ...], requested: tuple[str, ...]) -> tuple[str, ...]:
    """Return each heading's column name: a `requested` name, or else the heading in snake_case."""
    keys = [_get_match_key(heading) for heading in headings]
    name_by_key = {_get_match_key(name): name for name in requested}
    for name in requested:
        if _get_match_key(name) not in keys:
            synonym_keys = map(_get_match_key, COLUMN_SYNONYMS.get(name, ()))
            if key := next((key for key in synonym_keys if key in keys and key not in name_by_key), None):
                name_by_key[key] = name
    columns = [
        name_by_key.get(key) or re.sub(r"[\s_-]+", "_", heading.strip().casefold())
        for key, heading in zip(keys, headings, strict=True)
    ]
    # A stray separator would move text under a trailing empty heading unnoticed, so those are not columns.
    while columns and not columns[-1]:
        columns.pop()
    return tuple(columns)


def _get_match_key(heading: str) -> str:
    """Return a key that is equal for `window_center`, `WindowCenter` and `Window Centre`."""
    return re.sub(r"[\s_-]+", "", heading.casefold()).replace("centre", "center")


def _build_table_error(detail: str) -> InvalidInputError:
    return InvalidInputError("invalid_table", detail)
