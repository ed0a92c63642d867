"""The official layout of SLAKE: a JSON array of questions for each split, and a directory for each image."""

import tomllib
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from importlib import resources
from io import BytesIO
from pathlib import PurePosixPath
from typing import Any

from PIL import Image

from radvqa.errors import NotFoundError
from radvqa.utils.row_errors import RowErrorCollector, RowLocation
from radvqa_training.data.files import DataFile, FileIndex, get_sibling, read_json_objects
from radvqa_training.data.readers.cells import add_box, get_required_fields, parse_box
from radvqa_training.data.records import Annotation, Box, ImageFile, Record, Row, Split

SOURCE = "slake"
QUESTION_FILES: dict[Split, str] = {"train": "train.json", "val": "validate.json", "test": "test.json"}
REQUIRED_FIELDS = ("img_name", "question", "modality", "location")
BOX_FILE = "detection.json"


def read_slake(files: FileIndex, split: Split, errors: RowErrorCollector) -> list[Record]:
    """Read the English questions. A location counts the array's objects, not lines."""
    if not (file := files.find_label_file(QUESTION_FILES[split])) or b'"img_name"' not in file.read_bytes():
        return []
    images: dict[str, ImageFile] = {}
    records: list[Record] = []
    for number, entry in enumerate(read_json_objects(file), 1):
        location = RowLocation(file.name, number)
        if entry.get("q_lang", "en") != "en":
            continue
        if not (fields := get_required_fields(entry, REQUIRED_FIELDS, location, errors)):
            continue
        name, question, modality, region = fields
        if name not in images:
            path = get_sibling(file, f"imgs/{name}")
            images[name] = _build_image(
                PurePosixPath(name).parent.name, path, modality.lower(), region.lower()
            )
            tags = {f"slake:{modality.lower()}", f"region:{region.lower()}"}
            records.append(_build_annotation(images[name], location, tags, errors))
        # The official files have a few empty answers.
        if answer := " ".join(str(entry.get("answer") or "").split()):
            category = str(entry.get("content_type") or "other").lower()
            records.append(Row(images[name], question, (answer,), location, category, source=SOURCE))
    return records


@cache
def _load_metadata() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("slake.toml").read_text(encoding="utf-8"))


def _build_image(image_id: str, path: DataFile, modality: str, region: str) -> ImageFile:
    digits = image_id.removeprefix("xmlab")
    case = None
    if modality != "x-ray" and digits.isdecimal():
        starts = [start for start in _load_metadata()["volume_starts"] if start <= int(digits)]
        case = f"{SOURCE}/{max(starts)}"
    # Its MR images of the trunk are probably from a set that is licensed for non-commercial use only.
    is_redistributable = modality != "mri" or region.startswith("brain")
    return ImageFile(image_id, path, case, source=SOURCE, is_redistributable=is_redistributable)


def _build_annotation(
    image: ImageFile, location: RowLocation, tags: set[str], errors: RowErrorCollector
) -> Annotation:
    """Return the image's annotation. Boxes are not exhaustive, so they give only positive states."""
    boxes: dict[str, dict[str, tuple[Box, ...]]] = defaultdict(dict)
    for name, box in _read_boxes(image, location, errors):
        tags.add(f"box:{name}")
        box_labels: Mapping[str, Mapping[str, str]] = _load_metadata()["box_labels"]
        for task, labels in box_labels.items():
            if label := labels.get(name.removeprefix("left ").removeprefix("right ")):
                add_box(boxes[task], label, box)
    states = {task: dict.fromkeys(labels, True) for task, labels in boxes.items()}
    return Annotation(image, location, frozenset(tags), states, dict(boxes))


def _read_boxes(image: ImageFile, location: RowLocation, errors: RowErrorCollector) -> list[tuple[str, Box]]:
    try:
        entries = read_json_objects(get_sibling(image.path, BOX_FILE))
        image_width, image_height = Image.open(BytesIO(image.read_bytes())).size
    except NotFoundError, OSError:
        return []  # Boxes are optional, and loading reports an unreadable image.
    boxes = []
    for name, values in (item for entry in entries for item in entry.items()):
        match values:
            case [int() | float() as x, int() | float() as y, int() | float() as w, int() | float() as h]:
                if w > 0 and h > 0:
                    fractions = (x / image_width, y / image_height, w / image_width, h / image_height)
                    boxes.append((name.lower(), parse_box(fractions, location, errors)))
            case _:
                errors.add_error(location, f"'{name}' in its {BOX_FILE} is not [x, y, width, height]")
    return boxes
