import json
import pickle
import shutil

import pytest

from radvqa.errors import InvalidInputError, NotFoundError
from radvqa_training.data.loading import compute_fingerprint
from radvqa_training.data.records import select_rows
from support.data_sets import (
    DIAGNOSIS_QUESTION,
    PLANE_QUESTION,
    create_image,
    load_samples,
    load_split,
    write_2019,
    write_images,
    write_lines,
)


def summarize_rows(records):
    return [(row.image.id, row.question, row.answers, row.category) for row in select_rows(records)]


@pytest.fixture
def year_2019(tmp_path):
    write_2019(tmp_path / "2019", "train", {"synpic1": "abscess", "synpic2": "glioma"})
    write_2019(tmp_path / "2019", "val", {"synpic3": "glioma"})
    return tmp_path / "2019"


@pytest.fixture
def year_2020(tmp_path):
    root = tmp_path / "2020"
    training, validation = (root / f"VQAMed2020-VQAnswering-{name}Set" for name in ("Training", "Validation"))
    write_lines(training / "VQAnswering_2020_Train_QA_pairs.txt", f"synpic1|{DIAGNOSIS_QUESTION}|abscess")
    write_lines(validation / "VQAnswering_2020_Val_QA_Pairs.txt", "synpic2|is the mri normal?|yes")
    write_lines(root / "VQAMed2020-Task1-VQAnswering-Test-Questions.txt", f"synpic3|{DIAGNOSIS_QUESTION}")
    write_lines(
        root / "VQAMed2020-Task1-VQAnswering-Test-ReferenceAnswers.txt", "synpic3|glioma|a brain tumour"
    )
    write_images(training / "images", "synpic1.jpg")
    write_images(validation / "images", "synpic2.jpg")
    write_images(root / "test", "synpic3.jpg")
    return root


def test_2019_rows_keep_order_and_get_category(year_2019):
    assert summarize_rows(load_split("val", year_2019)) == [
        ("synpic3", PLANE_QUESTION, ("axial",), "plane"),
        ("synpic3", DIAGNOSIS_QUESTION, ("glioma",), "abnormality"),
    ]


def test_zip_and_nested_zip_read_like_directory(year_2019, tmp_path):
    expected = load_split("train", year_2019)
    expected_fingerprint = compute_fingerprint(load_samples("train", year_2019).values())
    for part in year_2019.iterdir():
        shutil.make_archive(tmp_path / "parts" / part.name, "zip", part)
    for source in (year_2019, tmp_path / "parts"):
        shutil.make_archive(tmp_path / f"{source.name}-packed", "zip", source)
    for path in (tmp_path / "2019-packed.zip", tmp_path / "parts", tmp_path / "parts-packed.zip"):
        rows = pickle.loads(pickle.dumps(load_split("train", path)))
        assert summarize_rows(rows) == summarize_rows(expected)
        assert compute_fingerprint(load_samples("train", path).values()) == expected_fingerprint


def test_fingerprint_changes_with_image_bytes(year_2019):
    samples = load_samples("train", year_2019)
    original_fingerprint = compute_fingerprint(samples.values())
    create_image("another").save(samples["synpic1"].image.path)
    assert compute_fingerprint(load_samples("train", year_2019).values()) != original_fingerprint


def test_zip_truncated_is_named(year_2019, tmp_path):
    shutil.make_archive(tmp_path / "data", "zip", year_2019)
    archive = tmp_path / "data.zip"
    archive.write_bytes(archive.read_bytes()[:1000])
    with pytest.raises(InvalidInputError, match=r"data\.zip is damaged or incomplete"):
        load_split("train", archive)


