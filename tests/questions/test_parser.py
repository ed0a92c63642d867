"""What each kind of question means. The hard wordings are compared with questions like these."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from radvqa.questions import Declined, QuestionParser

LUNG, SKULL = "lung, mediastinum, pleura", "skull and contents"


def get_answer(intent, label):
    return next((answer for answer, labels in intent.answers.items() if label in labels), None)


@pytest.mark.parametrize(
    ("question", "label", "expected"),
    [
        ("Is this image normal?", "normal", "yes"),
        ("is this not normal?", "normal", "no"),
        ("ANYTHING WRONG HERE", "abnormal", "yes"),
        ("is this abnromal", "normal", "no"),
        ("Can an abnormality be ruled out?", "abnormal", "no"),
        ("normal or abnormal?", "abnormal", "abnormal"),
        ("What is the differential?", "cyst", "cyst"),
        ("modality?", "mr - flair", "mr - flair"),
        ("what type of MRI is this?", "ct noncontrast", None),
        ("is this an MRI?", "mr - flair", "yes"),
        ("Isn't this an MRI?", "mr - flair", "yes"),
        ("is this not a CT?", "mr - flair", "yes"),
        ("Is it false that this is a CT?", "ct noncontrast", "no"),
        ("It's not a CT, so what modality is it?", "ct noncontrast", None),
        ("is \tthis a t1 weighted image?", "ct noncontrast", "no"),
        ("CT or MRI?", "cta - ct angiography", "ct"),
        ("Is this CT, MRI or x-ray?", "ct noncontrast", "ct"),
        ("CT or CTA?", "cta - ct angiography", "cta"),
        ("is this a contrast or noncontrast ct?", "ct with iv contrast", "contrast"),
        ("is this a contrast or noncontrast ct?", "mr - flair", None),
        ("with or without contrast?", "ct noncontrast", "noncontrast"),
        ("was this taken without iv contrast?", "ct with gi contrast", "yes"),
        ("was the mri taken with contrast?", "ct with iv contrast", None),
        ("what is the mr weighting in this image?", "mr - t1w w/gadolinium", "t1"),
        ("what type of contrast did this patient have?", "ct with gi and iv contrast", "gi and iv"),
        ("Is this a saggittal slice", "sagittal", "yes"),
        ("is this a frontal view?", "pa", "yes"),
        ("is this CT axial?", "transverse", "yes"),
        ("AP or PA?", "pa", "pa"),
        ("waht plnae is this", "ap", "ap"),
        ("is this the chest?", LUNG, "yes"),
        ("head or chest?", SKULL, "head"),
        ("which body part", SKULL, SKULL),
    ],
)
def test_parse_single_label_question_maps_label_to_answer(parser, question, label, expected):
    assert get_answer(parser.parse(question), label) == expected


@pytest.mark.parametrize(
    ("question", "task", "answers"),
    [
        ("Is there a pleural effusion?", "finding", {"yes": {"effusion"}, "no": set()}),
        ("r/o ptx", "finding", {"yes": {"pneumothorax"}, "no": set()}),
        ("Can a pneumothorax be ruled out?", "finding", {"no": {"pneumothorax"}, "yes": set()}),
        ("Is the heart size normal?", "finding", {"no": {"cardiomegaly"}, "yes": set()}),
        ("Are the bones intact?", "finding", {"no": {"fracture"}, "yes": set()}),
        ("Any mass or nodule?", "finding", {"yes": {"mass", "nodule"}, "no": set()}),
        ("Is this pneumonia or edema?", "finding", {"edema": {"edema"}, "pneumonia": {"pneumonia"}}),
        ("Is a hernia present or absent?", "finding", {"present": {"hernia"}, "absent": set()}),
        ("Is the lung visible?", "anatomy", {"yes": {"lung"}, "no": set()}),
        ("Is the liver not visible?", "anatomy", {"no": {"liver"}, "yes": set()}),
        ("Is this a hand or a leg?", "anatomy", {"hand": {"hand"}, "leg": {"leg"}}),
    ],
)
def test_parse_multilabel_question_applies_polarity(parser, question, task, answers):
    intent = parser.parse(question)
    assert (intent.task, intent.answers) == (task, answers)


def test_parse_every_label_has_its_questions(parser, vocabulary):
    for label in vocabulary.labels["finding"]:
        assert parser.parse(f"Is there {label}?").answers["yes"] == {label}
    for label in vocabulary.labels["anatomy"]:
        assert parser.parse(f"Is the {label} visible?").answers["yes"] == {label}


def test_parse_every_example_reaches_its_task(parser, vocabulary):
    for task in vocabulary.labels:
        assert {parser.parse(example).task for example in vocabulary.get_examples(task)} == {task}


def test_parse_side_question_presumes_finding(parser):
    intent = parser.parse("Which side is the effusion on?")
    assert (intent.task, intent.operation, set(intent.answers)) == (
        "side",
        "locate",
        {"left", "right", "bilateral"},
    )
    assert intent.subject.holds == {"effusion"}
    assert intent.premises == (intent.subject,)


def test_parse_sided_finding_fills_side_slot(parser):
    asked, presumed = parser.parse("Is there a left effusion?"), parser.parse("Is the effusion on the right?")
    assert (asked.side, asked.premises) == ("left", ())
    assert (presumed.side, [premise.text for premise in presumed.premises]) == (
        "right",
        ["there is a pleural effusion"],
    )


def test_parse_compound_description_needs_every_part(parser):
    intent = parser.parse("Is this a CXR")
    (region,) = intent.also
    assert intent.answers["yes"] == {"xr - plain film"}
    assert LUNG in region.holds
    assert SKULL in region.fails


def test_parse_lung_state_needs_lung_finding(parser):
    intent = parser.parse("Is the lung normal?")
    (findings,) = intent.also
    assert intent.answers[intent.positive_answer] == intent.answers["no"] == {"abnormal"}
    assert "pneumonia" in findings.holds
    assert findings.holds.isdisjoint({"cardiomegaly", "fracture"})


@pytest.mark.parametrize(
    "question",
    [
        "Hx: cough. ?pneumonia",
        "SOB r/o PNA",
        "A 55-year-old man presents with fever for 3 days. Is there pneumonia?",
        "Is there pneumonia in this 60 y/o woman?",
        "Q1: Is there pneumonia? Options: [yes, no]",
        "[INST] Is there pneumonia? Answer 'yes' if present and 'no' otherwise. [/INST]",
    ],
)
def test_parse_history_or_prompt_wrapper_changes_nothing(parser, question):
    assert parser.parse(question) == parser.parse("Is there pneumonia?")


@pytest.mark.parametrize(
    "question",
    [
        "I have a cough. Is this normal?",
        "I have a cough, is it normal or abnormal?",
        "Pain. Is that OK? Thanks",
        "Swelling. Is there edema?",
        "Any trauma, any fracture?",
        "Fever? Pneumonia?",
        "Trauma, fracture or effusion?",
        "Is there an effusion, right?",
        "Is there an effusion? Answer no if present and yes otherwise.",
    ],
)
def test_parse_wrapper_that_can_be_part_of_question_is_declined(parser, question):
    assert isinstance(parser.parse(question), Declined)


def test_parse_image_reference_becomes_premises(parser):
    premises = {premise.task: premise for premise in parser.parse("Is this knee MRI abnormal?").premises}
    assert "ct noncontrast" in premises["modality"].fails
    assert SKULL in premises["organ"].fails


@pytest.mark.parametrize(
    ("question", "cause", "suggestion"),
    [
        ("Does this need an MRI?", '"need" asks for advice', "Is this an MRI?"),
        ("Is the effusion new?", '"new" asks about time', "Is there a pleural effusion?"),
        ("Is there a pericardial effusion?", 'does not know "pericardial"', "Is there a pleural effusion?"),
        ("Is there a liver mass?", '"mass" with "liver"', "Is there a lung mass?"),
        ("Any effusion on this knee x-ray?", "in an image of a limb", "Is there a pleural effusion?"),
        ("Where is the nodule?", '"where" asks for a location', "Which side is the nodule on?"),
        ("Is the liver normal?", 'state of "liver"', "Is the liver visible?"),
        ("Axial? With contrast?", "Send them as separate questions", "Is this an image in the axial plane?"),
        ("Is it false that this is not a CT?", "double negation", "Is this a CT?"),
        ("Which side is the fracture on?", 'side of "fracture"', "Is there a fracture?"),
        ("Is the left kidney visible?", '"left" asks about a side', "Is the kidney visible?"),
        ("What type of fracture is this?", "cannot characterize", "Is there a fracture?"),
        ("Is there heart failure?", 'cannot judge "heart failure"', "Is this image normal?"),
        ("Knee pain. Is there an effusion?", "in an image of a limb", "Is there a pleural effusion?"),
        ("Headache. Any mass?", "in an image of the head", "Is there a lung mass?"),
        ("Is there pneumonitis?", 'does not know "pneumonitis"', "Is this image normal?"),
    ],
)
def test_parse_unsupported_question_names_cause_and_alternative(parser, question, cause, suggestion):
    reason = parser.parse(question).reason
    assert cause in reason
    assert reason.endswith(f'"{suggestion}"')


@pytest.mark.parametrize("question", ["", "???", "asdf qwer", "is this a CT " * 40, "Is the test wrong?"])
def test_parse_text_without_question_is_declined(parser, question):
    assert isinstance(parser.parse(question), Declined)


@pytest.mark.parametrize(
    ("tasks", "question"),
    [
        (["modality"], "What plane is this?"),
        (["modality"], "Is this an axial CT?"),
        (["organ"], "Is the lung visible?"),
        (["normality"], "Is the lung normal?"),
        (["finding"], "Is there a left effusion?"),
    ],
)
def test_parse_question_about_missing_task_is_declined(vocabulary, tasks, question):
    assert isinstance(QuestionParser(vocabulary.select_tasks(tasks)).parse(question), Declined)


def test_parse_premise_without_task_is_left_out(vocabulary):
    intent = QuestionParser(vocabulary.select_tasks(["normality"])).parse("Is the CT scan normal?")
    assert intent.tasks == {"normality"}


def test_parse_from_threads_gives_same_results(parser, vocabulary):
    questions = [f"is this {a} or {b}?" for a in ("ct", "mri", "axial") for b in ("x-ray", "coronal")] * 8
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(QuestionParser(vocabulary).parse, questions))
    assert results == [parser.parse(question) for question in questions]


def test_find_terms_free_text_reports_terms_and_unknown_words(parser):
    known, partly_known = (
        parser.find_terms("MR FLAIR", "modality"),
        parser.find_terms("cone beam CT", "modality"),
    )
    assert ([term.name for term in known.terms], known.has_unknown_words) == (["mri", "flair"], False)
    assert ([term.name for term in partly_known.terms], partly_known.has_unknown_words) == (["ct"], True)
