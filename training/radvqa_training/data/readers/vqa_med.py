"""The official layouts of VQA-Med 2019, 2020 and 2021. Files are found by name, at any depth."""

from collections.abc import Sequence
from dataclasses import replace

from radvqa.utils.row_errors import RowErrorCollector
from radvqa_training.data.files import DataFile, FileIndex
from radvqa_training.data.readers.imageclef import CATEGORIES, Pair, read_lines, read_pairs
from radvqa_training.data.records import ImageFile, Row, Split

SOURCE = "vqa-med"
TEST_2019 = "vqamed2019_test_questions_w_ref_answers.txt"
TEST_2019_QUESTIONS = "vqamed2019_test_questions.txt"
TRAIN_2020 = "vqanswering_2020_train_qa_pairs.txt"
VAL_2020 = "vqanswering_2020_val_qa_pairs.txt"
VAL_2021 = "*2021*vqanswering*validationset.txt"
# Task 2 of these years is question generation.
TASK_1_TEST_PREFIXES = ("*task1*2021*test*", "*2021*task1*test*", "*2020*task1*test*")


def read_vqa_med(files: FileIndex, split: Split, errors: RowErrorCollector, is_2021: bool) -> list[Row]:
    """Read every year in `files`. With `is_2021`, 2020's validation set is training data, as in that year."""
    later_pairs = _read_later_pairs(files, split, errors, is_2021)
    pairs = _read_2019_pairs(files, split, errors) + [
        replace(pair, category="abnormality") for pair in later_pairs
    ]
    return build_rows(pairs, files, errors)


def build_rows(pairs: Sequence[Pair], files: FileIndex, errors: RowErrorCollector) -> list[Row]:
    rows = []
    for pair in pairs:
        if not pair.question:
            errors.add_error(pair.location, "it has no question")
            continue
        image = ImageFile(
            pair.image_id,
            files.get_image_path(f"{pair.image_id}.jpg"),
            source=SOURCE,
            # The 2021 data was published without a license.
            is_redistributable="2021" not in pair.location.file,
        )
        rows.append(Row(image, pair.question, pair.answers, pair.location, pair.category, source=SOURCE))
    return rows


def _read_2019_pairs(files: FileIndex, split: Split, errors: RowErrorCollector) -> list[Pair]:
    if split == "test":
        if references := files.find_label_file(TEST_2019):
            return read_pairs(references, errors)
        return _read_questions(files.find_label_file(TEST_2019_QUESTIONS))
    all_pairs_file = files.find_label_file(f"all_qa_pairs_{split}.txt")
    categorized_pairs = [
        replace(pair, category=category)
        for number, category in enumerate(CATEGORIES, 1)
        if (file := files.find_label_file(f"c{number}_{category}_{split}.txt"))
        for pair in read_pairs(file, RowErrorCollector() if all_pairs_file else errors)
    ]
    if not all_pairs_file:
        return categorized_pairs
    categories = {(pair.image_id, pair.question): pair.category for pair in categorized_pairs}
    return [
        replace(pair, category=categories.get((pair.image_id, pair.question)))
        for pair in read_pairs(all_pairs_file, errors)
    ]


def _read_later_pairs(files: FileIndex, split: Split, errors: RowErrorCollector, is_2021: bool) -> list[Pair]:
    if split == "test":
        return _read_task_1_test(files, errors)
    if is_2021:
        names = [TRAIN_2020, VAL_2020] if split == "train" else [VAL_2021]
    else:
        names = [TRAIN_2020] if split == "train" else [VAL_2020]
    return [
        pair for name in names if (file := files.find_label_file(name)) for pair in read_pairs(file, errors)
    ]


def _read_task_1_test(files: FileIndex, errors: RowErrorCollector) -> list[Pair]:
    for prefix in TASK_1_TEST_PREFIXES:
        if questions := _read_questions(files.find_label_file(f"{prefix}questions.txt")):
            break
    else:
        return []
    if not (references := files.find_label_file(f"{prefix}referenceanswers.txt")):
        return questions
    answers = {pair.image_id: pair.answers for pair in read_pairs(references, errors)}
    for pair in questions:
        if pair.image_id not in answers:
            errors.add_error(pair.location, f"{references.name} has no answer for {pair.image_id}")
    return [replace(pair, answers=answers[pair.image_id]) for pair in questions if pair.image_id in answers]


def _read_questions(file: DataFile | None) -> list[Pair]:
    """Read a test set as participants get it, without answers."""
    lines = read_lines(file) if file else []
    return [Pair(line.location, line.image_id, " ".join(line.fields).strip(), ()) for line in lines]
