"""From the data's paths to the samples that a recipe trains on."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from radvqa_training.config.curation import CurationSettings, Order
from radvqa_training.curation.improvement import CHANGES_FILE, improve_samples
from radvqa_training.curation.kl_expansion import count_classes, count_classes_by_fold, select_pool_rows
from radvqa_training.data.labeling import LabeledSet, label_records
from radvqa_training.data.loading import log_excluded_rows, read_records
from radvqa_training.data.pooling import load_training_records
from radvqa_training.data.readers.dataset import Dataset, open_datasets
from radvqa_training.data.records import DIAGNOSIS_TASK, Record, Row
from radvqa_training.data.table_writer import write_table

logger = logging.getLogger(__name__)

UNFIT_FILE = "unfit.csv"
THUMBNAIL_CACHE_FILE = "thumbnails.npz"


def prepare_data(
    settings: CurationSettings,
    paths: Sequence[Path],
    task_names: Collection[str],
    directory: Path,
    seed: int,
    redistributable_only: bool = False,
    is_extension: bool = False,
) -> LabeledSet:
    """Read, pool, curate and label the training split of `paths`. The same inputs give the same result.

    Args:
        task_names: The built-in tasks to label. A user's own tasks are always labeled.
        directory: Receives the blends and the lists of changes, and caches what is slow to compute.
        redistributable_only: Leave out the images whose license does not allow shipping the weights.
        is_extension: The tasks are added to a trained model.
    """
    directory.mkdir(parents=True, exist_ok=True)
    datasets = open_datasets(paths)
    record_filter = partial(select_records, settings, datasets[0], seed)
    records = load_training_records(datasets, directory / THUMBNAIL_CACHE_FILE, record_filter)
    if redistributable_only:
        records = [record for record in records if record.image.is_redistributable]
    labeled = label_records(records, task_names, is_extension)
    if settings.order:
        improved_records = _improve_records(settings, settings.order, records, labeled, directory, seed)
        # A diagnosis that has lost all its images is no longer a label.
        labeled = label_records(improved_records, task_names, is_extension)
    labeled = _resolve_blend_labels(labeled)
    _report_unfit_rows(labeled.unfit_rows, directory / UNFIT_FILE)
    return labeled


def select_records(
    settings: CurationSettings, first_dataset: Dataset, seed: int, splits: Sequence[Sequence[Record]]
) -> list[Record]:
    """Return the records to train on among the data sets' training `splits`."""
    splits = [split for split in splits if split]
    if settings.known_diagnoses_only and len(splits) > 1:
        splits[-1] = _drop_unknown_diagnoses(splits[-1], list(chain.from_iterable(splits[:-1])))
    if settings.kl_expansion and splits:
        return _expand_first_split(settings, first_dataset, seed, splits)
    return list(chain.from_iterable(splits))


def _drop_unknown_diagnoses(records: Sequence[Record], known_records: Sequence[Record]) -> list[Record]:
    """Drop the records of each image that has a diagnosis which `known_records` lack."""
    vocabulary = label_records(known_records, [DIAGNOSIS_TASK]).vocabulary
    dropped_images = {
        sample.image
        for sample in label_records(records, [DIAGNOSIS_TASK]).samples
        for diagnosis in sample.labels.get(DIAGNOSIS_TASK, ())
        if vocabulary.find_label(DIAGNOSIS_TASK, diagnosis) is None
    }
    return [record for record in records if record.image not in dropped_images]


def _expand_first_split(
    settings: CurationSettings, first_dataset: Dataset, seed: int, splits: Sequence[Sequence[Record]]
) -> list[Record]:
    """Return the first of the training `splits`, and the rows of the others that the KL expansion keeps."""
    training, pool = list(splits[0]), list(chain.from_iterable(splits[1:]))
    if not pool:
        logger.warning("KL expansion is skipped: it has no pool. A second --data would be one.")
        return training
    if settings.kl_target == "fold":
        counts, target = count_classes_by_fold(training, seed)
    elif validation := read_records([first_dataset], "val", "train"):
        counts, target = count_classes(training), count_classes(validation)
    else:
        raise first_dataset.build_missing_split_error("val")
    added_rows, expansion = select_pool_rows(counts, target, pool)
    logger.warning("%s", expansion)
    return [*training, *added_rows]


def _improve_records(
    settings: CurationSettings,
    order: Order,
    records: Sequence[Record],
    labeled: LabeledSet,
    directory: Path,
    seed: int,
) -> list[Record]:
    from radvqa_training.curation.scorer import score_samples  # Only this step needs torch.

    scorer = partial(score_samples, settings.scorer, directory, seed)
    improvement = improve_samples(settings, order, labeled.samples, scorer, directory, seed)
    logger.warning("%s. See %s", improvement, directory / CHANGES_FILE)
    images = {sample.image.path: sample.image for sample in improvement.samples}
    kept_records = [
        replace(record, image=images[record.image.path]) for record in records if record.image.path in images
    ]
    return kept_records + [row for sample in improvement.samples if sample.image.blend for row in sample.rows]


def _resolve_blend_labels(labeled: LabeledSet) -> LabeledSet:
    """Give each blend's minor diagnosis its label's spelling. A blend without both labels is left out."""
    samples, unfit_rows = [], list(labeled.unfit_rows)
    for sample in labeled.samples:
        if not (blend := sample.image.blend):
            samples.append(sample)
        elif sample.diagnosis and (label := labeled.vocabulary.find_label(DIAGNOSIS_TASK, blend.diagnosis)):
            samples.append(
                replace(sample, image=replace(sample.image, blend=replace(blend, diagnosis=label)))
            )
        else:
            unfit_rows += sample.rows
    return replace(labeled, samples=samples, unfit_rows=unfit_rows)


def _report_unfit_rows(rows: Sequence[Row], path: Path) -> None:
    cells = [{"line": str(row.location), "question": row.question, "answer": row.answers[0]} for row in rows]
    write_table(path, ("line", "question", "answer"), cells)
    log_excluded_rows(
        f"Rows left out because they fit none of the recipe's tasks or contradict another; see {path}",
        [f"{row.location}: {row.question} -> {row.answers[0]}" for row in rows],
    )
