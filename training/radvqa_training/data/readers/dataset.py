"""Selects the readers for a path."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from radvqa.errors import NotFoundError
from radvqa.utils.row_errors import RowErrorCollector
from radvqa.utils.tables import MAX_LINES_ABOVE_HEADER, SEPARATORS, read_text
from radvqa_training.data.files import DataFile, FileIndex, is_zip
from radvqa_training.data.readers import chest_xray14, fracatlas, vqa_med
from radvqa_training.data.readers.imageclef import read_pairs
from radvqa_training.data.readers.slake import read_slake
from radvqa_training.data.readers.user_table import UserTable
from radvqa_training.data.readers.vqa_rad import read_vqa_rad
from radvqa_training.data.records import SPLITS, Record, Split

# Takes the split to read, the split of a file that names none, and the collector of row errors.
type SplitReader = Callable[[Split, Split, RowErrorCollector], Sequence[Record]]

LABEL_TABLE = "labels.csv"
BOX_TABLE = "boxes.csv"


@dataclass(frozen=True)
class Dataset:
    """One `--data` path."""

    path: Path
    reader: SplitReader
    has_vqa_med_2021: bool = False

    def read_split(
        self, split: Split, errors: RowErrorCollector, default_split: Split | None = None
    ) -> Sequence[Record]:
        """Return the records of `split`, which may be none, without decoding any image.

        A file that names no split counts as `default_split`, which defaults to `split`.
        """
        return self.reader(split, default_split or split, errors)

    def build_missing_split_error(self, split: Split) -> NotFoundError:
        other_splits = [
            other for other in SPLITS if other != split and self.read_split(other, RowErrorCollector(), split)
        ]
        if other_splits:
            return NotFoundError(
                "no_rows", f"{self.path} has no {split} split, only: {', '.join(other_splits)}."
            )
        if self.path.is_file() and not is_zip(self.path):
            return NotFoundError("no_rows", f"{self.path} has no rows.")
        return NotFoundError(
            "unknown_layout",
            f"{self.path} holds none of VQA-Med, VQA-RAD, SLAKE, ChestX-ray14 and FracAtlas. "
            "For your own images, name a table (CSV, TSV or JSON Lines) with the columns image, question and "
            "answer, or with image and one column for each finding.",
        )


def open_datasets(paths: Sequence[Path]) -> list[Dataset]:
    """Detect each path's layout. VQA-Med 2021 in any of them makes 2020's validation set training data."""
    for path in paths:
        if not path.exists():
            raise NotFoundError(
                "no_such_data", f"{path} does not exist. Name a data set's directory, zip or table."
            )
    indexes = {path: FileIndex(path) for path in paths if path.is_dir() or is_zip(path)}
    paths_2021 = {path for path, files in indexes.items() if files.find_label_file(vqa_med.VAL_2021)}
    return [
        Dataset(path, _open_directory(indexes[path], bool(paths_2021)), path in paths_2021)
        if path in indexes
        else Dataset(path, _open_file(path))
        for path in paths
    ]


def _open_directory(files: FileIndex, is_2021: bool) -> SplitReader:
    readers: list[SplitReader] = [
        lambda split, _, errors: vqa_med.read_vqa_med(files, split, errors, is_2021),
        lambda split, _, errors: read_vqa_rad(files, split, errors),
        lambda split, _, errors: read_slake(files, split, errors),
        partial(chest_xray14.read_chest_xray14, files),
    ]
    if (file := files.find_label_file("dataset.csv")) and _has_columns(file, fracatlas.OFFICIAL_COLUMNS):
        readers.append(partial(fracatlas.read_fracatlas, files, file))
    label_file, box_file = map(files.find_label_file, (LABEL_TABLE, BOX_TABLE))
    if label_file and (table_reader := _open_public_table(label_file, box_file)):
        readers.append(table_reader)
    return lambda *arguments: [record for reader in readers for record in reader(*arguments)]


def _open_file(path: Path) -> SplitReader:
    if _is_pairs_file(path):
        return partial(_read_pairs_file, path)
    box_file = path.with_name(BOX_TABLE)
    has_boxes = path.name == LABEL_TABLE and box_file.exists()
    return _open_public_table(path, box_file if has_boxes else None) or UserTable(path).read_split


def _open_public_table(file: DataFile, box_file: DataFile | None) -> SplitReader | None:
    if _has_columns(file, chest_xray14.TABLE_COLUMNS):
        return partial(chest_xray14.read_chest_table, file, box_file)
    if _has_columns(file, fracatlas.TABLE_COLUMNS):
        return partial(fracatlas.read_fracture_table, file, box_file)
    return None


def _has_columns(file: DataFile, columns: Sequence[str]) -> bool:
    """Return whether a line that can be the header of `file` names all `columns`."""
    # Letter case, quotes and word separation do not distinguish headings.
    names = {re.sub(r"[ _]", "", column) for column in columns}
    lines = read_text(file).split("\n", MAX_LINES_ABOVE_HEADER + 1)[: MAX_LINES_ABOVE_HEADER + 1]
    return any(
        names.issubset(re.split(f"[{SEPARATORS}]", re.sub(r'[ _"-]', "", line.lower()))) for line in lines
    )


def _is_pairs_file(path: Path) -> bool:
    if path.suffix.lower() != ".txt":
        return False
    first_line = read_text(path).lstrip().partition("\n")[0].lower()
    return "|" in first_line and not {"image", "question"}.intersection(map(str.strip, first_line.split("|")))


def _read_pairs_file(
    path: Path, split: Split, default_split: Split, errors: RowErrorCollector
) -> Sequence[Record]:
    if split != default_split:
        return []
    directory = path.absolute().parent
    files = FileIndex(directory.parent if directory.name == "QAPairsByCategory" else directory)
    return vqa_med.build_rows(read_pairs(path, errors), files, errors)
