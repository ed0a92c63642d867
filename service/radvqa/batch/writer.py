"""The output of `predict`. Each row is one whole line, so the file itself records what is finished."""

import csv
import io
import json
import shutil
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal

from radvqa.errors import InvalidInputError
from radvqa.utils.atomic_files import write_atomically
from radvqa.utils.file_locks import hold_file_lock
from radvqa.utils.text import escape_spreadsheet_formula

type OutputFormat = Literal["csv", "jsonl"]
type Row = dict[str, Any]
type _Span = tuple[int, int]  # The offset and the length of lines in the file, in bytes.

# Rows with these statuses are never reused: their cause may be gone.
RETRIED_STATUSES = ("error", "failed", "skipped")


@dataclass(frozen=True, slots=True)
class WorkUnit:
    """Identifies the rows of one unit of work, an image or a series, in an earlier run's output."""

    row_keys: Sequence[Sequence[str | None]]  # For each row, its values in `RowFormat.key_columns`.
    fingerprint: str  # Changes with anything else that the answers depend on.


@dataclass(frozen=True)
class RowFormat:
    """Converts between rows and lines."""

    output_format: OutputFormat
    columns: Sequence[str]  # Of CSV. JSON Lines has every key of a row.
    key_columns: Sequence[str]
    run_values: Mapping[str, object]  # The same in every row of one output.

    @property
    def header(self) -> bytes:
        return _encode_csv_line(self.columns) if self.output_format == "csv" else b""

    def encode_rows(self, rows: Sequence[Row], fingerprint: str) -> bytes:
        rows = [{**row, **self.run_values, "fingerprint": fingerprint} for row in rows]
        if self.output_format == "jsonl":
            return "".join(json.dumps(row) + "\n" for row in rows).encode()
        return b"".join(
            _encode_csv_line([_format_cell(row.get(name)) for name in self.columns]) for row in rows
        )

    def to_stored_value(self, value: object) -> object:
        """Return `value` as it is read back from a line."""
        return _format_cell(value) if self.output_format == "csv" else value


class ResultsFile:
    """An output file that reuses the valid rows of earlier runs, and ends in the input's order."""

    def __init__(self, path: Path, row_format: RowFormat, units: Sequence[WorkUnit]) -> None:
        self._path = path
        self._format = row_format
        self._units = units
        self._spans: dict[int, list[_Span]] = {}
        self._file: BinaryIO

    @contextmanager
    def open(self, *, overwrite: bool) -> Iterator[list[int]]:
        """Lock the file, drop its outdated rows, and yield the indices of the units that it lacks."""
        lock_path = self._path.with_name(f".{self._path.name}.lock")
        with hold_file_lock(lock_path):
            try:
                if self._path.exists() and not overwrite:
                    self._find_reusable_rows()
                self._rewrite()
                with self._path.open("ab") as self._file:
                    yield [index for index in range(len(self._units)) if index not in self._spans]
                if list(self._spans) != sorted(self._spans):
                    self._rewrite()
            finally:
                with suppress(OSError):
                    lock_path.unlink()  # A process that waits for the lock then creates a new file.

    def append(self, unit_index: int, lines: bytes) -> None:
        self._spans[unit_index] = [(self._file.tell(), len(lines))]
        self._file.write(lines)
        self._file.flush()

    def _find_reusable_rows(self) -> None:
        row_keys = [
            [tuple(map(self._format.to_stored_value, key)) for key in unit.row_keys] for unit in self._units
        ]
        expected_keys = {key for keys in row_keys for key in keys}
        spans_by_key: dict[tuple[object, ...], deque[_Span]] = defaultdict(deque)
        for row, span in self._read_rows():
            for column, value in self._format.run_values.items():
                if column in row and row[column] != self._format.to_stored_value(value):
                    stored_value = "the default" if row[column] in (None, "") else row[column]
                    raise self._build_resume_error(f"its {column} is '{stored_value}'")
            if row["status"] not in RETRIED_STATUSES:
                key = tuple(row[column] for column in self._format.key_columns)
                if key not in expected_keys:
                    raise self._build_resume_error("it has answers for other images or questions")
                spans_by_key[row.get("fingerprint"), *key].append(span)
        for index, (unit, keys) in enumerate(zip(self._units, row_keys, strict=True)):
            queues = [spans_by_key[unit.fingerprint, *key] for key in keys]
            spans = [queue.popleft() for queue in queues if queue]
            if len(spans) == len(keys):
                self._spans[index] = spans

    def _read_rows(self) -> Iterator[tuple[Row, _Span]]:
        """Yield each complete row. A last line that an interruption cut short is left out."""
        is_csv = self._format.output_format == "csv"
        with self._path.open("rb") as file:
            first_line = file.readline()
            # An older release wrote only the first columns. Its rows have no fingerprint, so none is reused.
            columns = self._format.columns[: first_line.count(b",") + 1]
            opening = _encode_csv_line(columns) if is_csv else f'{{"{columns[0]}": '.encode()
            if not first_line.endswith(b"\n") and opening.startswith(first_line):
                return
            if not first_line.startswith(opening) or (is_csv and "model" not in columns):
                raise self._build_resume_error(
                    f"it is not {self._format.output_format} output of this command"
                )
            file.seek(offset := len(first_line) if is_csv else 0)
            for line in file:
                if line.endswith(b"\n"):
                    yield self._decode_line(line, columns), (offset, len(line))
                offset += len(line)

    def _decode_line(self, line: bytes, columns: Sequence[str]) -> Row:
        try:
            if self._format.output_format == "csv":
                return dict(zip(columns, next(csv.reader([line.decode()])), strict=True))
            row: Row = json.loads(line)
            return row | {column: row[column] for column in (*self._format.key_columns, "status", "model")}
        except (ValueError, KeyError, TypeError, csv.Error) as error:
            raise self._build_resume_error("it has been edited") from error

    def _rewrite(self) -> None:
        """Replace the file with the header and the recorded rows, in the input's order."""
        self._path.touch()
        sorted_spans = {}
        with (
            write_atomically(self._path) as temporary_path,
            self._path.open("rb") as source,
            temporary_path.open("wb") as destination,
        ):
            shutil.copymode(self._path, temporary_path)
            destination.write(self._format.header)
            for index, spans in sorted(self._spans.items()):
                sorted_spans[index] = [(destination.tell(), sum(length for _, length in spans))]
                for offset, length in spans:
                    source.seek(offset)
                    destination.write(source.read(length))
        self._spans = sorted_spans

    def _build_resume_error(self, cause: str) -> InvalidInputError:
        return InvalidInputError(
            "cannot_resume",
            f"{self._path} cannot be continued: {cause}. Choose another --output, or add --overwrite.",
        )


def _format_cell(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return str(round(value, 4))
        case {"answer": answer, "probability": probability}:
            return escape_spreadsheet_formula(f"{answer} ({probability:.2f})")
        case list():
            return "; ".join(map(_format_cell, value))
        case _:
            return escape_spreadsheet_formula(str(value))


def _encode_csv_line(cells: Sequence[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue().encode()
