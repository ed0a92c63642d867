"""What every kind of question needs to be resolved: terms, premises, polarity and answers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Self

from radvqa.questions.grammar import Clause
from radvqa.questions.intent import Condition, Intent
from radvqa.questions.terms import Term
from radvqa.questions.tokens import DESCRIPTORS, Token, count_negations, select_tokens
from radvqa.questions.vocabulary import Vocabulary, describe_image

TWO_QUESTIONS = "The text has two questions in one. Send them as separate questions."
DOUBLE_NEGATION = "The question has a double negation."


class UnsupportedQuestionError(Exception):
    """The question cannot be answered. The message says which part of it is the cause."""


@dataclass(frozen=True)
class Mention:
    """A term in a question, with what it states there."""

    term: Term
    condition: Condition

    def reverse(self, text: str) -> Self:
        """Return the mention of the opposite, as in "without iv contrast". `text` is its wording."""
        term = self.term.model_copy(update={"name": f"no {self.term.name}", "text": text})
        clause = f"this is {describe_image([term])}"
        condition = Condition(term.task, self.condition.fails, self.condition.holds, clause)
        return replace(self, term=term, condition=condition)


def join_alternatives(texts: Iterable[str]) -> str:
    """Return "a, b or c", in an order that does not depend on the question's."""
    *others, last = sorted(set(texts))
    return f"{', '.join(others)} or {last}" if others else last


