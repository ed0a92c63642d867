"""Parses a question into an intent, in terms of a bundle's vocabulary."""

from radvqa.questions.definition import define_task, is_yes_or_no_question
from radvqa.questions.intent import Condition, Declined, Intent, Operation
from radvqa.questions.parser import QuestionParser, TermMatch
from radvqa.questions.terms import TaskVocabulary, Term
from radvqa.questions.vocabulary import (
    Meanings,
    Vocabulary,
    build_vocabulary,
    load_base_vocabulary,
    merge_vocabularies,
)
from radvqa.questions.words import normalize_spelling

__all__ = [
    "Condition",
    "Declined",
    "Intent",
    "Meanings",
    "Operation",
    "QuestionParser",
    "TaskVocabulary",
    "Term",
    "TermMatch",
    "Vocabulary",
    "build_vocabulary",
    "define_task",
    "is_yes_or_no_question",
    "load_base_vocabulary",
    "merge_vocabularies",
    "normalize_spelling",
]
