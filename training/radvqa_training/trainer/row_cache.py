"""An array on disk whose rows are computed when they are first needed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any, Self

import numpy as np
from filelock import FileLock
from numpy.lib.format import open_memmap
from numpy.typing import ArrayLike, NDArray

from radvqa.retrieval.cases import Indices
from radvqa_training.progress import track_progress

ComputeRows = Callable[[Indices], Iterable[ArrayLike]]

# An interruption loses at most this many rows.
CHUNK_SIZE = 256


@dataclass(frozen=True)
class CachedRows:
    """A selection of a `.npy` file's rows. Each read maps the file anew, so none of it stays resident."""

    path: Path
    rows: Indices
    field: str | None = None  # Of a structured array.

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: ArrayLike | slice) -> NDArray[Any]:
        array = np.load(self.path, mmap_mode="r")
        rows = self.rows[indices if isinstance(indices, slice) else np.asarray(indices)]
        return np.array((array[self.field] if self.field else array)[rows], copy=None)

    @property
    def nbytes(self) -> int:
        return self[:1].nbytes * len(self)

    def select_field(self, field: str) -> Self:
        return type(self)(self.path, self.rows, field)

    def iterate_batches(self, batch_size: int) -> Iterable[NDArray[Any]]:
        return (self[start : start + batch_size] for start in range(0, len(self), batch_size))


def load_rows(
    path: Path, row_count: int, rows: Indices, compute: ComputeRows, description: str
) -> CachedRows:
    """Return `rows` of the array at `path`, after computing those that it lacks.

    Several processes may call this at once. The file is sparse, so unused rows take no disk space.

    Args:
        row_count: The length of the whole array.
        compute: Yields the value of each row in its argument. All have the same shape and type.
        description: The label of the progress bar.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    flags_path = path.with_suffix(".filled")
    with FileLock(path.with_suffix(".lock")):
        is_filled = np.zeros(row_count, bool)
        if path.exists() and flags_path.exists() and flags_path.stat().st_size == row_count:
            is_filled = np.fromfile(flags_path, bool)
        missing = np.unique(rows[~is_filled[rows]])
        values = track_progress(compute(missing), description, len(missing)) if len(missing) else ()
        for chunk in batched(zip(missing, map(np.asarray, values), strict=True), CHUNK_SIZE):
            template = chunk[0][1]
            mode = "r+" if is_filled.any() else "w+"
            array = open_memmap(path, mode, template.dtype, (row_count, *template.shape))
            for row, value in chunk:
                array[row], is_filled[row] = value, True
            array.flush()
            is_filled.tofile(flags_path)
    return CachedRows(path, rows)
