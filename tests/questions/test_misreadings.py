"""Questions that were once misread with high confidence, asked of the built-in model."""

import pytest


@pytest.fixture(scope="module")
def ask(engine, shared_data):
    def ask_question(question, file_name="ct_head_two_windows.dcm"):
        return engine.ask(shared_data / "dicom" / file_name, question).answers[0]

    return ask_question


@pytest.mark.parametrize(
    "question",
    [
        "Does this need an MRI?",
        "Is MRI indicated?",
        "Is it safe to give contrast?",
        "Any change?",
        "Anything new?",
        "Which modality was not used, CT or x-ray?",
        "Anything wrong with this file?",
        "Axial? With contrast?",
    ],
)
def test_ask_question_beyond_image_is_declined(ask, question):
    answer = ask(question)
    assert (answer.status, answer.interpreted_as) == ("unsupported_question", None)
    assert "Ask instead" in answer.reason


def test_ask_denied_statement_gets_opposite_answer(ask):
    answer = ask("Is it false that this is a CT?")
    assert (answer.answer, answer.interpreted_as) == ("no", "Is this not a CT?")


def test_ask_rule_out_is_opposite_of_presence(ask):
    present, excluded = (
        {candidate.answer: candidate.probability for candidate in ask(question).candidates}
        for question in ("Is there an abnormality?", "Can an abnormality be ruled out?")
    )
    assert excluded == {"yes": present["no"], "no": present["yes"]}


@pytest.mark.parametrize("question", ["Is this knee MRI abnormal?", "It's not a CT, so what modality is it?"])
def test_ask_false_premise_is_named_and_not_answered(ask, question):
    answer = ask(question)
    assert answer.answer is None
    assert "assumes that" in answer.reason


def test_ask_visibility_is_not_answered_from_main_organ(ask):
    answer = ask("Is the spine in this image?", "ct_abdomen_vr_un.dcm")
    assert answer.topic != "organ"
    assert answer.answer != "no"


def test_ask_broken_is_not_read_as_abnormal(ask):
    assert ask("Is anything broken?", "cr_chest_mono1_no_preamble.dcm").answer is None


@pytest.mark.parametrize(
    ("question", "task"),
    [
        ("Is this shoulder x-ray normal?", "normality"),
        ("Any acute findings?", "normality"),
        ("What is the differential?", "abnormality"),
    ],
)
def test_ask_clinical_wording_reaches_its_task(ask, question, task):
    assert ask(question).topic == task
