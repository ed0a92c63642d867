"""Questions about whether the image, or a part that the findings cover, is normal."""

from collections.abc import Sequence
from dataclasses import replace

from radvqa.questions.intent import Condition, Intent
from radvqa.questions.resolution.slots import Slots, UnsupportedQuestionError
from radvqa.questions.tokens import Token, select_tokens

_NORMAL_CLASSES = ("NORMAL", "APPROVAL", "CLEAR")
_ABNORMAL_CLASSES = ("ABNORMAL", "FAULT", "DEFECT")


def resolve_state(slots: Slots) -> Intent:
    """Resolve "Is this normal?", "Anything wrong with the lungs?" or "Normal or abnormal?"."""
    states = select_tokens(slots.focus, *_NORMAL_CLASSES, *_ABNORMAL_CLASSES)
    term = slots.get_terms(states[-1], lambda term: not slots.is_multilabel(term))[0]
    says_normal = states[-1].has_class(*_NORMAL_CLASSES)
    stated = slots.vocabulary.build_condition(term)
    # Conditions are always those of being abnormal, so that opposite wordings get opposite answers.
    conditions = [replace(stated, holds=stated.fails, fails=stated.holds) if says_normal else stated]

    subject, parts = "this image", select_tokens(slots.focus, "PART")
    if select_tokens(slots.focus, "KIND", "IMAGE") or all(part.has_class("REGION") for part in parts):
        slots.add_premises(slots.focus)  # "A normal chest x-ray" is about the whole image.
    else:
        subject, findings = _find_covering_findings(slots, parts)
        # A single finding is the whole question, as in "Is the heart size normal?".
        conditions = [findings] if len(findings.holds) == 1 else [*conditions, findings]

    if not select_tokens(slots.focus, "OR"):
        wordings = (f"Is {subject} abnormal?", f"Is {subject} normal?")
        return slots.build_verification(conditions, slots.is_negated() != says_normal, wordings)
    if states[0].has_class(*_NORMAL_CLASSES) == says_normal:
        raise UnsupportedQuestionError("The options overlap.")
    first, *also = conditions
    answers = {"abnormal": first.holds, "normal": first.fails}
    return Intent(first.task, "choose", answers, f"Is {subject} normal or abnormal?", "abnormal", tuple(also))


def _find_covering_findings(slots: Slots, parts: Sequence[Token]) -> tuple[str, Condition]:
    """Return a part's wording, and the condition that it has one of the findings that make it abnormal."""
    for part in parts[0].terms if len(parts) == 1 else ():
        for term in slots.vocabulary.terms if part.covered_by else ():
            if term.name == part.covered_by and slots.is_available(term):
                return part.text, slots.vocabulary.build_condition(term)
    raise UnsupportedQuestionError(f'This model cannot judge the state of "{parts[-1].text}" alone.')
