"""Defines a new task from the question and the answers of a user's table."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count

from radvqa.errors import InvalidInputError
from radvqa.questions.custom_tasks import is_keyword, is_negated, split_subject
from radvqa.questions.intent import Intent
from radvqa.questions.parser import QuestionParser
from radvqa.questions.terms import TaskVocabulary, Term
from radvqa.questions.vocabulary import Vocabulary, load_base_vocabulary
from radvqa.questions.words import normalize_spelling

_MAX_NAME_WORD_COUNT = 4
_YES_OR_NO_QUESTION = re.compile(
    r"(is|are|was|were|do|does|did|has|have|can|any)\b(?!.*\bor\b)", re.IGNORECASE
)


@dataclass(frozen=True)
class _Subject:
    """What a table's question is about."""

    keywords: str
    question: str  # For a yes or no task, the wording to which yes means that its label is positive.
    terms: Sequence[Term]  # Those of a finding or an organ that is known already.


def is_yes_or_no_question(question: str) -> bool:
    """Return whether the wording alone, on any subject, asks for yes or no."""
    return _YES_OR_NO_QUESTION.match(question) is not None


def define_task(
    vocabulary: Vocabulary, question: str, answers: Iterable[str], name: str | None = None
) -> tuple[Vocabulary, str]:
    """Add a task that answers `question` and its paraphrases.

    Args:
        vocabulary: The vocabulary to extend.
        question: The question as the table words it. If it asks about a known finding or organ, the task
            takes over that term with its synonyms.
        answers: The table's answers. Yes and no give a multilabel task with one label, named as the task.
            Any others become the labels of a single-label task.
        name: The task's name. By default it is made of the question's keywords. If a table has defined a task
            of this name already, the question becomes one more wording of it.

    Returns:
        The extended vocabulary, and the name of the task.

    Raises:
        InvalidInputError: The question has no keywords, or does not fit the task of that name.
    """
    question = " ".join(question.split())
    labels = {normalize_spelling(answer): " ".join(answer.split()) for answer in answers}
    is_yes_or_no = labels.keys() <= {"yes", "no"}
    subject = _find_subject(question, is_yes_or_no)
    name = name or _choose_name(vocabulary, subject, question, is_yes_or_no)
    if not name or not normalize_spelling(question):
        raise InvalidInputError("bad_question", f"The question '{question}' names nothing to learn.")

    task = vocabulary.tasks.get(name)
    if task is None:
        task = TaskVocabulary(question=subject.question, multilabel=is_yes_or_no, examples=(question,))
    elif not task.wordings or task.multilabel != is_yes_or_no:
        raise InvalidInputError(
            "bad_question", f"The question '{question}' does not fit the task '{name}'. Give it another name."
        )
    task = task.model_copy(update={"wordings": tuple(dict.fromkeys((*task.wordings, question)))})
    terms = [
        term.model_copy(update={"task": name, "labels": (name,), "has_side": False}) for term in subject.terms
    ]
    extended = vocabulary.replace_fields(
        tasks=vocabulary.tasks | {name: task},
        terms=(*(term for term in terms if term not in vocabulary.terms), *vocabulary.terms),
    )
    return extended.add_labels(name, [name] if is_yes_or_no else sorted(labels.values())), name


def _find_subject(question: str, is_yes_or_no: bool) -> _Subject:
    base = load_base_vocabulary()
    # The question's own words must not be taken for typos of known ones.
    parser = QuestionParser(base.replace_fields(lookalikes=normalize_spelling(question).split()))
    wording = question[:1].upper() + question[1:]
    intent = parser.parse(question)
    if is_yes_or_no and isinstance(intent, Intent) and (terms := _find_known_terms(base, intent)):
        term = terms[0]
        if intent.positive_answer == "no":
            wording = f"Is there {term.text}?" if "finding" in term.roles else f"Is {term.text} visible?"
        return _Subject(term.labels[0], wording, terms)
    _, tokens = split_subject(parser.reduce_text(question).tokens)
    keywords = " ".join(token.text for token in tokens if is_keyword(token))
    return _Subject(keywords, f"Is there {keywords}?" if is_yes_or_no and is_negated(tokens) else wording, [])


def _find_known_terms(vocabulary: Vocabulary, intent: Intent) -> list[Term]:
    """Return the terms of the one finding or organ that `intent` verifies, if it does just that."""
    if (
        intent.operation != "verify"
        or intent.side
        or intent.also
        or not vocabulary.tasks[intent.task].multilabel
    ):
        return []
    labels = tuple(frozenset[str]().union(*intent.answers.values()))
    terms = (term for term in vocabulary.terms if (term.task, term.labels) == (intent.task, labels))
    return list(terms) if len(labels) == 1 else []


def _choose_name(vocabulary: Vocabulary, subject: _Subject, question: str, is_yes_or_no: bool) -> str:
    """Return a name made of the keywords, with a number appended if another question's task has it."""
    stem = "_".join(normalize_spelling(subject.keywords).split()[:_MAX_NAME_WORD_COUNT])

    def is_usable(name: str) -> bool:
        task = vocabulary.tasks.get(name)
        if task is None:
            return True
        is_same = question in task.wordings or bool(subject.terms and task.wordings)
        return is_same and task.multilabel == is_yes_or_no

    return stem and next(filter(is_usable, chain([stem], (f"{stem}_{number}" for number in count(2)))))
