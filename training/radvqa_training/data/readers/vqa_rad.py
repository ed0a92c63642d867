"""The official layout of VQA-RAD: one JSON array of questions beside a directory of images."""

from pathlib import PurePosixPath

from radvqa.utils.row_errors import RowErrorCollector, RowLocation
from radvqa_training.data.files import FileIndex, read_json_objects
from radvqa_training.data.readers.cells import get_required_fields
from radvqa_training.data.records import Annotation, ImageFile, Record, Row, Split

SOURCE = "vqa-rad"
QUESTIONS_FILE = "vqa_rad*dataset*public.json"
REQUIRED_FIELDS = ("image_name", "question", "answer")
CATEGORIES = {"MODALITY": "modality", "PLANE": "plane", "ORGAN": "organ", "ABN": "abnormality"}


def read_vqa_rad(files: FileIndex, split: Split, errors: RowErrorCollector) -> list[Record]:
    """Read the `train` or `test` split. A location counts the array's objects, not lines."""
    if not (file := files.find_label_file(QUESTIONS_FILE)):
        return []
    images: dict[str, ImageFile] = {}
    records: list[Record] = []
    for number, entry in enumerate(read_json_objects(file), 1):
        if split != ("test" if str(entry.get("phrase_type")).startswith("test") else "train"):
            continue
        location = RowLocation(file.name, number)
        if not (fields := get_required_fields(entry, REQUIRED_FIELDS, location, errors)):
            continue
        name, question, answer = fields
        if name not in images:
            url = str(entry.get("image_case_url"))
            case = url if "://" in url else None
            images[name] = ImageFile(
                PurePosixPath(name).stem, files.get_image_path(name), case, source=SOURCE
            )
            region = str(entry.get("image_organ")).strip().lower()
            records.append(Annotation(images[name], location, frozenset({f"region:{region}"})))
        category = CATEGORIES.get(str(entry.get("question_type")).upper(), "other")
        records.append(Row(images[name], question, (answer,), location, category, source=SOURCE))
    return records
