"""Recognizes the questions of tasks that a user's table defines, in the table's words or in others.

Such a task is known by the keywords of its wordings. Where a question has just those keywords, they become
one token, and the ordinary frames read the rest: "Is there a chest drain?" also answers "Any chest drains?"
and "Can a drain in the chest be ruled out?".
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from radvqa.questions.grammar import Reduction
from radvqa.questions.intent import Intent
from radvqa.questions.terms import Term
from radvqa.questions.tokens import DESCRIPTORS, NEGATIONS, Token, count_negations, select_tokens
from radvqa.questions.vocabulary import Vocabulary
from radvqa.questions.words import normalize_spelling

Keywords = tuple[str, ...]

_ATTRIBUTE_CLASSES = frozenset({"FINDING", "ATTRIBUTE"})
_OPTION_CLASSES = frozenset({"PROPERTY"})
_CUE_CLASSES = frozenset({"CUE"})
CUSTOM_CLASS_SETS = frozenset({_ATTRIBUTE_CLASSES, _OPTION_CLASSES, _CUE_CLASSES})

# The word classes that frames consume. Every other token is a keyword.
_STRUCTURAL_CLASSES = (
    *("A", "THE", "THIS", "EITHER", "IT", "THERE", "YOU", "ME", "PATIENT", "ANYTHING", "WH"),
    *("HAVE", "CAN", "DID", "SEE", "SEEN", "SHOW", "SUGGEST", "NAME", "VIEWING"),
    *("IN", "OF", "WITH", "TO", "OUT", "OR", "COMMA", "STOP", "QUESTION_MARK"),
    *("TYPE", "OPTIONS", "IMAGE", "EVIDENCE", *NEGATIONS),
)
_LINKING_CLASSES = ("A", "THE", "IN", "OF", "WITH", "NOT")


def _get_keywords(tokens: Sequence[Token]) -> Keywords:
    """Return the stem of each token that carries content."""
    return tuple(stem for token in tokens if is_keyword(token) for stem in _get_stems(token))


def is_keyword(token: Token) -> bool:
    """Return whether a token carries content. "Without" does, as in "a fracture without displacement"."""
    is_content = bool(token.terms or token.cued_tasks) or token.has_class("WITHOUT")
    return is_content or not token.has_class(*_STRUCTURAL_CLASSES)


def is_negated(tokens: Sequence[Token]) -> bool:
    """Return whether the tokens around the keywords reverse a yes or no question."""
    return count_negations([token for token in tokens if not is_keyword(token)]) % 2 == 1


def split_subject(tokens: Sequence[Token]) -> tuple[Sequence[Token], Sequence[Token]]:
    """Split off a leading reference to the image, such as "this chest x-ray", which has no keywords."""
    length = 0
    if tokens and tokens[0].has_class("THE", "THIS"):
        modifiers = takewhile(lambda token: token.has_class(*DESCRIPTORS, "IMAGE", "SETUP"), tokens[1:])
        heads = [index for index, token in enumerate(modifiers, 1) if token.has_class("KIND", "IMAGE")]
        length = heads[-1] + 1 if heads else 0
    return tokens[:length], tokens[length:]


def _get_stems(token: Token) -> list[str]:
    """Return a token's words in the singular. Synonyms of one label, such as "ptx", share its stem."""
    named = [term for term in token.terms if term.askable and term.labels == (term.name,)]
    words = (
        named[0].name if named and token.has_class("FINDING", "PART", "PROPERTY") else token.text
    ).split()
    return [
        word[:-3] + "y" if word.endswith("ies") else word.removesuffix("s").removesuffix("e")
        for word in words
    ]


def _is_rotation(keywords: Keywords, other: Keywords) -> bool:
    """Accept "fracture (of the) left rib" for "left rib fracture", but not "B above A" for "A above B"."""
    return any(keywords[index:] + keywords[:index] == other for index in range(len(keywords)))


@dataclass(frozen=True)
class _Wording:
    text: str
    task: str
    keywords: Keywords
    is_negated: bool
    options: dict[Keywords, Term]  # Empty for a yes or no question.


