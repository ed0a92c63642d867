"""Writes tables as CSV, TSV or JSON Lines."""

import csv
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from radvqa.errors import InvalidInputError
from radvqa.utils.atomic_files import write_atomically
from radvqa.utils.text import escape_spreadsheet_formula
from radvqa_training.data.files import ZipMember
from radvqa_training.data.readers.user_table import OPTIONAL_COLUMNS, QUESTION_COLUMNS
from radvqa_training.data.records import Row

SEPARATOR_BY_SUFFIX = {".csv": ",", ".tsv": "\t"}


def write_user_table(path: Path, rows: Sequence[Row]) -> None:
    """Write `rows` as a table that can be trained on. Images in a zip are extracted beside it."""
    directory = path.parent.resolve()
    records = []
    for row in rows:
        image, file = row.image, row.image.path
        if isinstance(file, ZipMember):
            file = directory / f"{path.stem}-images" / f"{image.id}{Path(file.name).suffix}"
            with write_atomically(file) as temporary_path:
                temporary_path.write_bytes(image.read_bytes())
        file = Path(os.path.abspath(file))  # noqa: PTH100 - resolving a link would change the image's id.
        record = {
            "image": (file.relative_to(directory) if file.is_relative_to(directory) else file).as_posix(),
            "question": row.question,
            "answer": row.answers[0],
            "topic": row.task or "",
            "case": image.case or "",
            "view": image.view or "",
            "blend_answer": image.blend.diagnosis if image.blend else "",
            "blend_share": f"{image.blend.fraction:.6f}" if image.blend else "",
        }
        records.append(record)
    used_columns = [column for column in OPTIONAL_COLUMNS if any(record.get(column) for record in records)]
    write_table(path, ["image", *QUESTION_COLUMNS, *used_columns], records)


def validate_table_suffix(path: Path) -> None:
    if path.suffix.lower() not in (*SEPARATOR_BY_SUFFIX, ".jsonl"):
        raise InvalidInputError("bad_output", f"The name {path.name} must end in .csv, .tsv or .jsonl.")


def write_table(path: Path, columns: Sequence[str], records: Sequence[Mapping[str, str]]) -> None:
    """Write `records` in the format that the suffix of `path` names. An absent cell is empty."""
    validate_table_suffix(path)
    rows = [{column: record.get(column, "") for column in columns} for record in records]
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        if separator := SEPARATOR_BY_SUFFIX.get(path.suffix.lower()):
            cells = [map(escape_spreadsheet_formula, row.values()) for row in rows]
            csv.writer(file, delimiter=separator).writerows([columns, *cells])
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
