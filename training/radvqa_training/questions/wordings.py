"""Training questions for the paper's classifier: a data set's own, and generated ones (model-labelled)."""

import random
import re
from collections.abc import Iterable, Iterator

from radvqa.questions import Intent, QuestionParser, load_base_vocabulary
from radvqa.questions.classifier import QuestionClass, get_question_class

# A data set has few distinct wordings, so each counts several times beside the generated ones.
_OWN_QUESTION_REPEATS = 3

# Each `[a|b]` is replaced with one of its alternatives, innermost first.
_IMAGE = "[this|the] [image|scan|study|picture|film|ct|mri|x-ray|ultrasound|chest x-ray|ct scan|angiogram]"
_PLACE = f"[||here|in {_IMAGE}|on {_IMAGE}]"
_DEFECT = "[abnormality|abnormalities|pathology|disease|acute findings|abnormal findings|anomaly]"
_STATE = "[normal|healthy|unremarkable|within normal limits|abnormal|pathological|unhealthy]"
_OPENING = "[|||||please, |doctor, |can you tell me |answer yes or no. |quick question: ]"
_TEMPLATES = (
    f"[is|isn't] [this|it|{_IMAGE}] [||||not ]{_STATE}",
    f"does [this|{_IMAGE}] [look|appear|seem] [{_STATE}|ok|fine]",
    f"[is this a|] [normal|abnormal] [image|study|mri|ct scan|x-ray|] {_PLACE}",
    f"[is there|do you see|does {_IMAGE} show|] [any|an|no|evidence of|any sign of] {_DEFECT} {_PLACE}",
    f"[is there|is|do you see|] [anything|something|nothing] [wrong|abnormal|unusual|concerning] {_PLACE}",
    f"[can [an|any|] {_DEFECT} be [ruled out|excluded]|is {_IMAGE} free of {_DEFECT}]",
    f"what is [abnormal|wrong|most alarming|most concerning] {_PLACE}",
    f"[what is the|name the|] [|primary|most likely] [diagnosis|differential|finding|condition] {_PLACE}",
    f"[what|which] [abnormality|pathology|disease|findings] is [seen|shown|present|visible] {_PLACE}",
    f"what is [seen|shown|the abnormality|the pathology] {_PLACE}",
)
_ALTERNATIVES = re.compile(r"\[([^\[\]]*)]")


def generate_questions(count: int, seed: int) -> Iterator[str]:
    """Yield `count` random questions about the health of an image."""
    generator = random.Random(seed)
    for _ in range(count):
        text = _OPENING + generator.choice(_TEMPLATES)
        while "[" in text:
            text = _ALTERNATIVES.sub(lambda match: generator.choice(match[1].split("|")), text)
        yield text


def label_questions(
    own_questions: Iterable[str], generated_count: int, seed: int
) -> list[tuple[str, QuestionClass]]:
    """Return each question as the classifier will see it, with the class that the grammar gives it."""
    vocabulary = load_base_vocabulary().select_tasks(["normality", "abnormality"])
    parser = QuestionParser(vocabulary)
    questions = [
        *sorted(set(own_questions)) * _OWN_QUESTION_REPEATS,
        *generate_questions(generated_count, seed),
    ]
    return [
        (parser.normalize_text(question), get_question_class(intent))
        for question in questions
        if isinstance(intent := parser.parse(question), Intent) and parser.is_classified(intent)
    ]
