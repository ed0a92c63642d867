"""The cell values that several layouts share: splits, states, numbers and boxes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from radvqa.utils.row_errors import RowErrorCollector, RowLocation
from radvqa.utils.tables import TableRow, read_table
from radvqa_training.data.files import DataFile
from radvqa_training.data.records import SPLITS, Box, Split

SPLIT_BY_NAME: dict[str, Split] = {
    **{split: split for split in SPLITS},
    "": "train",
    "training": "train",
    "validation": "val",
    "validate": "val",
    "valid": "val",
    "testing": "test",
}
# -1 is CheXpert's "uncertain".
STATE_BY_CELL: dict[str, bool | None] = {
    **dict.fromkeys(("1", "yes", "y", "true", "positive", "present"), True),
    **dict.fromkeys(("0", "no", "n", "false", "negative", "absent"), False),
    **dict.fromkeys(("", "-1", "?", "na", "n/a", "nan", "unknown", "uncertain"), None),
}


def select_split(
    table: Sequence[TableRow], split: Split, default_split: Split, errors: RowErrorCollector
) -> list[TableRow]:
    """Return the rows of `split`. If the `split` column is empty throughout, all are of `default_split`."""
    if not any(row.cells["split"] for row in table):
        return list(table) if split == default_split else []
    for row in table:
        if row.cells["split"].lower() not in SPLIT_BY_NAME:
            errors.add_error(
                row.location, f"the split '{row.cells['split']}' is not one of {', '.join(SPLITS)}"
            )
    return [row for row in table if SPLIT_BY_NAME.get(row.cells["split"].lower()) == split]


def parse_states(row: TableRow, columns: Iterable[str], errors: RowErrorCollector) -> dict[str, bool]:
    """Return the state in each of `columns`, except where it is unknown."""
    states = {}
    for column in columns:
        cell = row.cells.get(column, "")
        if (key := normalize_state(cell)) not in STATE_BY_CELL:
            errors.add_error(row.location, f"`{column}` is '{cell}' but must be 1, 0, yes, no or empty")
        elif (state := STATE_BY_CELL[key]) is not None:
            states[column] = state
    return states


def normalize_state(cell: str) -> str:
    """Return the key of `cell` in `STATE_BY_CELL`, if it has one: "1.00" and "1e+00" give "1"."""
    number = parse_number(cell)
    return str(int(number)) if number.is_integer() else cell.lower()


def parse_number(text: str) -> float:
    """Parse a number with a decimal point or comma. Other text gives NaN, which fails every range check."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


def parse_box(values: Iterable[float], location: RowLocation, errors: RowErrorCollector) -> Box:
    """Return the box with the given x, y, width and height, clipped to the image."""
    x, y, width, height = values
    if not (-width < x < 1 and -height < y < 1 and 0 < width <= 1 and 0 < height <= 1):
        errors.add_error(location, "the box's x, y, width and height must be numbers that lie in the image")
    left, top = max(x, 0.0), max(y, 0.0)
    return Box(left, top, min(width + x - left, 1 - left), min(height + y - top, 1 - top))


def read_box_table(
    file: DataFile | None, findings: Sequence[str], errors: RowErrorCollector
) -> dict[str, dict[str, tuple[Box, ...]]]:
    """Read a `boxes.csv` into boxes by image cell, then by finding."""
    boxes: dict[str, dict[str, tuple[Box, ...]]] = defaultdict(dict)
    for row in read_table(file, ("image", "finding", *Box._fields)) if file else ():
        box = parse_box((parse_number(row.cells[name]) for name in Box._fields), row.location, errors)
        finding = row.cells["finding"].lower().replace("_", " ")
        if finding not in findings:
            errors.add_error(row.location, f"the finding '{finding}' is not one of {', '.join(findings)}")
        add_box(boxes[row.cells["image"]], finding, box)
    return boxes


def add_box(boxes: dict[str, tuple[Box, ...]], label: str, box: Box) -> None:
    boxes[label] = (*boxes.get(label, ()), box)


def get_required_fields(
    entry: Mapping[str, object], names: Sequence[str], location: RowLocation, errors: RowErrorCollector
) -> list[str] | None:
    """Return the fields `names` of a JSON object as text, or record an error if one is empty."""
    values = ["" if entry.get(name) is None else " ".join(str(entry[name]).split()) for name in names]
    if all(values):
        return values
    errors.add_error(location, f"this record needs each of {', '.join(names)}")
    return None
