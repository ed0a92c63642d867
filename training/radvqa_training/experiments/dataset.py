"""The images that a table trains on and reports on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from radvqa.errors import InvalidInputError
from radvqa_training.curation.kl_expansion import count_classes, count_classes_by_fold, select_pool_rows
from radvqa_training.data.labeling import label_records
from radvqa_training.data.loading import load_records, read_records
from radvqa_training.data.pooling import load_training_records
from radvqa_training.data.readers.dataset import Dataset, open_datasets
from radvqa_training.data.records import DIAGNOSIS_TASK, Record, Row, Sample, select_rows
from radvqa_training.experiments.design import Scale


@dataclass(frozen=True)
class AblationDataset:
    """A benchmark's samples, each with one diagnosis among `labels`.

    Attributes:
        pool: The other data sets' samples, from which the KL expansion draws.
        kl_inputs: The training, validation and pool records as given, which the expansion counts.
    """

    labels: list[str]
    training: list[Sample]
    reported: list[Sample]
    pool: list[Sample]
    kl_inputs: tuple[Sequence[Record], Sequence[Record], Sequence[Record]]

    def expand_training_set(self, target: str, seed: int) -> list[Sample]:
        """Return the training samples, and those of the pool that the KL expansion adds for `target`."""
        training, validation, pool = self.kl_inputs
        counts = (
            count_classes_by_fold(training, seed)
            if target == "fold"
            else (count_classes(training), count_classes(validation))
        )
        added_rows = {_get_row_key(row) for row in select_pool_rows(*counts, pool)[0]}
        return self.training + [
            sample for sample in self.pool if added_rows.intersection(map(_get_row_key, sample.rows))
        ]


def open_benchmark(paths: Sequence[Path], table_name: str) -> tuple[list[Dataset], list[Dataset]]:
    """Return the data sets of a table's benchmark, and those of its pool.

    Table 2 is on the first path, with the others as its pool. Table 8 is on VQA-Med 2021 if a path has it.
    """
    first, *others = open_datasets(paths)
    if table_name == "8":
        return [first, *(dataset for dataset in others if dataset.has_vqa_med_2021)], []
    first, *pool = open_datasets(
        [first.path, *(dataset.path for dataset in others if not dataset.has_vqa_med_2021)]
    )
    return [first], pool


def load_ablation_dataset(
    benchmark: Sequence[Dataset], pool: Sequence[Dataset], scale: Scale, cache_file: Path
) -> AblationDataset:
    """Load the training and validation images of the diagnoses that are frequent enough."""
    pooled_records = load_training_records([*benchmark, *pool], cache_file)
    validation = load_records(benchmark, "val", cache_file)
    training, pool_records = read_records(benchmark, "train"), read_records(pool, "train")
    # Labeled together, so that both splits spell a diagnosis alike.
    samples = label_records([*pooled_records, *validation], [DIAGNOSIS_TASK]).samples
    reported_images = {record.image for record in validation}
    training_rows = set(map(_get_row_key, select_rows(training)))
    parts: dict[str, list[Sample]] = {"reported": [], "training": [], "pool": []}
    for sample in samples:
        if sample.image in reported_images:
            parts["reported"].append(sample)
        elif training_rows.intersection(map(_get_row_key, sample.rows)):
            parts["training"].append(sample)
        else:
            parts["pool"].append(sample)

    counts = Counter(sample.diagnosis for sample in parts["training"] if sample.diagnosis)
    labels = {label for label, count in counts.most_common(scale.max_findings) if count >= scale.min_images}
    parts = {name: [sample for sample in part if sample.diagnosis in labels] for name, part in parts.items()}
    if len(labels) < 2 or not parts["reported"]:
        raise InvalidInputError(
            "too_few_findings",
            f"The ablation needs two findings with {scale.min_images} training images each, and validation "
            "images of them. Lower --min-images, or give more data.",
        )
    return AblationDataset(sorted(labels), kl_inputs=(training, validation, pool_records), **parts)


def _get_row_key(row: Row) -> tuple[object, ...]:
    """Return a key that pooling, which may replace a row's image, does not change."""
    return row.location, row.question, row.answers