def test_2019_test_answers_have_alternatives_and_optional_parts(tmp_path):
    write_images(tmp_path / "VQAMed2019_Test_Images", "synpic1.jpg")
    write_lines(tmp_path / "VQAMed2019_Test_Questions.txt", f"synpic1|{DIAGNOSIS_QUESTION}")
    assert summarize_rows(load_split("test", tmp_path)) == [("synpic1", DIAGNOSIS_QUESTION, (), None)]
    answered = f"synpic1|abnormality|{DIAGNOSIS_QUESTION}|(acute) appendicitis#inflamed appendix"
    write_lines(tmp_path / "VQAMed2019_Test_Questions_w_Ref_Answers.txt", answered)
    accepted = ("(acute) appendicitis", "appendicitis", "inflamed appendix")
    assert summarize_rows(load_split("test", tmp_path)) == [
        ("synpic1", DIAGNOSIS_QUESTION, accepted, "abnormality")
    ]


def test_2020_has_three_splits(year_2020):
    assert [summarize_rows(load_split(split, year_2020)) for split in ("train", "val", "test")] == [
        [("synpic1", DIAGNOSIS_QUESTION, ("abscess",), "abnormality")],
        [("synpic2", "is the mri normal?", ("yes",), "abnormality")],
        [("synpic3", DIAGNOSIS_QUESTION, ("glioma", "a brain tumour"), "abnormality")],
    ]


def test_vqa_rad_is_split_by_phrase_type(tmp_path):
    common = {"question": "How many lesions?", "question_type": "COUNT", "answer": 0}
    records = [
        {**common, "image_name": "a.jpg", "phrase_type": "freeform"},
        {**common, "image_name": "b.jpg", "phrase_type": "test_para"},
    ]
    write_lines(tmp_path / "VQA_RAD Dataset Public.json", json.dumps(records))
    write_images(tmp_path / "VQA_RAD Image Folder", "a.jpg", "b.jpg")
    assert summarize_rows(load_split("train", tmp_path)) == [("a", "How many lesions?", ("0",), "other")]
    assert [row.image.id for row in select_rows(load_split("test", tmp_path))] == ["b"]
    with pytest.raises(NotFoundError, match="has no val split, only: train, test"):
        load_split("val", tmp_path)


def test_category_file_alone_finds_images(year_2019):
    rows = load_split("train", *year_2019.glob("*/*/C4_Abnormality_train.txt"))
    assert [row.answers for row in rows] == [("abscess",), ("glioma",)]


def test_directory_unknown_layout_suggests_table(tmp_path):
    write_images(tmp_path, "a.png")
    with pytest.raises(NotFoundError, match="columns image, question and answer"):
        load_split("train", tmp_path)


def test_bad_lines_and_missing_images_are_reported_together(year_2019):
    pairs = next(year_2019.glob("*/All_QA_Pairs_val.txt"))
    write_lines(
        pairs,
        f"synpic9|{PLANE_QUESTION}|axial",
        "",
        f"synpic3|{PLANE_QUESTION}",
        f"synpic3|{DIAGNOSIS_QUESTION}|glioma",
    )
    with pytest.raises(
        InvalidInputError,
        match=r"2 rows:\n.*val.txt, line 1: .*synpic9.jpg is missing\.\n.*val.txt, line 3: expected",
    ):
        load_split("val", year_2019)


@pytest.mark.parametrize("directory_name", ["2020", "2021"])
def test_2021_in_any_path_trains_on_both_sets_of_2020(year_2020, directory_name):
    year_2021 = year_2020.with_name(directory_name)
    validation_file = year_2021 / "VQA-Med-2021-VQAnswering-Task1-New-ValidationSet.txt"
    write_lines(validation_file, f"synpic4|{DIAGNOSIS_QUESTION}|cyst")
    write_images(year_2021 / "new", "synpic4.jpg")
    paths = sorted({year_2020, year_2021})
    assert [row.image.id for row in load_split("train", *paths)] == ["synpic1", "synpic2"]
    (row,) = load_split("val", *paths)
    assert (row.image.id, row.image.is_redistributable) == ("synpic4", False)
