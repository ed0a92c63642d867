"""The inputs of a batch job: the files of a directory, or the rows of a table."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePath

from pydantic import TypeAdapter, ValidationError

from radvqa.batch.zip_images import ZipImageSource, is_zip_file, list_zip_images
from radvqa.engine import validate_questions
from radvqa.errors import InvalidInputError, NotFoundError, RadvqaError
from radvqa.imaging import IMAGE_SUFFIXES, ReadOptions
from radvqa.imaging.files import ImageSource
from radvqa.utils.tables import TableRow, is_text, list_unused_columns, read_table, resolve_cell_path

READ_OPTION_COLUMNS = ("frame", "window_center", "window_width")
TABLE_COLUMNS = ("image", "id", "question", *READ_OPTION_COLUMNS)
TABLE_SUFFIXES = {".csv", ".json", ".jsonl", ".ndjson", ".tsv", ".txt", ".xls", ".xlsx"}
# Any other file is tried as an image, because DICOM files have arbitrary names.
DOCUMENT_SUFFIXES = TABLE_SUFFIXES | {".db", ".htm", ".html", ".ini", ".log", ".md", ".pdf", ".xml"}
SNIFFED_BYTES = 1024


@dataclass(frozen=True, slots=True)
class InputItem:
    """One image and its questions. `source` is an error if the table's row is invalid."""

    name: str
    questions: tuple[str, ...]
    source: ImageSource | ZipImageSource | RadvqaError
    id: str = ""


@dataclass(frozen=True)
class InputListing:
    base_directory: Path  # The items' names are relative to it.
    items: list[InputItem]
    skipped_count: int = 0
    unused_columns: Sequence[str] = ()


def list_inputs(path: Path, questions: Sequence[str], default_questions: Sequence[str]) -> InputListing:
    """List the images of a directory, a ZIP file, a table or a single file.

    Args:
        path: The directory, ZIP file, table or image.
        questions: For every image for which a table has no question. May be empty.
        default_questions: For any input but a table, if `questions` is empty.
    """
    if is_table(path):
        listing = _list_table(path.absolute(), tuple(questions))
    elif is_zip_file(path):
        images = list_zip_images(path.absolute())
        questions = tuple(questions or default_questions)
        items = [InputItem(name, questions, source) for name, source in images if not _is_document(name)]
        listing = InputListing(path.resolve(), items, len(images) - len(items))
    else:
        base_directory, paths, skipped_count = list_image_files(path)
        questions = tuple(questions or default_questions)
        items = [
            InputItem(file.relative_to(base_directory).as_posix(), questions, ImageSource(file))
            for file in paths
        ]
        listing = InputListing(base_directory, items, skipped_count)
    if not listing.items:
        raise InvalidInputError("no_images", f"There are no images in {path}.")
    return listing


def is_table(path: Path) -> bool:
    """Return whether `path` is to be read as a table: by its suffix if that tells, else by its content."""
    suffix = path.suffix.lower()
    if not path.exists() or path.is_dir() or suffix in IMAGE_SUFFIXES:
        return False
    if suffix in TABLE_SUFFIXES or not path.is_file():  # A pipe can be read only once.
        return True
    with path.open("rb") as file:
        return is_text(file.read(SNIFFED_BYTES))


def list_image_files(path: Path) -> tuple[Path, list[Path], int]:
    """Return the base directory, the candidate images at or under `path`, and the skipped entry count."""

    def raise_error(error: OSError) -> None:
        raise error

    if not path.exists():
        raise NotFoundError("file_not_found", f"There is no directory or file {path}.")
    if not path.is_dir():
        base_directory = path.absolute().parent.resolve()
        return base_directory, [base_directory / path.name], 0
    base_directory, paths, skipped_count = path.resolve(), [], 0
    for parent, directory_names, file_names in os.walk(base_directory, onerror=raise_error):
        directory_names[:] = sorted(name for name in directory_names if not name.startswith("."))
        skipped_count += sum(Path(parent, name).is_symlink() for name in directory_names)
        for file in (Path(parent, name) for name in sorted(file_names) if not name.startswith(".")):
            if _is_document(file.name):
                skipped_count += 1
            else:
                paths.append(file)
    return base_directory, paths, skipped_count


def parse_image_source(row: TableRow, table_path: Path) -> ImageSource:
    """Return the row's `image`, a path relative to the table's directory, with its frame and window."""
    if not row.cells["image"]:
        raise InvalidInputError("missing_image", "The image cell is empty.")
    cells = {column: row.cells[column] for column in READ_OPTION_COLUMNS if row.cells[column]}
    try:
        options = _get_read_options_adapter().validate_python(cells)
    except ValidationError as error:
        column = str(error.errors()[0]["loc"][0])
        expected = "a whole number" if column == "frame" else "a number, such as 40.5"
        raise InvalidInputError(
            "invalid_number", f"{column} is '{cells[column]}' but must be {expected}."
        ) from error
    return ImageSource(resolve_cell_path(table_path, row.cells["image"]), options)


def _is_document(file_name: str) -> bool:
    path = PurePath(file_name)
    return path.suffix.lower() in DOCUMENT_SUFFIXES or path.name.upper() == "DICOMDIR"


@cache
def _get_read_options_adapter() -> TypeAdapter[ReadOptions]:
    return TypeAdapter(ReadOptions)


def _list_table(path: Path, questions: tuple[str, ...]) -> InputListing:
    required = ["image"] if questions else ["image", "question"]
    rows = read_table(path, required, [column for column in TABLE_COLUMNS if column not in required])
    items = [_parse_row(row, path, questions) for row in rows]
    return InputListing(path.parent.resolve(), items, unused_columns=list_unused_columns(rows, TABLE_COLUMNS))


def _parse_row(row: TableRow, table_path: Path, questions: tuple[str, ...]) -> InputItem:
    if row.cells["question"] or not questions:
        questions = (row.cells["question"],)
    source: ImageSource | RadvqaError
    try:
        source = parse_image_source(row, table_path)
        validate_questions(questions)
    except RadvqaError as error:
        source = InvalidInputError(error.code, f"Line {row.line}: {error}")
    return InputItem(row.cells["image"], questions, source, row.cells["id"])
