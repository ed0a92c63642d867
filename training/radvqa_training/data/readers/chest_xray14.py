"""NIH ChestX-ray14, in its official layout or as `labels.csv` and `boxes.csv`."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath

from radvqa.utils.row_errors import RowErrorCollector, RowLocation
from radvqa.utils.tables import read_table, read_text
from radvqa_training.data.files import DataFile, FileIndex, get_sibling
from radvqa_training.data.readers.cells import (
    add_box,
    parse_box,
    parse_number,
    parse_states,
    read_box_table,
    select_split,
)
from radvqa_training.data.records import Annotation, Box, ImageFile, Split

SOURCE = "chest-xray14"
FINDINGS = (
    *("atelectasis", "cardiomegaly", "consolidation", "edema", "effusion", "emphysema", "fibrosis"),
    *("hernia", "infiltration", "mass", "nodule", "pleural thickening", "pneumonia", "pneumothorax"),
)
TABLE_COLUMNS = ("image", "patient", "view", *FINDINGS)
OFFICIAL_COLUMNS = ("image_index", "finding_labels", "patient_id", "view_position")
# The official header is `Image Index,Finding Label,Bbox [x,y,w,h],,,`.
OFFICIAL_BOX_COLUMNS = ("bbox [x", "y", "w", "h]")
OFFICIAL_IMAGE_SIDE = 1024
SPLIT_LISTS: dict[Split, str] = {"train": "train_val_list.txt", "test": "test_list.txt"}


def read_chest_table(
    table_file: DataFile,
    box_file: DataFile | None,
    split: Split,
    default_split: Split,
    errors: RowErrorCollector,
) -> list[Annotation]:
    """Read a table that has `TABLE_COLUMNS`."""
    boxes = read_box_table(box_file, FINDINGS, errors)
    return [
        _build_annotation(
            get_sibling(table_file, row.cells["image"].replace("\\", "/")),
            row.location,
            row.cells["patient"],
            row.cells["view"],
            parse_states(row, FINDINGS, errors),
            boxes[row.cells["image"]],
        )
        for row in select_split(
            read_table(table_file, TABLE_COLUMNS, ["split"]), split, default_split, errors
        )
    ]


def read_chest_xray14(
    files: FileIndex, split: Split, default_split: Split, errors: RowErrorCollector
) -> list[Annotation]:
    """Read the official layout. It has no `val` split, and without its split lists it has none at all."""
    if not (entry_file := files.find_label_file("data_entry_2017*.csv")):
        return []
    lists = {name: file for name, pattern in SPLIT_LISTS.items() if (file := files.find_label_file(pattern))}
    if split not in (lists or [default_split]):
        return []
    image_names = set(read_text(lists[split]).split()) if lists else None
    boxes = _read_official_boxes(files, errors)
    annotations = []
    for row in read_table(entry_file, OFFICIAL_COLUMNS):
        name, findings, patient, view = (row.cells[column] for column in OFFICIAL_COLUMNS)
        if image_names is not None and name not in image_names:
            continue
        positives = set(map(_normalize_finding, findings.split("|"))) - {"no finding"}
        if unknown := positives.difference(FINDINGS):
            errors.add_error(row.location, f"'{min(unknown)}' is not one of the 14 findings or No Finding")
        states = {finding: finding in positives for finding in FINDINGS}
        path = files.get_image_path(name)
        annotations.append(_build_annotation(path, row.location, patient, view, states, boxes.get(name, {})))
    return annotations


def _read_official_boxes(
    files: FileIndex, errors: RowErrorCollector
) -> dict[str, dict[str, tuple[Box, ...]]]:
    boxes: dict[str, dict[str, tuple[Box, ...]]] = defaultdict(dict)
    if file := files.find_label_file("bbox_list_2017.csv"):
        for row in read_table(file, ("image_index", "finding_label", *OFFICIAL_BOX_COLUMNS)):
            values = (
                parse_number(row.cells[column]) / OFFICIAL_IMAGE_SIDE for column in OFFICIAL_BOX_COLUMNS
            )
            finding = _normalize_finding(row.cells["finding_label"])
            add_box(boxes[row.cells["image_index"]], finding, parse_box(values, row.location, errors))
    return boxes


def _normalize_finding(name: str) -> str:
    finding = name.strip().lower().replace("_", " ")
    return "infiltration" if finding == "infiltrate" else finding


def _build_annotation(
    path: DataFile,
    location: RowLocation,
    patient: str,
    view: str,
    states: Mapping[str, bool],
    boxes: Mapping[str, tuple[Box, ...]],
) -> Annotation:
    case = f"{SOURCE}/{patient}" if patient else None
    image = ImageFile(PurePosixPath(path.name).stem, path, case, source=SOURCE, view=view.upper() or None)
    # A radiologist drew each box, whereas the states were mined from reports.
    states = {**states, **dict.fromkeys(boxes, True)}
    tags = {"image:frontal chest radiograph", f"view:{view.lower()}"}
    if len(states) == len(FINDINGS) and not any(states.values()):
        tags.add("report:no finding")
    return Annotation(image, location, frozenset(tags), {"finding": states}, {"finding": boxes})
