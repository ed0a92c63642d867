import json
from io import BytesIO

import pytest
from PIL import Image

from radvqa.limits import MAX_QUESTIONS
from radvqa.registry import Registry
from radvqa_training.data.loading import load_rows
from radvqa_training.evaluation.evaluate import (
    evaluate_published_split,
    evaluate_records,
    write_test_run_file,
)
from radvqa_training.evaluation.outcomes import get_top_candidate
from radvqa_training.evaluation.probes import build_probes
from support.cli import assert_succeeds
from support.data_sets import (
    DIAGNOSIS_QUESTION,
    PLANE_QUESTION,
    load_split,
    write_2019,
    write_chest_table,
    write_lines,
)
from support.starter import STARTER
from support.two_graph_bundle import write_two_graph_bundle


@pytest.fixture
def data(tmp_path, radiology_png):
    """VQA-Med 2019 with one known case and one new one."""
    write_2019(tmp_path / "data", "train", {"synpic100": "cyst"})
    validation = write_2019(tmp_path / "data", "val", {"synpic110": "cyst", "synpic900": "cyst"})
    Image.open(BytesIO(radiology_png)).save(validation / "Val_images" / "synpic110.jpg")
    return tmp_path / "data"


@pytest.fixture
def blind_test_set(tmp_path, radiology_png):
    write_lines(tmp_path / "test" / "VQAMed2019_Test_Questions.txt", f"synpic1|{PLANE_QUESTION}")
    (tmp_path / "test" / "synpic1.jpg").write_bytes(radiology_png)
    return tmp_path / "test"


def test_evaluate_run_file_holds_engine_answers_and_scores_alike(data, engine, tmp_path):
    output = tmp_path / "out"
    result = json.loads(
        assert_succeeds("evaluate", "--data", data, "--split", "val", "--output", output, "--json")
    )
    expected_lines = [
        f"{row.image.id}|{get_top_candidate(engine.ask(row.image.read_bytes(), row.question).answers[0])}"
        for row in load_rows([data], "val")
    ]
    assert (output / "run.txt").read_text(encoding="utf-8").splitlines() == expected_lines
    scored = json.loads(assert_succeeds("score", output / "run.txt", *data.glob("*/All*val.txt"), "--json"))
    assert scored == {key: result[key] for key in ("accuracy", "bleu", "questions")}
    assert list(result["by_category"]) == ["plane", "abnormality"]
    expected_counts = {"finding_accuracy_known": 1, "finding_accuracy_new": 1, "finding_called_normal": 2}
    assert {key: result["counts"][key] for key in expected_counts} == expected_counts
    assert f"Evaluation of {STARTER}" in (output / "report.html").read_text(encoding="utf-8")


def test_evaluate_table_without_splits_reports_no_known_cases(tmp_path, ct_dicom):
    (tmp_path / "a.dcm").write_bytes(ct_dicom)
    table = write_lines(tmp_path / "table.csv", "image,question,answer", f"a.dcm,{DIAGNOSIS_QUESTION},cyst")
    printed = assert_succeeds("evaluate", "--data", table, "--output", tmp_path / "out")
    assert "Wrong diagnosis stated" in printed
    assert "known cases" not in printed


def test_evaluate_blind_test_set_writes_only_run_file(blind_test_set, tmp_path):
    assert_succeeds("evaluate", "--data", blind_test_set, "--split", "test", "--output", tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["run.txt"]
    assert (tmp_path / "out" / "run.txt").read_text().startswith("synpic1|")


def test_publishing_scores_validation_and_answers_test_split(data, blind_test_set, engine, tmp_path):
    paths = [blind_test_set, data]
    assert len(evaluate_published_split(engine, paths).outcomes) == 4
    write_test_run_file(engine, paths, tmp_path / "run.txt")
    assert (tmp_path / "run.txt").read_text().startswith("synpic1|")


def test_evaluate_image_with_more_questions_than_one_request(tmp_path, engine, radiology_png):
    (tmp_path / "a.png").write_bytes(radiology_png)
    questions = [PLANE_QUESTION + "?" * count for count in range(MAX_QUESTIONS + 1)]
    table = write_lines(
        tmp_path / "t.csv", "image,question,answer", *(f"a.png,{text},axial" for text in questions)
    )
    outcomes = evaluate_records(engine, load_rows([table], "val")).outcomes
    assert [outcome.answer.question for outcome in outcomes] == questions


def test_probes_ask_for_each_state_side_and_normality(tmp_path):
    write_chest_table(
        tmp_path, ("a.png", "val", 1, "AP", "effusion", "cardiomegaly"), ("b.png", "val", 2, "PA")
    )
    box_lines = [f"images/a.png,{finding},0.1,0.6,0.2,0.2" for finding in ("effusion", "cardiomegaly")]
    write_lines(tmp_path / "boxes.csv", "image,finding,x,y,width,height", *box_lines)
    probes = build_probes(load_split("val", tmp_path))
    assert len(probes.presence) == 28
    assert [probe.label for probe in probes.presence if probe.expected == "yes"] == [
        "cardiomegaly",
        "effusion",
    ]
    assert [(probe.question, probe.expected) for probe in probes.side] == [
        ("Which side is the effusion on?", "right")
    ]
    assert [(probe.expected, probe.domain) for probe in probes.normality] == [
        ("no", "chest_radiograph"),
        ("yes", "chest_radiograph"),
    ]


def test_evaluate_chest_table_reports_findings_views_and_side(tmp_path):
    (tmp_path / "registry").mkdir()
    Registry(tmp_path / "registry").publish(write_two_graph_bundle(tmp_path / "bundle"), "small")
    images = [
        (f"{index}.png", "val", index, ("AP", "PA")[index // 2], *["effusion"] * (index % 2))
        for index in range(4)
    ]
    chest = write_chest_table(tmp_path / "chest", *images)
    for path in (chest / "images").iterdir():  # This bundle takes a bright image for a chest radiograph.
        Image.open(path).point(lambda gray: 140 + gray // 4).save(path)
    write_lines(
        chest / "boxes.csv", "image,finding,x,y,width,height", "images/1.png,effusion,0.1,0.6,0.2,0.2"
    )
    options = ["--data", chest, "--registry", tmp_path / "registry", "--model", "small", "--output", tmp_path]
    printed = assert_succeeds("evaluate", *options)
    result = json.loads((tmp_path / "scores.json").read_bytes())
    effusion = [entry for entry in result["by_label"] if entry["label"] == "effusion"]
    assert [(entry["view"], entry["positives"], entry["auroc"]["count"]) for entry in effusion] == [
        ("all", 2, 4),
        ("AP", 1, 2),
        ("PA", 1, 2),
    ]
    assert {entry["label"] for entry in result["by_label"]} == {"effusion", "pneumothorax", "hernia"}
    assert (result["counts"]["side_accuracy"], list(result["normality_by_domain"])) == (
        1,
        ["chest_radiograph"],
    )
    assert "effusion, AP" in printed
