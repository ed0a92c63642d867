"""Parses a question into an intent, or declines it with a reason."""

import hashlib
import secrets
import threading
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from radvqa.questions.classifier import QuestionClassifier, get_question_class
from radvqa.questions.custom_tasks import CUSTOM_CLASS_SETS, CustomTasks
from radvqa.questions.grammar import Reduction, create_grammar
from radvqa.questions.intent import Declined, Intent
from radvqa.questions.lexer import Lexer
from radvqa.questions.reasons import explain_mismatch, suggest_question
from radvqa.questions.resolution import UnsupportedQuestionError, resolve_clause
from radvqa.questions.terms import Term
from radvqa.questions.vocabulary import Vocabulary
from radvqa.questions.words import normalize_spelling, split_words

MAX_WORD_COUNT = 64
_CACHE_SIZE = 4096


@dataclass(frozen=True)
class TermMatch:
    """The terms in a text, and whether it has other content words."""

    terms: tuple[Term, ...]
    has_unknown_words: bool


class QuestionParser:
    """Reads questions in terms of one vocabulary. Safe to share between threads."""

    def __init__(self, vocabulary: Vocabulary, classifier: QuestionClassifier | None = None) -> None:
        """With a `classifier`, a question of the paper's classes is answered only if both read it alike."""
        self.vocabulary = vocabulary
        self._classifier = classifier
        self._lexer = Lexer(vocabulary)
        self._grammar = create_grammar(self._lexer.class_sets | CUSTOM_CLASS_SETS)
        self._custom_tasks = CustomTasks(vocabulary, self.reduce_text)
        # A question can identify a patient, so the cache knows it only by a keyed hash.
        self._hash_key = secrets.token_bytes(16)
        self._cache: OrderedDict[bytes, Intent] = OrderedDict()
        self._lock = threading.Lock()

    @classmethod
    def load(cls, bundle_directory: Path, vocabulary: Vocabulary) -> Self:
        """Return the parser of a bundle, with its question classifier if it has one."""
        return cls(vocabulary, QuestionClassifier.load(bundle_directory))

    def parse(self, question: str) -> Intent | Declined:
        """Return what `question` asks, or why it is not answered."""
        key = hashlib.blake2b(question.encode(errors="replace"), key=self._hash_key, digest_size=16).digest()
        with self._lock:
            if key in self._cache:
                self._cache.move_to_end(key)
                return self._cache[key]
        result = self._parse_uncached(question)
        if isinstance(result, Intent):  # A reason can quote the question, so it is not kept.
            with self._lock:
                self._cache[key] = result
                if len(self._cache) > _CACHE_SIZE:
                    self._cache.popitem(last=False)
        return result

    def find_terms(self, text: str, task: str | None = None) -> TermMatch:
        """Return the terms that a free text names, such as a table's answer "MR FLAIR".

        A phrase with terms in several tasks gives the one of `task`, or else its first.
        """
        tokens = self._lexer.tokenize(split_words(text))
        terms = (
            next((t for t in token.terms if t.task == task), token.terms[0])
            for token in tokens
            if token.terms
        )
        return TermMatch(tuple(terms), any(token.is_unknown for token in tokens))

    def reduce_text(self, text: str) -> Reduction:
        """Return the tokens of `text` without its wrappers, image references and auxiliaries."""
        return self._grammar.reduce(self._lexer.tokenize(split_words(text)))

    def normalize_text(self, question: str) -> str:
        """Return a question as the classifier sees it: in lower case, without typos or punctuation."""
        words = normalize_spelling(question).split()
        return " ".join(self._lexer.correct_spelling(word) for word in words)

    def is_classified(self, intent: Intent) -> bool:
        """Return whether an intent is of the paper's classes: about the health of the whole image."""
        task = self.vocabulary.tasks[intent.task]
        is_other_task = task.role or task.side_of or task.wordings
        return not is_other_task and not intent.also and intent.operation != "choose"

    def _parse_uncached(self, question: str) -> Intent | Declined:
        result, verbatim = self._parse_by_grammar(question), self._custom_tasks.find_verbatim(question)
        # Only the grammar knows that "Are the bones intact?" denies its task's label.
        if verbatim is None or (isinstance(result, Intent) and _verifies_same_task(result, verbatim)):
            return result
        if isinstance(result, Declined):
            return verbatim
        is_custom = self.vocabulary.tasks[result.task].wordings
        return replace(verbatim, fallback=result.fallback if is_custom else result)

    def _parse_by_grammar(self, question: str) -> Intent | Declined:
        words = split_words(question)
        if len(words) > MAX_WORD_COUNT:
            return Declined(f"The question has more than {MAX_WORD_COUNT} words. Ask one short question.")
        tokens = self._lexer.tokenize(words)
        try:
            intent = self._resolve_question(self._grammar.reduce(tokens))
            self._check_with_classifier(question, intent)
        except UnsupportedQuestionError as error:
            custom_task = self._custom_tasks.find_related_task(tokens)
            return Declined(f"{error} {suggest_question(tokens, self.vocabulary, custom_task)}")
        return intent

    def _resolve_question(self, reduction: Reduction) -> Intent:
        """Return the reading by the vocabulary's terms, unless it fails or a user's task overrides it."""
        custom_intent = self._resolve_custom_question(reduction)
        try:
            intent = self._resolve_terms(reduction)
        except UnsupportedQuestionError:
            if custom_intent is None:
                raise
            return custom_intent
        if custom_intent and self._is_overridden(intent, custom_intent):
            return replace(custom_intent, fallback=intent)
        return intent

    def _resolve_terms(self, reduction: Reduction) -> Intent:
        clause = self._grammar.match(reduction)
        if clause is None:
            unknown_tokens = self._custom_tasks.select_unknown_tokens(reduction.tokens)
            raise UnsupportedQuestionError(explain_mismatch(reduction.tokens, unknown_tokens))
        return resolve_clause(clause, self.vocabulary)

    def _resolve_custom_question(self, reduction: Reduction) -> Intent | None:
        for rewritten in self._custom_tasks.rewrite(reduction):
            with suppress(UnsupportedQuestionError):
                return self._resolve_terms(rewritten)
        return None

    def _is_overridden(self, intent: Intent, custom_intent: Intent) -> bool:
        """Return whether the user's task has a question of a built-in task, as "What is the view?" is."""
        if not self.vocabulary.tasks[intent.task].wordings:
            with suppress(UnsupportedQuestionError):
                question = self.vocabulary.tasks[custom_intent.task].question
                return self._resolve_terms(self.reduce_text(question)).task == intent.task
        return False

    def _check_with_classifier(self, question: str, intent: Intent) -> None:
        if self._classifier is None or not self.is_classified(intent):
            return
        if self._classifier.predict_class(self.normalize_text(question)) != get_question_class(intent):
            raise UnsupportedQuestionError(
                "This model's question classifier and its grammar read it differently."
            )


def _verifies_same_task(intent: Intent, other: Intent) -> bool:
    return intent.task == other.task and intent.operation == other.operation == "verify"
