"""Groups the images of one patient, and assigns folds that keep each group whole.

Recognizing another image of a known case is far easier than naming a finding in a new one.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise

from scipy.cluster.hierarchy import DisjointSet

from radvqa_training.data.identifiers import MAX_CASE_ID_DISTANCE, get_medpix_number
from radvqa_training.data.records import DIAGNOSIS_TASK, NORMAL, NORMALITY_TASK, Sample


def group_cases(samples: Sequence[Sample]) -> list[list[int]]:
    """Return the sample indices of each case: a stated one, or close MedPix ids with one diagnosis."""
    groups = DisjointSet(range(len(samples)))
    first_index_by_case: dict[str, int] = {}
    numbers_by_diagnosis: dict[Hashable, list[tuple[int, int]]] = defaultdict(list)
    for index, sample in enumerate(samples):
        if sample.image.case is not None:
            groups.merge(index, first_index_by_case.setdefault(sample.image.case, index))
        if (number := get_medpix_number(sample.image)) is not None and (key := _get_diagnosis_key(sample)):
            numbers_by_diagnosis[key].append((number, index))
    for numbers in numbers_by_diagnosis.values():
        for (previous_number, previous_index), (number, index) in pairwise(sorted(numbers)):
            if number - previous_number <= MAX_CASE_ID_DISTANCE:
                groups.merge(previous_index, index)
    return sorted(map(sorted, groups.subsets()))


def assign_folds(samples: Sequence[Sample], fold_count: int, seed: int) -> list[int]:
    """Return each sample's fold. Cases stay whole, and each diagnosis and rare finding spreads evenly."""
    cases = group_cases(samples)
    random.Random(seed).shuffle(cases)
    cases.sort(key=len, reverse=True)  # Large cases first, so that small ones can balance the folds.
    positive_counts = Counter(label for sample in samples for label in _list_positives(sample))
    folds = [0] * len(samples)
    fold_sizes: Counter[int] = Counter()
    sizes_by_stratum: dict[Hashable, Counter[int]] = defaultdict(Counter)
    for case in cases:
        first_sample = samples[case[0]]
        positives = (label for index in case for label in _list_positives(samples[index]))
        rarest_positive = min(positives, key=lambda label: (positive_counts[label], label), default=None)
        stratum = first_sample.image.source, _get_diagnosis_key(first_sample) or rarest_positive
        stratum_sizes = sizes_by_stratum[stratum]
        fold = min(range(fold_count), key=lambda fold: (stratum_sizes[fold], fold_sizes[fold]))
        stratum_sizes[fold] += len(case)
        fold_sizes[fold] += len(case)
        for index in case:
            folds[index] = fold
    return folds


def _get_diagnosis_key(sample: Sample) -> Hashable:
    """Return a key that is equal for one diagnosis. Normal is one: a normal scan has several slices."""
    if sample.get_label(NORMALITY_TASK) == NORMAL:
        return NORMAL
    return sample.labels.get(DIAGNOSIS_TASK)


def _list_positives(sample: Sample) -> list[tuple[str, str]]:
    return [
        (task, label) for task, states in sample.states.items() for label, state in states.items() if state
    ]
