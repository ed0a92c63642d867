"""Turns a clause into an intent: fills its slots from the terms, and applies its polarity."""

from collections.abc import Callable
from dataclasses import replace

from radvqa.questions.grammar import Clause, FrameKind
from radvqa.questions.intent import Intent
from radvqa.questions.resolution import descriptions, findings, open_questions, states
from radvqa.questions.resolution.slots import Slots, UnsupportedQuestionError
from radvqa.questions.tokens import select_tokens
from radvqa.questions.vocabulary import Vocabulary

__all__ = ["UnsupportedQuestionError", "resolve_clause"]


def _resolve_presence(slots: Slots) -> Intent:
    """Resolve "Is there an effusion?", or "Is there an abnormality?", which has the same frames."""
    names_finding = bool(select_tokens(slots.focus, "FINDING"))
    return findings.resolve_presence(slots) if names_finding else states.resolve_state(slots)


_RESOLVERS: dict[FrameKind, Callable[[Slots], Intent]] = {
    "state": states.resolve_state,
    "locate": findings.resolve_location,
    "present_or_absent": findings.resolve_present_or_absent,
    "finding_choice": findings.resolve_choice,
    "presence": _resolve_presence,
    "visibility": descriptions.resolve_visibility,
    "description": descriptions.resolve_description,
    "identify": open_questions.resolve_open_question,
}


def resolve_clause(clause: Clause, vocabulary: Vocabulary) -> Intent:
    """Return what a clause asks, or raise `UnsupportedQuestionError`."""
    slots = Slots(clause, vocabulary)
    intent = _RESOLVERS[clause.kind](slots)
    if intent.operation != "verify" and slots.is_negated():
        raise UnsupportedQuestionError("Only a yes or no question can be negated.")
    premises = {mention.condition for mention in slots.premises}
    return replace(intent, premises=tuple(sorted(premises, key=lambda premise: (premise.task, premise.text))))
