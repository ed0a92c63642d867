"""Tasks that a user's table defines."""

import pytest

from radvqa.errors import InvalidInputError
from radvqa.questions import Declined, QuestionParser, Vocabulary, define_task, merge_vocabularies

YES_NO = ["yes", "no"]
TABLE = {
    "Is there a chest drain?": YES_NO,
    "Is the tube above the carina?": YES_NO,
    "Is the image rotated?": YES_NO,
    "Is there a rib fracture?": YES_NO,
    "Is there no hardware?": YES_NO,
    "Is there a cyst without septa?": YES_NO,
    "Are the bones intact?": YES_NO,
    "Would surgery help, in hindsight?": YES_NO,
    "Which grade is the arthritis?": ["mild", "severe", "End stage"],
    "Is the scoliosis convex or concave?": ["convex", "concave"],
}


@pytest.fixture(scope="module")
def custom_parser(vocabulary, starter, tmp_path_factory):
    """Define the tasks, add them to the built-in model's vocabulary, and store the result."""
    names = []
    for question, answers in TABLE.items():
        vocabulary, name = define_task(vocabulary, question, answers)
        names.append(name)
    directory = tmp_path_factory.mktemp("bundle")
    merge_vocabularies(Vocabulary.load(starter), vocabulary.select_tasks(names)).save(directory)
    return QuestionParser(Vocabulary.load(directory))


@pytest.mark.parametrize(
    ("question", "task", "positive_answer"),
    [
        ("Is there a chest drain?", "chest_drain", "yes"),
        ("any chest drains", "chest_drain", "yes"),
        ("Does the patient have a drain in the chest? Answer yes or no.", "chest_drain", "yes"),
        ("Does this chest x-ray show a chest drain?", "chest_drain", "yes"),
        ("Is there an obvious chest drain in place?", "chest_drain", "yes"),
        ("Can a chest drain be ruled out?", "chest_drain", "no"),
        ("Does this x-ray look rotated?", "rotated", "yes"),
        ("Is the film not rotated?", "rotated", "no"),
        ("Is the tube not above the carina?", "tube_above_carina", "no"),
        ("Are any ribs fractured?", "rib_fracture", "yes"),
        ("Is there no hardware?", "hardware", "no"),
        ("Do you see any hardware?", "hardware", "yes"),
        ("Are the bones intact?", "fracture", "no"),
        ("Any cysts without septa?", "cyst_without_septa", "yes"),
        ("Is anything broken?", "fracture", "yes"),
        ("would surgery help in hindsight", "would_surgery_help_hindsight", "yes"),
    ],
)
def test_parse_yes_or_no_paraphrase_reaches_task(custom_parser, question, task, positive_answer):
    intent = custom_parser.parse(question)
    assert (intent.task, intent.positive_answer) == (task, positive_answer)
    assert intent.answers[positive_answer] == {task}


@pytest.mark.parametrize(
    ("question", "answers"),
    [
        ("What is the arthritis grade?", {"mild", "severe", "End stage"}),
        ("Grade of the arthritis, please", {"mild", "severe", "End stage"}),
        ("Is the arthritis mild or end-stage?", {"mild", "End stage"}),
        ("Is the arthritis severe?", {"yes", "no"}),
        ("Is the scoliosis concave or convex?", {"concave", "convex"}),
    ],
)
def test_parse_choice_paraphrase_offers_labels(custom_parser, question, answers):
    assert set(custom_parser.parse(question).answers) == answers


@pytest.mark.parametrize(
    "question",
    [
        "Does this need a chest drain?",
        "Is the chest drain in place?",
        "Is there an abdominal drain?",
        "Is there a cyst with septa?",
        "Is the carina above the tube?",
        "Is the tube below the carina?",
        "Is the tube in the carina?",
        "Which side is the hardware on?",
        "Is there arthritis?",
        "Which grade is the fracture?",
        "Which grade is the arthritis not?",
    ],
)
def test_parse_other_question_with_keywords_is_declined(custom_parser, question):
    assert isinstance(custom_parser.parse(question), Declined)


def test_parse_negated_wording_is_interpreted_with_its_polarity(custom_parser):
    assert custom_parser.parse("Are the bones intact?").interpreted_as == "Can a fracture be ruled out?"
    assert custom_parser.parse("Any hardware?").interpreted_as == "Is there hardware?"


def test_merge_vocabularies_keeps_base_questions(custom_parser, starter):
    base = QuestionParser(Vocabulary.load(starter))
    for question in (
        "CT or MRI?",
        "Is this chest x-ray normal?",
        "What is the diagnosis?",
        "Which MR weighting?",
    ):
        assert custom_parser.parse(question) == base.parse(question)


def test_parse_declined_question_with_keywords_suggests_task(custom_parser):
    reason = custom_parser.parse("Is there a pigtail drain?").reason
    assert reason == 'This model does not know "pigtail". Ask instead, for example: "Is there a chest drain?"'


def test_parse_task_with_built_in_question_takes_its_paraphrases(vocabulary):
    vocabulary, name = define_task(vocabulary, "what is the view?", ["AP", "PA"])
    parser = QuestionParser(vocabulary)
    for question in ("Which view is this?", "PA or AP?", "Is this anteroposterior?"):
        assert parser.parse(question).task == name
    for question in ("What plane is this?", "Is this a lateral view?"):
        assert parser.parse(question).task == "plane"


def test_parse_label_of_unrelated_task_keeps_built_in_reading(vocabulary):
    vocabulary, _ = define_task(vocabulary, "How is the bone density?", ["normal", "low"])
    assert QuestionParser(vocabulary).parse("Is this normal?").task == "normality"


def test_define_task_same_name_adds_wording(vocabulary):
    vocabulary, _ = define_task(vocabulary, "Is there hardware?", YES_NO, "implant")
    vocabulary, _ = define_task(vocabulary, "Are there screws?", YES_NO, "implant")
    assert QuestionParser(vocabulary).parse("Any screw?").answers["yes"] == {"implant"}


def test_define_task_built_in_name_gets_number(vocabulary):
    assert define_task(vocabulary, "Which side?", ["left", "right"])[1] == "side_2"


@pytest.mark.parametrize(
    ("question", "name"), [("Is this?", None), ("???", "thing"), ("Is it old?", "plane")]
)
def test_define_task_unusable_question_raises(vocabulary, question, name):
    with pytest.raises(InvalidInputError, match="The question"):
        define_task(vocabulary, question, YES_NO, name)


def test_parse_custom_word_with_one_edit_is_corrected(vocabulary):
    vocabulary, name = define_task(vocabulary, "Is there orthopedic hardware?", YES_NO)
    assert QuestionParser(vocabulary).parse("Any orthopaedic hardware?").task == name
