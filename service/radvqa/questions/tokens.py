"""The tokens of a question, and the groups of word classes that decide its meaning."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from radvqa.questions.terms import Facet, Term

DESCRIPTORS = ("KIND", "PROPERTY", "AGENT", "PART")
NEGATIONS = (
    *("NOT", "NO", "NON", "NOTHING", "DENIAL", "OTHER_THAN"),
    *("ABSENT", "WITHHELD", "UNSEEN", "FREE_OF", "EXCLUDE", "EXCLUDED", "RULE"),
)
_HISTORY_CLASSES = frozenset({"HISTORY", "DETAIL"})
_SEPARATORS = ("OR", "COMMA", "STOP", "QUESTION_MARK")


@dataclass(frozen=True, eq=False)
class Token:
    """One phrase of a question.

    Attributes:
        text: The phrase, in lower case.
        classes: Its word classes. Empty for a word that is not known, or is out of scope.
        terms: The terms that it names, at most one for each task.
        cued_tasks: The tasks whose open question it can ask.
        facet: The facet whose open question it asks.
        objection: Why a question with this phrase is out of scope.
    """

    text: str
    classes: frozenset[str] = frozenset()
    terms: tuple[Term, ...] = ()
    cued_tasks: tuple[str, ...] = ()
    facet: Facet | None = None
    objection: str | None = None

    def has_class(self, *classes: str) -> bool:
        """Return whether the token is in any of `classes`."""
        return not self.classes.isdisjoint(classes)

    @property
    def is_unknown(self) -> bool:
        """Whether the phrase means nothing outside a clinical history."""
        return self.classes <= _HISTORY_CLASSES


def select_tokens(tokens: Iterable[Token], *classes: str) -> list[Token]:
    """Return the tokens that are in any of `classes`."""
    return [token for token in tokens if token.has_class(*classes)]


def count_negations(tokens: Sequence[Token]) -> int:
    """Count the tokens that reverse a question. In "without iv contrast" only the agent is reversed."""
    words = [token for token in tokens if not token.has_class("A")]
    return sum(
        token.has_class(*NEGATIONS)
        and not (token.has_class("NO", "WITHOUT") and select_tokens(words[index + 1 : index + 2], "AGENT"))
        for index, token in enumerate(words)
    )


def split_options(tokens: Iterable[Token], *classes: str) -> list[list[Token]]:
    """Split at each "or" and pause, and keep the options that have a token of `classes`."""
    options: list[list[Token]] = [[]]
    for token in tokens:
        if token.has_class(*_SEPARATORS):
            options.append([])
        else:
            options[-1].append(token)
    return [option for option in options if select_tokens(option, *classes)]
