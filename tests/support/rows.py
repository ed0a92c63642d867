"""Rows without image files."""

from pathlib import Path

from radvqa.utils.row_errors import RowLocation
from radvqa_training.data.loading import read_records
from radvqa_training.data.readers.dataset import open_datasets
from radvqa_training.data.records import ImageFile, Row


def build_row(image_id, question, answer, task=None):
    image = ImageFile(image_id, Path(f"{image_id}.png"))
    return Row(image, question, (answer,), RowLocation("table.csv", 2), task=task)


def build_rows(question, answers, task=None):
    """Return a row for each answer, each about its own image."""
    return [build_row(f"{question} {index}", question, answer, task) for index, answer in enumerate(answers)]


def read_2019_rows(shared_data):
    return read_records(open_datasets([shared_data / "vqa-med-2019"]), "train")
