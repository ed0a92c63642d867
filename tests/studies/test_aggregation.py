"""The rules that combine the frames' answers, on constructed answers."""

import pytest

from radvqa.schemas import Answer, FrameReference, Statement
from radvqa.studies.aggregation import FrameAnswer, aggregate_presence, aggregate_property


def build_answer(text, *statements, confidence=0.9):
    statements = [Statement(label=label, present=present) for label, present in statements]
    return Answer(
        question="?",
        status="answered",
        answer=text,
        confidence=confidence,
        source="image",
        statements=statements,
    )


def number_frames(answers):
    return [
        FrameAnswer(FrameReference(instance_uid=None, frame=index), answer)
        for index, answer in enumerate(answers)
    ]


PRESENT = build_answer("yes", ("effusion", True))
ABSENT = build_answer("no", ("effusion", False))
NORMAL = build_answer("yes", ("normal", True), ("abnormal", False))
UNCERTAIN = Answer(question="?", status="uncertain", confidence=0.6, reason="Low confidence.")
UNSUPPORTED = Answer(question="?", status="unsupported_image", reason="Outside the domain.")


@pytest.mark.parametrize("answer", [ABSENT, NORMAL])
def test_presence_absent_in_every_frame_is_not_stated(answer):
    result = aggregate_presence(answer, number_frames([answer] * 16))
    assert (result.status, result.answer, result.statements) == ("uncertain", None, [])
    assert "16 frames" in result.reason


@pytest.mark.parametrize("mean_answer", [PRESENT, UNCERTAIN, ABSENT])
def test_presence_in_minority_is_uncertain_and_lists_those_frames(mean_answer):
    result = aggregate_presence(mean_answer, number_frames([ABSENT, PRESENT, UNCERTAIN, ABSENT]))
    assert (result.status, result.answer) == ("uncertain", None)
    assert [frame.frame for frame in result.frames] == [1]


def test_presence_in_majority_is_stated_with_most_confident_frame_first():
    strongest = build_answer("yes", ("effusion", True), confidence=0.99)
    result = aggregate_presence(PRESENT, number_frames([PRESENT, ABSENT, strongest]))
    assert (result.answer, [frame.frame for frame in result.frames]) == ("yes", [2, 0])


def test_presence_of_different_findings_in_each_frame_is_not_stated():
    answers = [build_answer(label, (label, True)) for label in ("mass", "nodule", "edema")]
    assert aggregate_presence(answers[0], number_frames(answers)).status == "uncertain"


@pytest.mark.parametrize("aggregate", [aggregate_presence, aggregate_property])
def test_aggregation_most_frames_outside_domain_is_unsupported(aggregate):
    assert (
        aggregate(PRESENT, number_frames([UNSUPPORTED, PRESENT, UNSUPPORTED])).status == "unsupported_image"
    )
    assert aggregate(PRESENT, number_frames([UNSUPPORTED, PRESENT])).answer == "yes"


@pytest.mark.parametrize(("dissent_count", "expected"), [(1, "chest"), (3, None)])
def test_property_is_stated_unless_many_frames_disagree(dissent_count, expected):
    chest, abdomen = build_answer("chest"), build_answer("abdomen")
    assert (
        aggregate_property(chest, number_frames([chest] * 4 + [abdomen] * dissent_count)).answer == expected
    )