class CustomTasks:
    """The wordings of a vocabulary's user-defined tasks."""

    def __init__(self, vocabulary: Vocabulary, reduce_text: Callable[[str], Reduction]) -> None:
        """`reduce_text` tokenizes a question and applies the grammar's reductions."""
        self._vocabulary = vocabulary
        self._wordings: list[_Wording] = []
        self._text_to_wording: dict[str, _Wording] = {}
        for name, task in vocabulary.tasks.items():
            labels = () if task.multilabel or not task.wordings else vocabulary.labels[name]
            options = {
                _get_all_stems(reduce_text(label).tokens): _build_option(name, label) for label in labels
            }
            for text in task.wordings:
                tokens = _replace_options(split_subject(reduce_text(text).tokens)[1], options)
                keywords = _get_keywords([token for token in tokens if not _is_option(token, name)])
                wording = _Wording(text, name, keywords, is_negated(tokens), options)
                self._wordings.append(wording)
                self._text_to_wording[normalize_spelling(text)] = wording

    def find_verbatim(self, question: str) -> Intent | None:
        """Return the intent of a question that a table has word for word, whatever its grammar."""
        wording = self._text_to_wording.get(normalize_spelling(question)) if self._wordings else None
        if wording is None:
            return None
        task, labels = self._vocabulary.tasks[wording.task], frozenset(self._vocabulary.labels[wording.task])
        if not task.multilabel:
            answers = self._vocabulary.get_label_answers(wording.task, labels)
            return Intent(wording.task, "identify", answers, task.question)
        positive, negative = ("no", "yes") if wording.is_negated else ("yes", "no")
        return Intent(
            wording.task, "verify", {positive: labels, negative: frozenset()}, wording.text, positive
        )

    def find_related_task(self, tokens: Sequence[Token]) -> str | None:
        """Return the first task with a keyword among those of `tokens` that no built-in task knows."""
        stems = set(_get_all_stems([token for token in tokens if token.is_unknown]))
        return next(
            (wording.task for wording in self._wordings if stems.intersection(wording.keywords)), None
        )

    def select_unknown_tokens(self, tokens: Sequence[Token]) -> list[Token]:
        """Return the tokens that neither the vocabulary's terms nor these wordings account for."""
        return [token for token in tokens if token.is_unknown and not self.find_related_task([token])]

    def rewrite(self, reduction: Reduction) -> Iterator[Reduction]:
        """Yield the question with its keywords replaced, once for each wording that has them."""
        subject, predicate = split_subject(reduction.tokens)
        for wording in self._wordings:
            rewrite_tokens = self._rewrite_choice if wording.options else self._rewrite_verification
            if tokens := rewrite_tokens(predicate, wording):
                yield replace(reduction, tokens=[*subject, *tokens])

    def _rewrite_verification(self, tokens: Sequence[Token], wording: _Wording) -> list[Token] | None:
        """Return `tokens` with the wording's keywords as one finding, or None if their keywords differ."""
        # The frames consume the qualifiers in "Is there an obvious drain in place?".
        qualifiers = [
            token
            for token in select_tokens(tokens, "HEDGE", "IN_PLACE")
            if set(_get_stems(token)).isdisjoint(wording.keywords)
        ]
        indices = [
            index for index, token in enumerate(tokens) if is_keyword(token) and token not in qualifiers
        ]
        if not _is_rotation(_get_all_stems([tokens[index] for index in indices]), wording.keywords):
            return None
        start, end = indices[0], indices[-1] + 1
        inside = tokens[start:end]
        links = [token for token in inside if not is_keyword(token)]
        if not all(token.has_class(*_LINKING_CLASSES, "SEEN") for token in links):
            return None
        text = " ".join(token.text for token in inside)
        labels = self._vocabulary.labels[wording.task]
        # "Is the tube not misplaced?" has its negation between the keywords.
        negates = is_negated(inside)
        term = Term(
            name=text, task=wording.task, roles=("finding",), text=text, labels=labels, negates=negates
        )
        return [*tokens[:start], Token(text, _ATTRIBUTE_CLASSES, (term,)), *tokens[end:]]

    def _rewrite_choice(self, tokens: Sequence[Token], wording: _Wording) -> list[Token] | None:
        """Return `tokens` with each label as one option, and the keywords of the wording as one cue."""
        tokens = _replace_options(tokens, wording.options)
        other_tokens = [token for token in tokens if not _is_option(token, wording.task)]
        keywords = _get_keywords(other_tokens)
        # "Mild or severe?" needs no keyword, and an open question needs all of them.
        names_option = len(other_tokens) < len(tokens)
        if not (
            set(keywords) <= set(wording.keywords)
            if names_option
            else _is_rotation(keywords, wording.keywords)
        ):
            return None
        indices = [index for index, token in enumerate(tokens) if token in other_tokens and is_keyword(token)]
        if not indices:
            return list(tokens)
        start, end = indices[0], indices[-1] + 1
        if any(_is_option(token, wording.task) or token.has_class(*NEGATIONS) for token in tokens[start:end]):
            return None
        cue = Token(tokens[start].text, _CUE_CLASSES, cued_tasks=(wording.task,))
        return [*tokens[:start], cue, *tokens[end:]]


def _build_option(task: str, label: str) -> Term:
    return Term(name=label, task=task, roles=("property",), text=f'of the class "{label}"', labels=(label,))


def _get_all_stems(tokens: Sequence[Token]) -> Keywords:
    return tuple(stem for token in tokens for stem in _get_stems(token))


def _is_option(token: Token, task: str) -> bool:
    return token.classes == _OPTION_CLASSES and token.terms[0].task == task


def _replace_options(tokens: Sequence[Token], options: dict[Keywords, Term]) -> list[Token]:
    """Replace each longest run of tokens that spells a label with one token for it."""
    max_length = max(map(len, options), default=0)
    replaced, start = [], 0
    while start < len(tokens):
        ends = range(min(len(tokens), start + max_length), start, -1)
        end = next((end for end in ends if _get_all_stems(tokens[start:end]) in options), None)
        if end is None:
            replaced.append(tokens[start])
        else:
            term = options[_get_all_stems(tokens[start:end])]
            replaced.append(Token(term.name, _OPTION_CLASSES, (term,)))
        start = end or start + 1
    return replaced
