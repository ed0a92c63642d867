"""From paths to records whose images are known to be readable."""

import hashlib
import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from radvqa.limits import MAX_QUESTION_CHARACTERS
from radvqa.utils.row_errors import RowErrorCollector, format_list
from radvqa_training.data.identifiers import compute_sha256
from radvqa_training.data.readers.dataset import Dataset, open_datasets
from radvqa_training.data.records import ImageFile, Record, Row, Sample, Split, select_rows
from radvqa_training.data.signatures import Signature, compute_signatures

logger = logging.getLogger(__name__)

MAX_LISTED_WARNINGS = 10


def load_records(datasets: Sequence[Dataset], split: Split, cache_file: Path | None = None) -> list[Record]:
    """Return the records of `split` exactly as given, after checking every row and image."""
    errors = RowErrorCollector("bad_rows")
    records = [record for dataset in datasets for record in dataset.read_split(split, errors)]
    check_records(records, errors, cache_file)
    if not records:
        raise datasets[0].build_missing_split_error(split)
    return records


def load_rows(paths: Sequence[Path], split: Split) -> list[Row]:
    """Return the questions among `load_records`."""
    return select_rows(load_records(open_datasets(paths), split))


def read_records(
    datasets: Sequence[Dataset], split: Split, default_split: Split | None = None
) -> list[Record]:
    """Return the records of `split`, which may be none, for work that needs no images."""
    errors = RowErrorCollector("bad_rows")
    records = [record for dataset in datasets for record in dataset.read_split(split, errors, default_split)]
    errors.raise_if_any()
    return records


def check_records(
    records: Sequence[Record], errors: RowErrorCollector, cache_file: Path | None = None
) -> dict[ImageFile, Signature]:
    """Return each image's signature, or raise the errors of `records` together with those in `errors`."""
    signatures, messages = compute_signatures(list_images(records), cache_file)
    for record in records:
        if record.image in messages:
            errors.add_error(record.location, messages[record.image])
        if isinstance(record, Row) and len(record.question) > MAX_QUESTION_CHARACTERS:
            errors.add_error(record.location, f"the question is over {MAX_QUESTION_CHARACTERS} characters")
    errors.raise_if_any()
    return signatures


def list_images(records: Iterable[Record]) -> list[ImageFile]:
    return list(dict.fromkeys(record.image for record in records))


def compute_fingerprint(samples: Iterable[Sample]) -> str:
    """Return a SHA-256 of the samples' images, cases, labels and rows. File locations do not affect it."""
    digest = hashlib.sha256()
    for sample in samples:
        labels = {task: sorted(labels) for task, labels in sample.labels.items()}
        rows = [(row.question, row.answers) for row in sample.rows]
        content = (compute_sha256(sample.image), sample.image.case, labels, sample.states, sample.boxes, rows)
        digest.update(json.dumps(content, sort_keys=True).encode())
    return digest.hexdigest()


def log_excluded_rows(heading: str, lines: Sequence[str]) -> None:
    """Warn of rows that need no correction, but are not used as they are."""
    if lines:
        logger.warning(format_list(f"{heading} ({len(lines)}):", lines, MAX_LISTED_WARNINGS))
