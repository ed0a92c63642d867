"""Questions about named findings: whether one is present, which one, and on which side."""

from collections.abc import Sequence
from dataclasses import replace

from radvqa.questions.intent import Condition, Intent
from radvqa.questions.resolution.slots import (
    TWO_QUESTIONS,
    Slots,
    UnsupportedQuestionError,
    build_multilabel_choice,
    join_alternatives,
)
from radvqa.questions.terms import Term
from radvqa.questions.tokens import Token, select_tokens, split_options
from radvqa.schemas import Side

_CLASS_TO_SIDE: dict[str, Side] = {"LEFT": "left", "RIGHT": "right", "BILATERAL": "bilateral"}
_SIDE_TEXTS = {None: "", "left": " on the left", "right": " on the right", "bilateral": " on both sides"}


def resolve_presence(slots: Slots) -> Intent:
    """Resolve "Is there a left effusion?" or "Can a mass or a nodule be ruled out?"."""
    sides = [side for name, side in _CLASS_TO_SIDE.items() if select_tokens(slots.focus, name)]
    if len(sides) > 1:
        raise UnsupportedQuestionError("The question names two sides.")
    side = sides[0] if sides else None
    terms = _read_findings(slots, slots.focus, needs_side=side is not None)
    if len(terms) > 1 and any(term.negates for term in terms):
        raise UnsupportedQuestionError(TWO_QUESTIONS)
    if side and slots.focus[0].has_class("THE") and slots.focus[1].has_class("FINDING"):
        slots.premises.append(slots.build_mention(terms[0]))  # "Is the effusion on the left?"
    labels = frozenset(label for term in terms for label in term.labels)
    text = join_alternatives(term.text for term in terms) + _SIDE_TEXTS[side]
    condition = Condition(terms[0].task, labels, frozenset(), f"there is {text}")
    wordings = (f"Is there {text}?", f"Can {text} be ruled out?")
    return replace(
        slots.build_verification([condition], slots.is_negated(terms[0].negates), wordings), side=side
    )


def resolve_choice(slots: Slots) -> Intent:
    """Resolve "Is this pneumonia or edema?"."""
    return build_multilabel_choice(_read_plain_findings(slots, slots.focus), "Is this {}?")


def resolve_present_or_absent(slots: Slots) -> Intent:
    """Resolve "Is an effusion present or absent?"."""
    (term,) = _read_plain_findings(slots, slots.focus)
    answers = {"absent": frozenset[str](), "present": frozenset(term.labels)}
    return Intent(term.task, "choose", answers, f"Is {term.text} present or absent?", "present")


def resolve_location(slots: Slots) -> Intent:
    """Resolve "Which side is the effusion on?"."""
    tokens = [*slots.focus, *select_tokens(slots.clause.surroundings, "PART")]
    (term,) = _read_plain_findings(slots, tokens, needs_side=True)
    subject = slots.build_mention(term)
    slots.premises.append(subject)
    task = _get_side_tasks(slots)[term.task]
    answers = slots.vocabulary.get_label_answers(task, frozenset(slots.vocabulary.labels[task]))
    wording = f"Which side is the {term.text.removeprefix('a ')} on?"
    return Intent(task, "locate", answers, wording, subject=subject.condition)


def _get_side_tasks(slots: Slots) -> dict[str, str]:
    """Return, for each task whose findings the bundle can locate, the task that does it."""
    tasks = slots.vocabulary.tasks
    return {located: name for name in slots.vocabulary.labels if (located := tasks[name].side_of)}


def _read_plain_findings(slots: Slots, tokens: Sequence[Token], needs_side: bool = False) -> list[Term]:
    """Return findings that have neither a side nor a negation attached."""
    terms = _read_findings(slots, tokens, needs_side)
    if select_tokens(tokens, *_CLASS_TO_SIDE) or any(term.negates for term in terms):
        raise UnsupportedQuestionError(TWO_QUESTIONS)
    return terms


def _read_findings(slots: Slots, tokens: Sequence[Token], needs_side: bool) -> list[Term]:
    """Return the findings that `tokens` name, after a check of each one's site."""
    findings, options = select_tokens(tokens, "FINDING"), split_options(tokens, "FINDING")
    if len(findings) > len(options):
        raise UnsupportedQuestionError(TWO_QUESTIONS)
    terms = slots.select_terms(findings, lambda term: "finding" in term.roles)
    if needs_side:
        terms = [term for term in findings[0].terms if term.has_side and term.task in _get_side_tasks(slots)]
        if len(findings) > 1 or not terms or not slots.is_available(terms[0]):
            raise UnsupportedQuestionError(f'This model cannot tell the side of "{findings[-1].text}".')
    for finding, term, option in zip(findings, terms, options, strict=False):
        _check_sites(slots, finding, term, select_tokens(option, "PART"))
        if not slots.vocabulary.tasks[term.task].wordings:  # A user's task has the region of its own images.
            _check_image_region(slots, finding, term)
    return terms


def _check_sites(slots: Slots, finding: Token, term: Term, parts: Sequence[Token]) -> None:
    """Reject "a liver mass": the part makes it another finding than the one that was learnt."""
    if term.requires_site and not parts:
        raise UnsupportedQuestionError(f'This model knows "{finding.text}" only together with its site.')
    for part in parts:
        regions = [other for other in part.terms if other.name in term.regions]
        slots.premises += [slots.build_mention(region) for region in regions if slots.is_available(region)]
        if not regions and not any(other.name in term.sites for other in part.terms):
            raise UnsupportedQuestionError(
                f'This model was not trained on "{finding.text}" with "{part.text}".'
            )


def _check_image_region(slots: Slots, finding: Token, term: Term) -> None:
    """Reject "an effusion on this knee x-ray", where the image's region makes it another finding."""
    for premise in slots.premises:
        if slots.is_multilabel(premise.term):
            continue
        labels = {
            label
            for site in slots.vocabulary.terms
            if site.task == premise.term.task and site.name in term.sites
            for label in site.labels
        }
        if labels and labels.isdisjoint(premise.condition.holds):
            raise UnsupportedQuestionError(
                f'This model was not trained on "{finding.text}" in an image of {premise.term.text}.'
            )
