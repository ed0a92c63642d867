"""Accuracy and BLEU as the official VQA-Med evaluator computes them, quirks included.

The evaluator ran on NLTK 3.2.2. Later versions give a perfect run a BLEU of 0.204, so NLTK is not used.
"""

import math
import re
import string
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import snowballstemmer

PUNCTUATION_MARKS = ';/[]"{}()=+\\_-><@`,?!'
NUMBER_WORDS = "zero one two three four five six seven eight nine ten"
DIGITS = {word: str(number) for number, word in enumerate(NUMBER_WORDS.split())} | {"none": "0"}
ARTICLES = {"a", "an", "the"}

# NLTK's English list, without the entries that hold an apostrophe: punctuation is gone by then.
STOP_WORDS_TEXT = """
i me my myself we our ours ourselves you your yours yourself yourselves he him his himself she her hers
herself it its itself they them their theirs themselves what which who whom this that these those am is are
was were be been being have has had having do does did doing a an the and but if or because as until while
of at by for with about against between into through during before after above below to from up down in out
on off over under again further then once here there when where why how all any both each few more most
other some such no nor not only own same so than too very s t can will just don should now d ll m o re ve y
ain aren couldn didn doesn hadn hasn haven isn ma mightn mustn needn shan shouldn wasn weren won wouldn
"""
STOP_WORDS = frozenset(STOP_WORDS_TEXT.split())
MAX_NGRAM = 4
# ASCII punctuation is deleted. NLTK's stemmer then reads a curly apostrophe as a straight one.
STEMMING_TRANSLATION = str.maketrans("\u2018\u2019\u201b", "'''", string.punctuation)


def is_accurate(answer: str, references: Sequence[str]) -> bool:
    return normalize_answer(answer) in map(normalize_answer, references)


def compute_bleu(answer: str, references: Sequence[str]) -> float:
    return max(
        _compute_sentence_bleu(_stem_words(answer), _stem_words(reference)) for reference in references
    )


@lru_cache(maxsize=2**14)
def normalize_answer(text: str) -> str:
    """Return the form in which accuracy compares two answers."""
    has_digit_group = re.search(r"\d,\d", text) is not None
    replacements = {
        ord(mark): "" if has_digit_group or f"{mark} " in text or f" {mark}" in text else " "
        for mark in PUNCTUATION_MARKS
    }
    words = re.sub(r"\.(?!\d)", "", text.translate(replacements)).lower().split()
    return " ".join(DIGITS.get(word, word) for word in words if word not in ARTICLES)


@lru_cache(maxsize=2**14)
def _stem_words(text: str) -> tuple[str, ...]:
    words = text.lower().translate(STEMMING_TRANSLATION).split()
    return tuple(
        snowballstemmer.stemmer("english").stemWords([word for word in words if word not in STOP_WORDS])
    )


def _compute_sentence_bleu(answer: tuple[str, ...], reference: tuple[str, ...]) -> float:
    if not answer and not reference:
        return 1.0
    if not set(answer) & set(reference):
        return 0.0
    score = min(1.0, math.exp(1 - len(reference) / len(answer)))  # The brevity penalty.
    for length in range(1, MAX_NGRAM + 1):
        ngrams = _count_ngrams(answer, length)
        shared_count = (ngrams & _count_ngrams(reference, length)).total()
        if not shared_count:
            break
        score *= (shared_count / ngrams.total()) ** (1 / MAX_NGRAM)
    return score


def _count_ngrams(words: tuple[str, ...], length: int) -> Counter[tuple[str, ...]]:
    return Counter(words[start : start + length] for start in range(len(words) - length + 1))
