"""HCP-MIC 4.4: expanding the training set by Kullback-Leibler divergence.

The authors' release keeps counting the rows that it rejects. Here a rejected row has no effect.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from radvqa.errors import InvalidInputError
from radvqa_training.data.cases import assign_folds
from radvqa_training.data.labeling import label_records
from radvqa_training.data.records import DIAGNOSIS_TASK, Record, Row, Sample, select_rows

TARGET_FOLD_COUNT = 5


@dataclass(frozen=True)
class Expansion:
    kept_indices: list[int]  # Into the pool.
    kl_before: float
    kl_after: float

    def __str__(self) -> str:
        change = f"from {self.kl_before:.4f} to {self.kl_after:.4f}"
        return f"KL expansion adds {len(self.kept_indices)} rows; KL goes {change}"


def compute_kl_divergence(target: Counter[str], training: Counter[str]) -> float:
    """Return KL(target || training) in nats. Classes that `training` lacks are left out."""
    shared = {label: count for label, count in target.items() if count and training[label]}
    target_total, training_total = sum(shared.values()), training.total()
    return math.fsum(
        count / target_total * math.log(count * training_total / (target_total * training[label]))
        for label, count in shared.items()
    )


def expand_counts(training: Counter[str], target: Counter[str], pool: Iterable[str]) -> Expansion:
    """Pass once over `pool`, and keep each entry of a known class that lowers the current divergence."""
    if not training & target:
        raise InvalidInputError(
            "no_common_findings", "The training set and the target of the KL expansion share no finding."
        )
    counts, kept_indices = training.copy(), []
    kl_before = current_kl = compute_kl_divergence(target, counts)
    for index, label in enumerate(pool):
        if counts[label]:
            counts[label] += 1
            if (kl := compute_kl_divergence(target, counts)) < current_kl:
                current_kl = kl
                kept_indices.append(index)
            else:
                counts[label] -= 1
    return Expansion(kept_indices, kl_before, current_kl)


def select_pool_rows(
    training: Counter[str], target: Counter[str], pool: Sequence[Record]
) -> tuple[list[Row], Expansion]:
    """Return the rows of `pool` that the expansion keeps, and its result."""
    named_rows = {id(row) for sample in _label_diagnoses(pool) for row in sample.rows}
    candidates = [row for row in select_rows(pool) if id(row) in named_rows]
    expansion = expand_counts(training, target, [normalize_class(row.answers[0]) for row in candidates])
    return [candidates[index] for index in expansion.kept_indices], expansion


def count_classes(records: Sequence[Record]) -> Counter[str]:
    """Count the answers of the rows that name a diagnosis."""
    return _count_answers(_label_diagnoses(records))


def count_classes_by_fold(records: Sequence[Record], seed: int) -> tuple[Counter[str], Counter[str]]:
    """Return the counts of all folds but one, and of that one: a target that no reported split affects."""
    samples = _label_diagnoses(records)
    folds = list(zip(samples, assign_folds(samples, TARGET_FOLD_COUNT, seed), strict=True))
    training = _count_answers(sample for sample, fold in folds if fold != 0)
    return training, _count_answers(sample for sample, fold in folds if fold == 0)


def normalize_class(answer: str) -> str:
    """Return the class of `answer`. As in the paper, two spellings stay two classes."""
    return " ".join(answer.lower().split())


def _label_diagnoses(records: Sequence[Record]) -> list[Sample]:
    return [
        sample
        for sample in label_records(records, [DIAGNOSIS_TASK]).samples
        if DIAGNOSIS_TASK in sample.labels
    ]


def _count_answers(samples: Iterable[Sample]) -> Counter[str]:
    return Counter(normalize_class(row.answers[0]) for sample in samples for row in sample.rows)
