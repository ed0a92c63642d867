"""Questions about what kind of image this is, and about which parts are visible in it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce

from radvqa.questions.intent import Condition, Intent
from radvqa.questions.resolution.slots import (
    Mention,
    Slots,
    UnsupportedQuestionError,
    build_multilabel_choice,
    is_descriptor,
    join_alternatives,
)
from radvqa.questions.tokens import DESCRIPTORS, Token, select_tokens, split_options
from radvqa.questions.vocabulary import describe_image

_UNNAMED_IMAGE = f"{describe_image([])} "


def resolve_visibility(slots: Slots) -> Intent:
    """Resolve "Is the liver visible?". Only a multilabel task can, since the main organ is one of many."""
    deleted = [token for span in slots.clause.deleted_spans for token in span]
    is_bare = not slots.clause.surroundings and all(
        token.has_class("PART", "OR", "COMMA") for token in slots.focus
    )
    if is_bare and not slots.clause.has_auxiliary and not select_tokens(deleted, "IMAGE", "KIND", "HERE"):
        return resolve_description(slots)  # "Chest?", "Head or abdomen?"
    terms = slots.select_terms(select_tokens(slots.focus, "PART", "FUNCTION"), slots.is_multilabel)
    slots.check_cues()
    text = join_alternatives(term.text for term in terms)
    labels = frozenset(label for term in terms for label in term.labels)
    condition = Condition(terms[0].task, labels, frozenset(), f"{text} is visible")
    return slots.build_verification([condition], slots.is_negated(), _get_visibility_wordings(text))


def resolve_description(slots: Slots) -> Intent:
    """Resolve "Is this an axial CT of the head?" or "T1 or T2?"."""
    options = split_options(slots.focus, *DESCRIPTORS)
    if not options or len(options) != len(split_options(slots.focus, *DESCRIPTORS, "IMAGE", "CUE")):
        raise UnsupportedQuestionError("The question has an option that this model cannot check.")
    slots.check_cues()
    if len(options) > 1:
        return _resolve_choice(slots, options)

    mentions = set(_read_mentions(slots, slots.focus))
    conditions: list[Condition] = []
    for name, task in slots.vocabulary.tasks.items():
        own = sorted(
            (m.condition for m in mentions if m.term.task == name), key=lambda condition: condition.text
        )
        conditions += [_intersect(own)] if own and not task.multilabel else own
    terms = [mention.term for mention in mentions]
    if len(terms) == 1 and slots.is_multilabel(terms[0]):
        wordings = _get_visibility_wordings(terms[0].text)
    else:
        wordings = (f"Is this {describe_image(terms)}?", f"Is this not {describe_image(terms)}?")
    return slots.build_verification(conditions, slots.is_negated(), wordings)


def _get_visibility_wordings(text: str) -> tuple[str, str]:
    return f"Is {text} visible?", f"Is {text} not visible?"


def _intersect(conditions: Iterable[Condition]) -> Condition:
    """Return the conjunction of conditions on one single-label task."""
    return reduce(lambda a, b: replace(a, holds=a.holds & b.holds, fails=a.fails | b.fails), conditions)


def _read_mentions(slots: Slots, tokens: Sequence[Token]) -> list[Mention]:
    """Return one mention for each descriptor. A part is the image's main subject if a task has it as one."""
    mentions = []
    for index, token in enumerate(tokens):
        if token.has_class(*DESCRIPTORS):
            terms = slots.get_terms(token, partial(is_descriptor, token=token, neighbors=slots.focus))
            mentions.append(slots.build_mention(min(terms, key=slots.is_multilabel), tokens[:index]))
    return mentions


def _resolve_choice(slots: Slots, options: Sequence[Sequence[Token]]) -> Intent:
    descriptors = select_tokens(slots.focus, *DESCRIPTORS)
    if len(descriptors) == len(options) and all(token.has_class("PART") for token in descriptors):
        terms = slots.select_terms(descriptors, lambda term: "part" in term.roles)
        if slots.is_multilabel(terms[0]):
            return build_multilabel_choice(terms, "Is this {}?")

    described = [_read_mentions(slots, option) for option in options]
    shared = _find_shared_mentions(described)
    slots.premises += shared
    distinct = [[mention for mention in option if mention not in shared] for option in described]
    tasks = {mention.term.task for option in distinct for mention in option}
    if len(tasks) > 1 or not all(distinct) or slots.is_multilabel(distinct[0][0].term):
        raise UnsupportedQuestionError("The options are of different kinds. Send one question about each.")
    (task,) = tasks
    label_sets = {
        " ".join(mention.term.name for mention in option): slots.restrict_to_premises(
            task, _intersect(mention.condition for mention in option).holds
        )
        for option in distinct
    }
    # Where one option contains another, as in "CT or CTA", the narrower one takes their common labels.
    answers = {
        name: labels.difference(
            *(other for key, other in label_sets.items() if key != name and not other > labels)
        )
        for name, labels in sorted(label_sets.items())
    }
    if len(answers) < len(options) or not all(answers.values()):
        raise UnsupportedQuestionError("This model's labels cannot tell the options apart.")
    texts = [describe_image(mention.term for mention in option) for option in distinct]
    noun = _UNNAMED_IMAGE if all(text.startswith(_UNNAMED_IMAGE) for text in texts) else ""
    alternatives = join_alternatives(text.removeprefix(noun) for text in texts)
    return Intent(task, "choose", answers, f"Is this {noun}{alternatives}?")


def _find_shared_mentions(options: Sequence[Sequence[Mention]]) -> list[Mention]:
    """Return what describes every option, as CT does in "contrast or noncontrast CT"."""

    def describes_option(mention: Mention, option: Sequence[Mention]) -> bool:
        rivals = [other.condition for other in option if other.term.task == mention.term.task]
        if mention in option or not rivals:
            return True
        common = _intersect(rivals).holds
        return bool(common & mention.condition.holds) and not mention.condition.holds < common

    candidates = (mention for option in options if len(option) > 1 for mention in option)
    return [mention for mention in candidates if all(describes_option(mention, option) for option in options)]
