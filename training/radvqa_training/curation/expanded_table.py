"""KL expansion as a command. It reads labels only, so it works without the images."""

import re
from collections import Counter
from pathlib import Path

from radvqa.errors import InvalidInputError
from radvqa.utils.row_errors import RowErrorCollector
from radvqa.utils.tables import read_table
from radvqa_training.curation.kl_expansion import Expansion, count_classes, normalize_class, select_pool_rows
from radvqa_training.data.loading import read_records
from radvqa_training.data.readers.dataset import open_datasets
from radvqa_training.data.records import Record, Split, select_rows
from radvqa_training.data.table_writer import validate_table_suffix, write_user_table

COUNT_PATTERN = re.compile(r"\d{1,9}(\.0)?")
NON_DIAGNOSES = ("yes", "no", "total")  # A spreadsheet's last row is often its sum.


def write_expanded_table(training: Path, target: Path, pool: Path, output: Path) -> Expansion:
    """Write the training rows, then the added ones. A table of counts has no rows of its own."""
    validate_table_suffix(output)
    if output.resolve() in {path.resolve() for path in (training, target, pool)}:
        raise InvalidInputError("bad_output", f"{output} is one of the inputs. Choose another --output.")
    counts = _read_counts(training)
    training_records = [] if counts else _read_split(training, "train")
    added_rows, expansion = select_pool_rows(
        counts or count_classes(training_records),
        count_classes(_read_split(target, "val")),
        _read_split(pool, "train"),
    )
    write_user_table(output, select_rows(training_records) + added_rows)
    return expansion


def _read_split(path: Path, split: Split) -> list[Record]:
    datasets = open_datasets([path])
    if not (records := read_records(datasets, split)):
        raise datasets[0].build_missing_split_error(split)
    return records


def _read_counts(path: Path) -> Counter[str] | None:
    """Return None unless `path` is a table with the columns `answer` and `count`."""
    if path.suffix.lower() not in (".csv", ".tsv", ".jsonl"):
        return None
    table = read_table(path, ["answer"], ["count", "image"])
    if any(row.cells["image"] for row in table):
        return None
    counts: Counter[str] = Counter()
    errors = RowErrorCollector()
    for row in table:
        if not (row.cells["answer"] and COUNT_PATTERN.fullmatch(row.cells["count"])):
            errors.add_error(row.location, "a row needs an answer, and a count in plain digits")
        elif (label := normalize_class(row.cells["answer"])) not in NON_DIAGNOSES:
            counts[label] += int(float(row.cells["count"]))
    errors.raise_if_any()
    return counts