class Slots:
    """One clause, read in terms of a vocabulary. Resolvers add to `premises`."""

    def __init__(self, clause: Clause, vocabulary: Vocabulary) -> None:
        self.clause = clause
        self.focus = clause.focus
        self.vocabulary = vocabulary
        self.premises: list[Mention] = []
        for span in clause.deleted_spans:
            self._add_statement(span)
        if clause.kind != "locate":  # In "Which lung has the effusion?" the lung is the finding's site.
            self.add_premises(
                list(takewhile(lambda token: not token.has_class("INSTEAD"), clause.surroundings))
            )

    def is_available(self, term: Term) -> bool:
        """Return whether the bundle has labels that decide a term."""
        return term.task in self.vocabulary.labels and bool(term.labels)

    def is_multilabel(self, term: Term) -> bool:
        return self.vocabulary.tasks[term.task].multilabel

    def is_negated(self, implied_count: int = 0) -> bool:
        """Return the polarity. `implied_count` is the number of negations inside terms, as in "intact"."""
        denials = select_tokens(self.clause.surroundings, "DENIAL")
        count = count_negations(self.focus) + len(denials) + implied_count
        if count > 1:
            raise UnsupportedQuestionError(DOUBLE_NEGATION)
        return count == 1

    def select_terms(self, tokens: Sequence[Token], accepts: Callable[[Term], bool]) -> list[Term]:
        """Return one accepted term for each token, all of the first task that has one for each."""
        candidates = [{term.task: term for term in self.get_terms(token, accepts)} for token in tokens]
        for task in candidates[0]:
            if all(task in terms for terms in candidates):
                return [terms[task] for terms in candidates]
        raise UnsupportedQuestionError(
            "The question names things of different kinds. Send one question about each."
        )

    def get_terms(self, token: Token, accepts: Callable[[Term], bool]) -> list[Term]:
        """Return the accepted terms of a token that can be asked about. There is at least one."""
        terms = [term for term in token.terms if term.askable and self.is_available(term) and accepts(term)]
        if not terms:
            raise UnsupportedQuestionError(f'This model was not trained to answer this about "{token.text}".')
        return terms

    def build_mention(self, term: Term, preceding: Sequence[Token] = ()) -> Mention:
        """Return what a term states. An agent is reversed when `preceding` ends in "without" or "no"."""
        mention = Mention(term, self.vocabulary.build_condition(term))
        last = [token for token in preceding if not token.has_class("A")][-1:]
        if "agent" in term.roles and select_tokens(last, "WITHOUT", "NO"):
            return mention.reverse(f"without {term.text.removeprefix('with ')}")
        return mention

    def add_premises(self, tokens: Sequence[Token]) -> None:
        """Take the descriptors among `tokens` for granted."""
        self.premises += self._read_premises(tokens)

    def restrict_to_premises(self, task: str, labels: frozenset[str]) -> frozenset[str]:
        """Return the `labels` that contradict no premise."""
        conditions = (mention.condition for mention in self.premises)
        return labels.difference(*(condition.fails for condition in conditions if condition.task == task))

    def check_cues(self) -> None:
        """Reject a clause such as "Is the plane CT?", whose noun does not belong to what it names."""
        # Tasks with one role share their nouns: an organ is the image's subject, or is visible in it.
        tasks = self.vocabulary.tasks
        subjects = {tasks[term.task].role or term.task for token in self.focus for term in token.terms}
        for token in select_tokens((*self.focus, *self.clause.surroundings), "CUE"):
            cued = {tasks[task].role or task for task in token.cued_tasks}
            if cued.isdisjoint(subjects) and not token.has_class("IMAGE", "POSITION", *DESCRIPTORS):
                raise UnsupportedQuestionError(f'"{token.text}" does not fit the rest of the question.')

    def build_verification(
        self, conditions: Sequence[Condition], is_negated: bool, wordings: tuple[str, str]
    ) -> Intent:
        """Return the question whether all `conditions` hold. `wordings` are it and its negation."""
        condition, *also = conditions
        positive, negative = ("no", "yes") if is_negated else ("yes", "no")
        answers = {positive: condition.holds, negative: condition.fails}
        task = self.vocabulary.tasks[condition.task]
        if not task.multilabel:
            answers = {
                text: self.restrict_to_premises(condition.task, labels) for text, labels in answers.items()
            }
            if not all(answers.values()):
                raise UnsupportedQuestionError(
                    "This model's labels cannot tell yes from no for this question."
                )
        elif task.wordings:
            wordings = (task.question, _negate_question(task.question))
        return Intent(condition.task, "verify", answers, wordings[is_negated], positive, tuple(also))

    def _read_premises(self, tokens: Sequence[Token]) -> list[Mention]:
        """Return what an image reference states. A statement that no task can check is left out."""
        return [
            self.build_mention(term, tokens[:index])
            for index, token in enumerate(tokens)
            for term in token.terms
            if is_descriptor(term, token, tokens) and self.is_available(term)
            if not self.is_multilabel(term) or len(term.labels) == 1
        ]

    def _add_statement(self, tokens: Sequence[Token]) -> None:
        """Take a deleted span for granted, such as "in this CT" or "It is not a CT."."""
        mentions = self._read_premises(tokens)
        if mentions and select_tokens(tokens, "NOT"):
            if len(mentions) > 1 or self.is_multilabel(mentions[0].term):
                raise UnsupportedQuestionError("The negated statement before the question is ambiguous.")
            term, condition = mentions[0].term, mentions[0].condition
            text = f"this is not {describe_image([term])}"
            mentions = [
                Mention(term, replace(condition, holds=condition.fails, fails=condition.holds, text=text))
            ]
        self.premises += mentions


def is_descriptor(term: Term, token: Token, neighbors: Sequence[Token]) -> bool:
    """Return whether a token's term describes the image. "GI" is an agent beside agents, and else a part."""
    if token.has_class("AGENT") and token.has_class("PART"):
        return ("agent" if len(select_tokens(neighbors, "AGENT")) > 1 else "part") in term.roles
    return term.describes_image


def _negate_question(question: str) -> str:
    """Return the opposite of a user's yes or no question, whatever its grammar."""
    if question.startswith("Is there ") and question.endswith("?"):
        return f"Can {question.removeprefix('Is there ').removesuffix('?')} be ruled out?"
    return f'Is the answer to "{question}" no?'


def build_multilabel_choice(terms: Sequence[Term], question: str) -> Intent:
    """Return the choice among terms of one multilabel task. `question` has `{}` for the options."""
    answers = {
        term.labels[0] if len(term.labels) == 1 else term.name: frozenset(term.labels) for term in terms
    }
    labels = [label for term in terms for label in term.labels]
    if len(set(labels)) < len(labels):
        raise UnsupportedQuestionError("The options overlap.")
    wording = question.format(join_alternatives(term.text for term in terms))
    return Intent(terms[0].task, "choose", dict(sorted(answers.items())), wording)
