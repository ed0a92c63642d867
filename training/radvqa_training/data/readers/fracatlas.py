"""FracAtlas, in its official layout or as `labels.csv` and `boxes.csv`."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from radvqa.utils.row_errors import RowErrorCollector, RowLocation
from radvqa.utils.tables import TableRow, read_table, read_text
from radvqa_training.data.files import DataFile, FileIndex, get_sibling
from radvqa_training.data.readers.cells import (
    parse_box,
    parse_number,
    parse_states,
    read_box_table,
    select_split,
)
from radvqa_training.data.records import Annotation, Box, ImageFile, Split

SOURCE = "fracatlas"
REGIONS = ("hand", "leg", "hip", "shoulder")
VIEWS = ("frontal", "lateral", "oblique")
LABEL_COLUMNS = ("fractured", *REGIONS, *VIEWS)
TABLE_COLUMNS = ("image", "block", *LABEL_COLUMNS)
OFFICIAL_COLUMNS = ("image_id", *LABEL_COLUMNS)
# FracAtlas names no patients, but one patient's images have consecutive numbers.
BLOCK_SIZE = 20


def read_fracture_table(
    table_file: DataFile,
    box_file: DataFile | None,
    split: Split,
    default_split: Split,
    errors: RowErrorCollector,
) -> list[Annotation]:
    """Read a table that has `TABLE_COLUMNS`."""
    boxes = read_box_table(box_file, ["fracture"], errors)
    return [
        _build_annotation(
            get_sibling(table_file, row.cells["image"].replace("\\", "/")),
            row,
            row.cells["block"],
            boxes[row.cells["image"]],
            errors,
        )
        for row in select_split(
            read_table(table_file, TABLE_COLUMNS, ["split"]), split, default_split, errors
        )
    ]


def read_fracatlas(
    files: FileIndex, table_file: DataFile, split: Split, default_split: Split, errors: RowErrorCollector
) -> list[Annotation]:
    """Read the official layout, whose `dataset.csv` is `table_file`. It has no splits."""
    annotations = []
    for row in select_split(
        read_table(table_file, OFFICIAL_COLUMNS, ["split"]), split, default_split, errors
    ):
        name = row.cells["image_id"]
        image_id = PurePosixPath(name).stem
        number = re.search(r"\d{1,9}$", image_id)
        block = str(int(number[0]) // BLOCK_SIZE) if number else ""
        boxes = _read_yolo_boxes(files.find_label_file(f"{image_id.lower()}.txt"), errors)
        path = files.get_image_path(name)
        annotations.append(_build_annotation(path, row, block, {"fracture": boxes} if boxes else {}, errors))
    return annotations


def _read_yolo_boxes(file: DataFile | None, errors: RowErrorCollector) -> tuple[Box, ...]:
    if file is None or not file.read_bytes().strip():
        return ()
    boxes = []
    for line_number, line in enumerate(read_text(file).split("\n"), 1):
        location = RowLocation(file.name, line_number)
        match [parse_number(field) for field in line.split()]:
            case [_, center_x, center_y, width, height]:
                values = (center_x - width / 2, center_y - height / 2, width, height)
                boxes.append(parse_box(values, location, errors))
            case [_, *_]:
                errors.add_error(location, "expected `class x_center y_center width height`")
    return tuple(boxes)


def _build_annotation(
    path: DataFile, row: TableRow, block: str, boxes: Mapping[str, tuple[Box, ...]], errors: RowErrorCollector
) -> Annotation:
    image = ImageFile(
        PurePosixPath(path.name).stem, path, f"{SOURCE}/{block}" if block else None, source=SOURCE
    )
    cells = parse_states(row, LABEL_COLUMNS, errors)
    states = {
        "finding": {"fracture": cells["fractured"]} if "fractured" in cells else {},
        "anatomy": {region: cells[region] for region in REGIONS if region in cells},
    }
    # One file may hold several views side by side.
    tags = {"image:limb radiograph", "view:" + "+".join(view for view in VIEWS if cells.get(view))}
    return Annotation(image, row.location, frozenset(tags), states, {"finding": boxes})
