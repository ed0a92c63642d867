"""Turns text into tokens: corrects typos, expands abbreviations and finds the longest known phrases."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from rapidfuzz import process
from rapidfuzz.distance import OSA

from radvqa.questions.grammar import load_grammar_tables
from radvqa.questions.tokens import Token
from radvqa.questions.vocabulary import Vocabulary
from radvqa.questions.words import split_phrases, split_words

Phrase = tuple[str, ...]

_PLAIN_PHRASE = re.compile(r"[a-z0-9 ]+")
_AGE = re.compile(r"\d{1,3}(?:[mf]|yo[mf]?)")
_MIN_EDITED_LENGTH = 5
_CORRECTED_CLASSES = ("IMAGE", "SEEN", "EVIDENCE", "PATIENT", "ANYTHING")


def _get_anagram_key(word: str) -> str:
    return word[0] + "".join(sorted(word[1:]))


def _split_phrase(text: str) -> Phrase:
    # The tables have thousands of phrases, and most need none of the rewrites.
    return tuple(text.split() if _PLAIN_PHRASE.fullmatch(text) else split_words(text))


@cache
def _load_english_tokens() -> dict[Phrase, Token]:
    tables = load_grammar_tables()
    objections = {
        phrase: group["reason"]
        for group in tables["out_of_scope"]
        for phrase in split_phrases(group["phrases"])
    }
    classes: dict[str, set[str]] = defaultdict(set, {",": {"COMMA"}})
    for name, phrases in tables["classes"].items():
        for phrase in split_phrases(phrases):
            classes[phrase].add(name)
    return {
        _split_phrase(phrase): Token(phrase, frozenset(classes[phrase]), objection=objections.get(phrase))
        for phrase in (*objections, *classes)
    }


def _build_unlisted_token(word: str) -> Token:
    """Return the token of a word that no table lists. An age or a number can be part of a history."""
    if _AGE.fullmatch(word):
        return Token(word, frozenset({"HISTORY"}))
    return Token(word, frozenset({"DETAIL"} if word.isdigit() else ()))


def _build_tokens(vocabulary: Vocabulary) -> dict[Phrase, Token]:
    """Return the English phrases, joined with the vocabulary's terms and cues."""
    tokens = dict(_load_english_tokens())

    def extend_token(text: str, classes: Sequence[str]) -> tuple[Phrase, Token]:
        phrase = _split_phrase(text)
        token = tokens.get(phrase, Token(text))
        return phrase, replace(token, classes=token.classes.union(classes), objection=None)

    for term in vocabulary.terms:
        for text in (term.name, *term.phrases):
            phrase, token = extend_token(text, [role.upper() for role in term.roles])
            if all(other.task != term.task for other in token.terms):
                tokens[phrase] = replace(token, terms=(*token.terms, term))
    for task, task_vocabulary in vocabulary.tasks.items():
        for text in task_vocabulary.cues:
            phrase, token = extend_token(text, ["CUE"])
            tokens[phrase] = replace(token, cued_tasks=(*token.cued_tasks, task))
    for facet in vocabulary.facets:
        for text in facet.cues:
            phrase, token = extend_token(text, ["CUE"])
            tokens[phrase] = replace(token, cued_tasks=(facet.task,), facet=facet)
    return tokens


def _split_longest(
    words: Sequence[str], phrases: Mapping[Phrase, object], max_length: int
) -> Iterator[Phrase]:
    """Split `words` from the left into the longest of `phrases`, and single words where none fits."""
    start = 0
    while start < len(words):
        ends = range(min(len(words), start + max_length), start + 1, -1)
        end = next((end for end in ends if tuple(words[start:end]) in phrases), start + 1)
        yield tuple(words[start:end])
        start = end


class Lexer:
    """Tokenizes text with the English word classes and one vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._tokens = _build_tokens(vocabulary)
        expansions = load_grammar_tables()["contractions"] | vocabulary.abbreviations
        self._expansions = {_split_phrase(short): _split_phrase(full) for short, full in expansions.items()}
        self._max_length = max(map(len, (*self._tokens, *self._expansions)))
        self.class_sets = frozenset({frozenset[str](), *(token.classes for token in self._tokens.values())})

        known_words = {word for phrase in (*self._tokens, *self._expansions) for word in phrase}
        wordings = (wording for task in vocabulary.tasks.values() for wording in task.wordings)
        custom_words = {word for wording in wordings for word in split_words(wording)} - known_words
        known_words |= custom_words
        self._correct_words = known_words.union(vocabulary.lookalikes)
        self._anagrams: dict[str, list[str]] = defaultdict(list)
        for word in sorted(known_words):
            self._anagrams[_get_anagram_key(word)].append(word)
        # People seldom mistype the first letter, and a drain is not a brain.
        self._term_words_by_initial: dict[str, list[str]] = defaultdict(list)
        term_phrases = (
            phrase
            for phrase, token in self._tokens.items()
            if token.terms or token.cued_tasks or token.has_class(*_CORRECTED_CLASSES)
        )
        for word in sorted(custom_words.union(*term_phrases)):
            if len(word) >= _MIN_EDITED_LENGTH:
                self._term_words_by_initial[word[0]].append(word)

    def tokenize(self, words: Sequence[str]) -> list[Token]:
        """Return the tokens of the output of `split_words`."""
        corrected = [self.correct_spelling(word) for word in words]
        expanded = [
            word
            for phrase in _split_longest(corrected, self._expansions, self._max_length)
            for word in self._expansions.get(phrase, phrase)
        ]
        phrases = _split_longest(expanded, self._tokens, self._max_length)
        return [self._tokens.get(phrase) or _build_unlisted_token(phrase[0]) for phrase in phrases]

    def correct_spelling(self, word: str) -> str:
        """Return the known word that `word` is a typo of, or `word` itself.

        Any word may have two adjacent letters swapped. One other edit is undone in a long word with a
        meaning of its own: "top" is not a typo of "to". Two edits would make pneumonitis a pneumonia.
        """
        if word in self._correct_words or not word.isalpha():
            return word
        candidates = self._anagrams.get(_get_anagram_key(word), [])
        if len(word) >= _MIN_EDITED_LENGTH:
            candidates = [*candidates, *self._term_words_by_initial.get(word[0], [])]
        nearest = process.extractOne(word, candidates, scorer=OSA.distance, score_cutoff=1)
        return nearest[0] if nearest else word
