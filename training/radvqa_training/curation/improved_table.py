"""Hard-sample removal and mixup as a command."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from radvqa.errors import InvalidInputError
from radvqa_training.config.curation import CurationSettings, Order
from radvqa_training.curation.improvement import Improvement, improve_samples
from radvqa_training.curation.scorer import score_samples
from radvqa_training.data.labeling import label_records
from radvqa_training.data.pooling import load_training_records
from radvqa_training.data.readers.dataset import open_datasets
from radvqa_training.data.table_writer import write_user_table

TABLE_FILE = "data.csv"


def write_improved_table(
    settings: CurationSettings, order: Order, paths: Sequence[Path], directory: Path, seed: int
) -> tuple[Improvement, Path]:
    """Write the improved set to `directory`. Rows that fit no task stay with their image."""
    table_path = directory / TABLE_FILE
    if table_path.resolve() in {path.resolve() for path in paths}:
        raise InvalidInputError("bad_output", f"{table_path} is one of the inputs. Choose another --output.")
    labeled = label_records(load_training_records(open_datasets(paths)))
    scorer = partial(score_samples, settings.scorer, directory, seed)
    improvement = improve_samples(settings, order, labeled.samples, scorer, directory, seed)
    dropped_ids = {change["image"] for change in improvement.dropped}
    images = {sample.image.id: sample.image for sample in improvement.samples}
    unfit_rows = [
        replace(row, image=images.get(row.image.id, row.image))
        for row in labeled.unfit_rows
        if row.image.id not in dropped_ids
    ]
    write_user_table(table_path, [row for sample in improvement.samples for row in sample.rows] + unfit_rows)
    return improvement, table_path
