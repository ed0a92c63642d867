import json
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from radvqa.errors import InvalidInputError
from radvqa.questions import QuestionParser
from radvqa.utils.row_errors import RowLocation
from radvqa_training.data.cases import group_cases
from radvqa_training.data.identifiers import get_case_id
from radvqa_training.data.labeling import TaskLabels, label_records
from radvqa_training.data.loading import read_records
from radvqa_training.data.readers.dataset import open_datasets
from radvqa_training.data.records import Blend, ImageFile, Row
from radvqa_training.data.table_writer import write_user_table
from support.data_sets import (
    DIAGNOSIS_QUESTION,
    PLANE_QUESTION,
    load_samples,
    load_split,
    write_2019,
    write_chest_table,
    write_images,
    write_lines,
)


@pytest.mark.parametrize(
    "text",
    [
        f"image,question,answer\nscans/a.png,{PLANE_QUESTION},axial\n",
        f"\ufeffMy scans\r\n\r\nAnswer;Image;Question\r\naxial;scans\\a.png;{PLANE_QUESTION}\r\n;;\r\n",
        f"image\tquestion\tanswer\nscans/a.png\t{PLANE_QUESTION}\taxial",
        f"image|question|answer\nscans/a.png|{PLANE_QUESTION}|axial",
        json.dumps({"image": "scans/a.png", "question": PLANE_QUESTION, "answer": "axial"}),
    ],
)
def test_table_any_format_reads_alike(tmp_path, text):
    write_images(tmp_path / "scans", "a.png")
    (row,) = load_split("train", write_lines(tmp_path / "table.txt", text))
    assert (row.image.path, row.question, row.answers) == (
        tmp_path / "scans" / "a.png",
        PLANE_QUESTION,
        ("axial",),
    )


def test_optional_columns_give_topic_case_and_split(tmp_path, ct_dicom):
    (tmp_path / "a").write_bytes(ct_dicom)
    write_images(tmp_path, "b.tif")
    table = write_lines(
        tmp_path / "table.csv",
        "image,question,answer,topic,case,split",
        "a,dx,rib #,Abnormality,patient 1,",
        f"a,{PLANE_QUESTION},axial,,,train",
        f"b.tif,{PLANE_QUESTION},axial,,,Validation",
    )
    first, second = load_split("train", table)
    assert (first.task, first.answers, second.task) == ("abnormality", ("rib #",), None)
    assert first.image == second.image == ImageFile("a", tmp_path / "a", "patient 1")
    assert [row.image.id for row in load_split("val", table)] == ["b"]


def test_table_errors_are_reported_together_by_line(tmp_path):
    write_images(tmp_path, "a.png")
    write_lines(tmp_path / "notes.png", "not an image")
    table = write_lines(
        tmp_path / "table.csv",
        "image,question,answer,topic,split,blend_share",
        f"gone.png,{PLANE_QUESTION},axial",
        f"a.png,{PLANE_QUESTION},axial",
        f"a.png,{PLANE_QUESTION},",
        f"notes.png,{PLANE_QUESTION},axial",
        f"a.png,{PLANE_QUESTION},axial,,later",
        f"a.png,{PLANE_QUESTION},axial,,,0.2",
        f"a.png,{'why ' * 200},axial",
    )
    with pytest.raises(InvalidInputError) as error:
        load_split("train", table)
    causes = {
        2: "missing",
        4: "`answer` is empty",
        5: "cannot be read",
        6: "'later'",
        7: "blend",
        8: "500",
    }
    for reported, (line, cause) in zip(error.value.detail.splitlines()[1:], causes.items(), strict=True):
        assert f"table.csv, line {line}: " in reported
        assert cause in reported


cells = st.text('ab =+-@,;"é|#', min_size=1).map(lambda text: " ".join(text.split())).filter(bool)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(question=cells, answer=cells, suffix=st.sampled_from([".csv", ".tsv", ".jsonl"]))
def test_written_table_reads_back_unchanged(tmp_path_factory, question, answer, suffix):
    table = tmp_path_factory.mktemp("table") / f"data{suffix}"
    image = ImageFile("a", table.parent / "a.png", "case", Blend(answer, 0.25))
    write_user_table(table, [Row(image, question, (answer,), RowLocation("", 1))])
    (row,) = read_records(open_datasets([table]), "train")
    assert (row.image, row.question, row.answers) == (image, question, (answer,))


def test_written_table_escapes_formulas(tmp_path):
    write_user_table(
        tmp_path / "data.csv",
        [Row(ImageFile("a", Path("a.png")), DIAGNOSIS_QUESTION, ("=1+1",), RowLocation("", 1))],
    )
    assert (tmp_path / "data.csv").read_text().strip().endswith(",'=1+1")


def test_written_table_from_zip_loads_without_zip(tmp_path):
    shutil.make_archive(tmp_path / "data", "zip", write_2019(tmp_path, "train", {"synpic1": "abscess"}))
    write_user_table(tmp_path / "out" / "data.csv", load_split("train", tmp_path / "data.zip"))
    (tmp_path / "data.zip").unlink()
    assert {row.image.id for row in load_split("train", tmp_path / "out" / "data.csv")} == {"synpic1"}


def write_table(directory, header, *cells):
    """Write a table with one new image for each of `cells`, the rest of its row."""
    write_images(directory, *(f"{index}.png" for index in range(len(cells))))
    lines = (f"{index}.png,{text}" for index, text in enumerate(cells))
    return write_lines(directory / "table.csv", f"image,{header}", *lines)


