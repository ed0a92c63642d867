"""ImageCLEF's text format: no header, one record a line, fields separated by `|`, the image id first."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from radvqa.utils.row_errors import RowErrorCollector, RowLocation
from radvqa.utils.tables import read_text
from radvqa_training.data.files import DataFile

CATEGORIES = ("modality", "plane", "organ", "abnormality")
# Words that questions have, with or without a question mark, and answers do not.
QUESTION_PATTERN = re.compile(
    r"\?$|^(is|are|was|were|do|does|did|can|has|any|describe|name|identify|state|list|give|tell)\b"
    r"|\b(what|which|where|how|this|shown|seen|image|diagnosis|abnormality|modality|plane)\b",
    re.IGNORECASE,
)
OPTIONAL_PART_PATTERN = re.compile(r"(\([^()]*\))")
MAX_OPTIONAL_PARTS = 6


@dataclass(frozen=True)
class Line:
    location: RowLocation
    image_id: str
    fields: tuple[str, ...]


@dataclass(frozen=True)
class Pair:
    """A question and its accepted answers. Either is empty if the file lacks it."""

    location: RowLocation
    image_id: str
    question: str
    answers: tuple[str, ...]
    category: str | None = None


def read_lines(file: DataFile) -> list[Line]:
    lines = []
    for line_number, text in enumerate(read_text(file).split("\n"), 1):
        image_id, *fields = (field.strip() for field in text.split("|"))
        if image_id or any(fields):
            lines.append(Line(RowLocation(file.name, line_number), image_id, tuple(fields)))
    return lines


def read_pairs(file: DataFile, errors: RowErrorCollector) -> list[Pair]:
    """Read `id|question|answer`, `id|answer`, or the 2019 test set's `id|category|question|answer`.

    Further fields are further accepted answers. Only in the 2019 test set's layout does `#` separate
    accepted answers, and is a part in parentheses optional.
    """
    lines = read_lines(file)
    leading_columns = _detect_leading_columns(lines)
    pairs = []
    for line in lines:
        cells = dict(zip(leading_columns, line.fields, strict=False))
        answers = [field for field in line.fields[len(cells) :] if field]
        if "category" in cells:
            answers = [variant for answer in answers for variant in _expand_2019_answer(answer)]
        if line.image_id and answers and all(cells.values()):
            category = cells.get("category", "").lower() or None
            pairs.append(
                Pair(line.location, line.image_id, cells.get("question", ""), tuple(answers), category)
            )
        else:
            layout = "|".join(["id", *leading_columns, "answer"])
            errors.add_error(line.location, f"expected `{layout}`, with no field empty")
    return pairs


def _detect_leading_columns(lines: Sequence[Line]) -> tuple[str, ...]:
    """Return the columns between the id and the answers."""
    if _is_majority(len(line.fields) > 2 and line.fields[0].lower() in CATEGORIES for line in lines):
        return "category", "question"
    if _is_majority(bool(QUESTION_PATTERN.search("".join(line.fields[:1]))) for line in lines):
        return ("question",)
    # Questions in other words still repeat from image to image, and always have one answer beside them.
    has_two_fields = all(len(line.fields) == 2 and all(line.fields) for line in lines)
    is_repetitive = 2 * len({line.fields[:1] for line in lines}) <= len(lines)
    return ("question",) if has_two_fields and is_repetitive else ()


def _is_majority(votes: Iterable[bool]) -> bool:
    return sum(1 if vote else -1 for vote in votes) > 0


def _expand_2019_answer(answer: str) -> list[str]:
    """Return each alternative of `answer`, with and without each of its optional parts."""
    variants = []
    for alternative in answer.split("#"):
        parts = OPTIONAL_PART_PATTERN.split(alternative, MAX_OPTIONAL_PARTS)
        options = [(part, "") if index % 2 else (part,) for index, part in enumerate(parts)]
        variants += [" ".join("".join(selection).split()) for selection in product(*options)]
    return [variant for variant in variants if variant]
