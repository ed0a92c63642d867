"""Says why a question fits no frame, and what to ask instead."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from radvqa.questions.resolution.slots import DOUBLE_NEGATION, TWO_QUESTIONS
from radvqa.questions.tokens import DESCRIPTORS, NEGATIONS, Token, select_tokens
from radvqa.questions.vocabulary import Vocabulary, describe_image

_MAX_QUOTED_COUNT = 3
_MAX_QUOTED_LENGTH = 30


def explain_mismatch(tokens: Sequence[Token], unknown_tokens: Sequence[Token]) -> str:
    """Return a sentence that names the part of a reduced question that no frame accounts for."""
    subjects = [token for token in tokens if token.terms or token.cued_tasks]
    indices = [index for index, token in enumerate(tokens) if token in subjects]
    between_subjects = tokens[indices[0] : indices[-1]] if indices else []
    # A sentence with unknown words before a full stop is more often a preamble than a question.
    if select_tokens(between_subjects, "AND", "QUESTION_MARK", *(() if unknown_tokens else ("STOP",))):
        return TWO_QUESTIONS
    for token in unknown_tokens:
        if token.objection:
            return f'"{token.text}" {token.objection}.'
    unlisted_tokens = [token for token in unknown_tokens if not token.classes]
    if not unlisted_tokens and (history := select_tokens(unknown_tokens, "HISTORY")):
        return f"This model reads only the image, and cannot judge {_quote_tokens(history)}."
    if unknown_tokens:
        return f"This model does not know {_quote_tokens(unlisted_tokens or unknown_tokens)}."
    return _explain_structure(tokens, [token for token in tokens if token in subjects or token.is_unknown])


def _explain_structure(tokens: Sequence[Token], subjects: Sequence[Token]) -> str:
    """Return why a question is declined although each of its words is known."""
    findings = select_tokens(tokens, "FINDING")
    if negations := select_tokens(tokens, *NEGATIONS):
        if len(negations) > 1:
            return DOUBLE_NEGATION
        return f"With {_quote_tokens(negations)}, it is not clear what an answer would mean."
    if select_tokens(tokens, "WHERE"):
        return '"where" asks for a location, and this model tells only the side of a finding.'
    if modals := select_tokens(tokens, "MAY"):
        return f"{_quote_tokens(modals)} asks what is possible or advisable, not what the image shows."
    if not subjects:
        return "The question names nothing that this model can look for."
    if not findings and (sides := select_tokens(tokens, "LEFT", "RIGHT", "BILATERAL", "SIDE")):
        return f"{_quote_tokens(sides)} asks about a side, which this model tells only for a named finding."
    if findings and select_tokens(tokens, "WH", "HOW", "TYPE", "ACUTE", "FAULT"):
        return f"This model reports whether there is {_quote_tokens(findings)}, and cannot characterize it."
    return f"It is not clear what the question asks about {_quote_tokens(subjects)}."


def suggest_question(tokens: Sequence[Token], vocabulary: Vocabulary, custom_task: str | None) -> str:
    """Return a sentence that offers the question of `custom_task`, or else the one nearest to `tokens`."""
    questions = chain(
        [vocabulary.tasks[custom_task].question] if custom_task else [],
        _list_related_questions(tokens, vocabulary),
        (example for task in vocabulary.labels for example in vocabulary.get_examples(task)),
    )
    return f'Ask instead, for example: "{next(questions, None)}"'


def _quote_tokens(tokens: Iterable[Token]) -> str:
    texts = list(dict.fromkeys(token.text[:_MAX_QUOTED_LENGTH] for token in tokens))
    return ", ".join(f'"{text}"' if text.isprintable() else ascii(text) for text in texts[:_MAX_QUOTED_COUNT])


def _list_related_questions(tokens: Sequence[Token], vocabulary: Vocabulary) -> Iterator[str]:
    """Yield questions about what `tokens` name, the most specific first."""
    tasks = {name: vocabulary.tasks[name] for name in vocabulary.labels}
    terms = [
        term
        for token in tokens
        for term in token.terms
        if term.askable and term.labels and term.task in tasks
    ]
    located_tasks = (
        {task.side_of for task in tasks.values()} if select_tokens(tokens, "WHERE", "SIDE") else set()
    )
    for term in terms:
        if "finding" in term.roles and not term.requires_site:
            asks_side = term.has_side and term.task in located_tasks
            yield f"Which side is the {term.name} on?" if asks_side else f"Is there {term.text}?"
    for token in tokens:
        if not token.has_class(*DESCRIPTORS):
            yield from (tasks[name].question for name in token.cued_tasks if name in tasks)
    for term in terms:
        if "part" in term.roles and tasks[term.task].multilabel:
            yield f"Is {term.text} visible?"
    for term in terms:
        yield f"Is this {describe_image([term])}?" if term.describes_image else tasks[term.task].question
