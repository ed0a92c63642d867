"""What every part of the benchmark works with: real images, their real questions, and the run's settings."""

import random
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from radvqa.engine import Device
from radvqa.errors import InvalidInputError
from radvqa.registry import Version
from radvqa_training.data.loading import read_records
from radvqa_training.data.readers.dataset import open_datasets
from radvqa_training.data.records import DIAGNOSIS_TASK, ImageFile, Row, select_rows

DEFAULT_DURATION_S = 5.0


@dataclass(frozen=True)
class Request:
    image: bytes
    questions: tuple[str, ...]


@dataclass(frozen=True)
class BenchmarkContext:
    """The settings of one run.

    Attributes:
        requests: Each image once, with its abnormality question.
        duration_s: The duration of one measurement. Counts scale with it.
    """

    requests: list[Request]
    model: Version
    full_size_model: Version | None
    device: Device
    duration_s: float
    temporary_directory: Path

    def scale_count(self, count: int) -> int:
        return max(round(count * self.duration_s / DEFAULT_DURATION_S), 2)


def load_requests(data: Path) -> list[Request]:
    """Return each image of the training and validation splits once, in a fixed shuffled order.

    The paper's pipeline answers only about abnormalities, so that is what every server is asked.
    """
    datasets = open_datasets([data])
    rows_by_image: dict[ImageFile, list[Row]] = defaultdict(list)
    for row in select_rows([*read_records(datasets, "train"), *read_records(datasets, "val")]):
        if row.category == DIAGNOSIS_TASK:
            rows_by_image[row.image].append(row)
    if not rows_by_image:
        raise InvalidInputError(
            "no_images", f"{data} has no abnormality questions. Give the VQA-Med 2019 directory."
        )
    requests = [Request(image.read_bytes(), (rows[0].question,)) for image, rows in rows_by_image.items()]
    random.Random(0).shuffle(requests)
    return requests
