"""A user's table: `image`, `question` and `answer`, or `image` and one column for each finding."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from radvqa.errors import InvalidInputError
from radvqa.questions import is_yes_or_no_question
from radvqa.utils.row_errors import RowErrorCollector
from radvqa.utils.tables import TableRow, list_unused_columns, read_table, resolve_cell_path
from radvqa.utils.text import escape_control_characters, escape_spreadsheet_formula
from radvqa_training.data.readers.cells import (
    STATE_BY_CELL,
    normalize_state,
    parse_number,
    parse_states,
    select_split,
)
from radvqa_training.data.records import Annotation, Blend, ImageFile, Record, Row, Split

logger = logging.getLogger(__name__)

QUESTION_COLUMNS = ("question", "answer")
OPTIONAL_COLUMNS = ("topic", "case", "split", "view", "blend_answer", "blend_share")
MAX_BLEND_FRACTION = 0.5


class UserTable:
    """A parsed table, from which each split can be read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        known_columns = ("image", *QUESTION_COLUMNS, *OPTIONAL_COLUMNS)
        self._rows = [_unescape_formulas(row) for row in read_table(path, ["image"], known_columns[1:])]
        self._has_questions = any(row.cells[column] for row in self._rows for column in QUESTION_COLUMNS)
        self._state_questions = _find_state_questions(self._rows)
        other_columns = list_unused_columns(self._rows, known_columns)
        self._finding_columns = [] if self._has_questions else _find_state_columns(self._rows, other_columns)
        if self._rows and not self._has_questions and not self._finding_columns:
            raise InvalidInputError(
                "invalid_table",
                f"{path} has no labels. Add the columns question and answer, "
                "or one column for each finding that holds 1, 0, yes or no.",
            )
        if ignored_columns := [column for column in other_columns if column not in self._finding_columns]:
            logger.warning(
                escape_control_characters(f"{path}: ignored columns: {', '.join(ignored_columns)}.")
            )

    def read_split(self, split: Split, default_split: Split, errors: RowErrorCollector) -> list[Record]:
        images = self._build_images()
        records: list[Record] = []
        for row in select_split(self._rows, split, default_split, errors):
            if messages := self._validate_row(row):
                for message in messages:
                    errors.add_error(row.location, message)
                continue
            image = images[resolve_cell_path(self._path, row.cells["image"])]
            if self._has_questions:
                question, answer = (" ".join(row.cells[column].split()) for column in QUESTION_COLUMNS)
                task = row.cells["topic"].lower() or None
                if question in self._state_questions:
                    answer = {True: "yes", False: "no", None: answer}[STATE_BY_CELL[normalize_state(answer)]]
                records.append(Row(image, question, (answer,), row.location, task, task))
            else:
                states = parse_states(row, self._finding_columns, errors)
                records.append(Annotation(image, row.location, columns=states))
        return records

    def _build_images(self) -> dict[Path, ImageFile]:
        """Return each file's image. Any one of its rows may give its case, view or blend."""
        images: dict[Path, ImageFile] = {}
        for row in self._rows:
            cells = row.cells
            path = resolve_cell_path(self._path, cells["image"])
            image = images.get(path) or ImageFile(path.stem, path)
            blend = Blend(cells["blend_answer"], parse_number(cells["blend_share"]))
            images[path] = replace(
                image,
                case=cells["case"] or image.case,
                view=cells["view"].upper() or image.view,
                blend=blend if blend.diagnosis else image.blend,
            )
        return images

    def _validate_row(self, row: TableRow) -> list[str]:
        cells = row.cells
        required_columns = ("image", *QUESTION_COLUMNS) if self._has_questions else ("image",)
        messages = [f"`{column}` is empty" for column in required_columns if not cells[column]]
        is_valid_blend = (
            cells["blend_answer"] and 0 <= parse_number(cells["blend_share"]) <= MAX_BLEND_FRACTION
        )
        if (cells["blend_answer"] or cells["blend_share"]) and not is_valid_blend:
            messages.append(
                f"a blend needs a `blend_answer`, and a `blend_share` from 0 to {MAX_BLEND_FRACTION}"
            )
        return messages


def _find_state_questions(rows: Sequence[TableRow]) -> set[str]:
    """Return the yes/no questions whose answers are all states, such as 1 and 0, or true and false."""
    answers: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        answers[" ".join(row.cells["question"].split())].add(normalize_state(row.cells["answer"]))
    return {
        question
        for question, keys in answers.items()
        if keys <= STATE_BY_CELL.keys() and is_yes_or_no_question(question)
    }


def _find_state_columns(rows: Sequence[TableRow], columns: Sequence[str]) -> list[str]:
    """Return the columns that mostly hold states. One with another number is a count or an id."""
    state_columns = []
    for column in columns:
        cells = [cell for row in rows if (cell := normalize_state(row.cells.get(column, "")))]
        other_cells = [cell for cell in cells if cell not in STATE_BY_CELL]
        if 2 * len(other_cells) < len(cells) and all(math.isnan(parse_number(cell)) for cell in other_cells):
            state_columns.append(column)
    return state_columns


def _unescape_formulas(row: TableRow) -> TableRow:
    """Remove the quote that keeps a spreadsheet from running a cell as a formula."""
    cells = {
        column: text[1:] if text.startswith("'") and escape_spreadsheet_formula(text[1:]) == text else text
        for column, text in row.cells.items()
    }
    return TableRow(row.location, cells)
