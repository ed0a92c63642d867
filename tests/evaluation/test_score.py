import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from radvqa_training.data.official_metric import compute_bleu, is_accurate
from support.cli import assert_fails, assert_succeeds
from support.data_sets import DIAGNOSIS_QUESTION, PLANE_QUESTION, write_lines


def score_lines(tmp_path, run, references, command=assert_succeeds):
    files = write_lines(tmp_path / "run.txt", *run), write_lines(tmp_path / "references.txt", *references)
    return command("score", *files, "--json")


def test_metric_matches_official_evaluator(shared_data):
    pairs = json.loads((shared_data / "vqa-med-2020" / "metric_cases.json").read_bytes())["pairs"]
    assert len(pairs) == 62
    for pair in pairs:
        assert is_accurate(pair["candidate"], pair["references"]) == pair["accuracy"], pair["note"]
        assert compute_bleu(pair["candidate"], pair["references"]) == pytest.approx(pair["bleu"]), pair[
            "note"
        ]


def test_score_authors_run_gets_official_score(shared_data):
    directory = shared_data / "vqa-med-2020"
    result = json.loads(
        assert_succeeds("score", directory / "val_hcp_mic_run.txt", directory / "val_qa_pairs.txt", "--json")
    )
    assert (result["accuracy"], round(result["bleu"], 4)) == (0.574, 0.5978)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(), st.text())
def test_metric_reference_gets_maximum(answer, other):
    assert is_accurate(answer, [other, answer])
    assert 0 <= compute_bleu(answer, [other]) <= compute_bleu(answer, [other, answer]) == 1


@pytest.mark.parametrize(
    "reference",
    [
        f"a|{DIAGNOSIS_QUESTION}|The Cyst.",
        f"a|abnormality|{DIAGNOSIS_QUESTION}|abscess#cyst",
        f"a|abnormality|{DIAGNOSIS_QUESTION}|(simple) cyst",
        "a|cyst",
        "a|cyst|abscess|",
        "\ufeffa | cyst | abscess\r\n\r\n",
    ],
)
def test_score_reads_every_official_layout(tmp_path, reference):
    assert json.loads(score_lines(tmp_path, ["a|cyst"], [reference])) == {
        "accuracy": 1,
        "bleu": 1,
        "questions": 1,
    }


def test_score_pairs_by_id_then_order(tmp_path):
    references = [
        f"a|{PLANE_QUESTION}|axial",
        f"b|{PLANE_QUESTION}|coronal",
        f"a|{DIAGNOSIS_QUESTION}|cyst",
        f"b|{DIAGNOSIS_QUESTION}|glioma",
    ]
    assert (
        json.loads(score_lines(tmp_path, ["b|coronal", "b|", "a|axial", "a|cyst"], references))["accuracy"]
        == 0.75
    )


def test_score_missing_and_surplus_answers_are_listed(tmp_path):
    message = score_lines(tmp_path, ["a|cyst", "a|cyst", "c|cyst"], ["a|cyst", "b|cyst"], assert_fails)
    assert [line.split(": ")[0].strip() for line in message.splitlines()[1:]] == [
        "references.txt, line 2",
        "run.txt, line 2",
        "run.txt, line 3",
    ]


def test_score_swapped_or_empty_file_is_named(tmp_path):
    assert "the run comes first" in score_lines(
        tmp_path, [f"a|{DIAGNOSIS_QUESTION}|cyst"], ["a|cyst"], assert_fails
    )
    assert "run.txt is empty" in score_lines(tmp_path, [], ["a|cyst"], assert_fails)


def test_score_works_without_train_extra(tmp_path):
    run = write_lines(tmp_path / "run.txt", "a|cyst")
    program = (
        "import sys; from radvqa.cli import IMPORT_NAMES_BY_EXTRA, main; "
        "sys.modules.update(dict.fromkeys(IMPORT_NAMES_BY_EXTRA['train'].split())); "
        "import radvqa_training.evaluation.evaluate; main()"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, "score", run, run], text=True)
    assert printed.startswith("accuracy 1.0000")


@pytest.mark.parametrize("reference", [f"a|{DIAGNOSIS_QUESTION}|rib #5 fracture", "a|rib #5 fracture"])
@pytest.mark.parametrize(("answer", "accuracy"), [("rib #5 fracture", 1), ("rib", 0)])
def test_score_number_sign_outside_2019_test_layout_is_text(tmp_path, reference, answer, accuracy):
    assert json.loads(score_lines(tmp_path, [f"a|{answer}"], [reference]))["accuracy"] == accuracy


@pytest.mark.parametrize("question", ["name the abnormality", "the lesion in this mri", "was ist zu sehen"])
def test_score_question_without_question_mark_is_not_an_answer(tmp_path, question):
    references = [f"a|{question}|cyst", f"b|{question}|cyst"]
    assert json.loads(score_lines(tmp_path, [f"a|{question}", "b|cyst"], references))["accuracy"] == 0.5