@pytest.mark.parametrize("heading", ["patient_id", "Patient ID", "PatientID", "case"])
def test_patient_column_groups_folds(tmp_path, heading):
    table = write_table(
        tmp_path, f"question,answer,{heading}", *(f"{PLANE_QUESTION},axial,{name}" for name in "aab")
    )
    assert group_cases(list(load_samples("train", table).values())) == [[0, 1], [2]]


@pytest.mark.parametrize(
    ("name", "is_published"), [("SURNAME_MRN1000", False), ("12345678_001", False), ("synpic7", True)]
)
def test_case_id_file_name_is_hashed_unless_published(tmp_path, name, is_published):
    write_images(tmp_path, f"{name}.png")
    table = write_lines(
        tmp_path / "table.csv", "image,question,answer", f"{name}.png,{DIAGNOSIS_QUESTION},cyst"
    )
    (row,) = load_split("train", table)
    assert re.fullmatch(name if is_published else r"case-[0-9a-f]{12}", get_case_id(row.image))


def test_case_id_file_name_in_public_layout_is_hashed(tmp_path):
    write_chest_table(
        tmp_path, ("SURNAME_MRN1000.png", "train", 1, "PA"), ("00000002_000.png", "train", 2, "PA")
    )
    assert [get_case_id(record.image)[:5] for record in load_split("train", tmp_path)] == ["case-", "00000"]


@pytest.mark.parametrize(
    ("question", "paraphrase", "task"),
    [
        ("is there a fracture?", "Is a bone broken?", "fracture"),
        ("is there a chest drain?", "Do you see a chest drain?", "chest_drain"),
    ],
)
def test_yes_no_question_defines_task(tmp_path, question, paraphrase, task):
    table = write_table(tmp_path, "question,answer", f"{question},yes", f"{question},No", f"{paraphrase},no")
    labeled = label_records(load_split("train", table), ["plane"])
    assert labeled.tasks == {task: TaskLabels("multilabel", (task,), (question, paraphrase))}
    assert [sample.get_state(task, task) for sample in labeled.samples] == [True, False, False]
    assert QuestionParser(labeled.vocabulary).parse(paraphrase).task == task


def test_multiple_choice_question_defines_task(tmp_path):
    answers = ["Plate", "nail", "plate", "nail", "screw", "screw"]
    table = write_table(
        tmp_path, "question,answer,topic", *(f"which implant is this?,{text},implant" for text in answers)
    )
    labeled = label_records(load_split("train", table))
    assert [label.lower() for label in labeled.tasks["implant"].labels] == ["plate", "nail", "screw"]
    assert [sample.get_label("implant").lower() for sample in labeled.samples] == [
        text.lower() for text in answers
    ]


@pytest.mark.parametrize("answers", [["40", "52", "71"], ["yes", "yes", "yes"]])
def test_question_without_classes_defines_no_task(tmp_path, answers):
    table = write_table(
        tmp_path, "question,answer", *(f"is the patient a smoker?,{text}" for text in answers)
    )
    labeled = label_records(load_split("train", table))
    assert (labeled.tasks, len(labeled.unfit_rows)) == ({}, 3)


def test_finding_columns_define_tasks(tmp_path, caplog):
    table = write_table(
        tmp_path, "Chest Drain,Pleural Effusion,age,count", "1,no,40,0", "0,YES,52,2", ",-1,71,1", "0,,9,0"
    )
    labeled = label_records(load_split("train", table))
    assert [sample.states for sample in labeled.samples] == [
        {"chest_drain": {"chest_drain": True}, "pleural_effusion": {"pleural_effusion": False}},
        {"chest_drain": {"chest_drain": False}, "pleural_effusion": {"pleural_effusion": True}},
        {"chest_drain": {"chest_drain": False}},
    ]
    assert "ignored columns: age, count" in caplog.text


def test_finding_column_joins_public_set_with_that_finding(tmp_path):
    chest = write_chest_table(tmp_path / "chest", ("a.png", "train", 1, "PA"))
    sample = load_samples("train", chest, write_table(tmp_path, "pleural effusion", "1"))["0"]
    assert (sample.get_state("finding", "effusion"), sample.domain) == (True, "chest_radiograph")


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("fracture", ["1", "0", "maybe"], "line 4: `fracture` is 'maybe'"),
        ("notes", ["old", "new"], "has no labels"),
    ],
)
def test_finding_columns_invalid_are_refused(tmp_path, header, cells, message):
    with pytest.raises(InvalidInputError, match=message):
        load_split("train", write_table(tmp_path, header, *cells))


@pytest.mark.parametrize("cells", [("1.00", "0.00"), ("1.0e+00", "0.0e+00")])
def test_finding_column_in_any_number_format_gives_states(tmp_path, cells):
    labeled = label_records(load_split("train", write_table(tmp_path, "drain", *cells)))
    assert [sample.states["drain"]["drain"] for sample in labeled.samples] == [True, False]


@pytest.mark.parametrize(
    ("question", "cells", "expected"),
    [
        ("Is there a drain?", ("1", "0"), ["yes", "no"]),
        ("Any drain?", ("TRUE", "FALSE"), ["yes", "no"]),
        ("Which grade is it?", ("1", "0"), ["1", "0"]),
        ("Is the drain present or absent?", ("present", "absent"), ["present", "absent"]),
    ],
)
def test_state_answers_to_yes_no_question_become_yes_and_no(tmp_path, question, cells, expected):
    table = write_table(tmp_path, "question,answer", *(f"{question},{cell}" for cell in cells))
    assert [row.answers[0] for row in load_split("train", table)] == expected
