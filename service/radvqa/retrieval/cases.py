"""The ids and labels of the indexed images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

CASES_FILE = "cases.json"
NEIGHBOR_COUNT = 20
# In an array of label indices or case indices: padding.
NO_INDEX = -1

Indices = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Case:
    """An indexed image. `labels` has, for each task, the labels among which the true one lies."""

    id: str
    labels: dict[str, list[str]]


_CASE_LIST = TypeAdapter(list[Case])


def load_cases(bundle_directory: Path) -> list[Case]:
    return _CASE_LIST.validate_json((bundle_directory / CASES_FILE).read_bytes())


def save_cases(bundle_directory: Path, cases: Sequence[Case]) -> None:
    (bundle_directory / CASES_FILE).write_bytes(_CASE_LIST.dump_json(list(cases)))


def build_label_table(cases: Sequence[Case], task: str, labels: Sequence[str]) -> Indices:
    """Return each case's indices into `labels`: [cases + 1, largest label set], padded with `NO_INDEX`.

    The last row is all padding, so a neighbor index of `NO_INDEX` selects no label.
    """
    label_to_index = {label: index for index, label in enumerate(labels)}
    rows = [[label_to_index[label] for label in case.labels.get(task, ())] for case in cases] + [[]]
    width = max(1, *map(len, rows))
    return np.array([row + [NO_INDEX] * (width - len(row)) for row in rows], np.int64)
