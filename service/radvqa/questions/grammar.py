"""Loads `grammar.toml`, and matches its patterns against sequences of tokens."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, Literal

from radvqa.questions.tokens import Token

FrameKind = Literal[
    "state",
    "locate",
    "present_or_absent",
    "finding_choice",
    "presence",
    "visibility",
    "description",
    "identify",
]

# "." and "$" treat a line feed specially. `re` compiles a set fastest when its characters are below 256.
_FIRST_SYMBOL = ord("\n") + 1
_PATTERN_ELEMENT = re.compile(r"[A-Z_]+|[a-z_]+|\((?!\?)|[{}]|\s+")
_BRACKET_TO_REGEX = {"(": "(?:", "{": "(", "}": ")"}  # The focus is the only capturing group.


@dataclass(frozen=True)
class Reduction:
    """A question without its wrappers and auxiliaries. `deleted_spans` hold what it takes for granted."""

    tokens: Sequence[Token]
    deleted_spans: Sequence[Sequence[Token]]


@dataclass(frozen=True)
class Clause:
    """A question that fits a frame: what it asks, and the tokens around that."""

    kind: FrameKind
    focus: Sequence[Token]
    surroundings: Sequence[Token]
    deleted_spans: Sequence[Sequence[Token]]

    @property
    def has_auxiliary(self) -> bool:
        """Whether the question is a sentence with "is" or "does", and not a fragment such as "Plane?"."""
        return any(len(span) == 1 and span[0].has_class("BE", "DO") for span in self.deleted_spans)


@cache
def load_grammar_tables() -> dict[str, Any]:
    """Read `grammar.toml`."""
    return tomllib.loads(files(__package__).joinpath("grammar.toml").read_text(encoding="utf-8"))


class Grammar:
    """The patterns, as regular expressions in which one character stands for one token.

    Compiling all of them takes far longer than parsing a question, so each is compiled on first use, and
    is not used while the question has none of its trigger classes.
    """

    def __init__(self, class_sets: Iterable[frozenset[str]]) -> None:
        """`class_sets` holds every combination of word classes that a token can have."""
        self._tables = load_grammar_tables()
        ordered = sorted(class_sets, key=sorted)
        self._symbols = {classes: chr(_FIRST_SYMBOL + index) for index, classes in enumerate(ordered)}
        self._triggers = {name: classes.split() for name, classes in self._tables["triggers"].items()}
        self._translations: dict[str, str] = {}
        self._compiled_patterns: dict[str, re.Pattern[str]] = {}

    def reduce(self, tokens: Sequence[Token]) -> Reduction:
        """Apply each reduction in turn."""
        remaining, deleted_spans = list(tokens), []
        symbols = self._encode(remaining)
        for name, pattern in self._tables["reductions"].items():
            if not self._is_triggered(name, remaining):
                continue
            for match in reversed(list(self._compile_pattern(pattern).finditer(symbols))):
                start, end = match.span()
                if end > start:
                    deleted_spans.append(remaining[start:end])
                    del remaining[start:end]
                    symbols = symbols[:start] + symbols[end:]
        return Reduction(remaining, deleted_spans)

    def match(self, reduction: Reduction) -> Clause | None:
        """Return the clause of the first frame that consumes every token."""
        tokens = reduction.tokens
        symbols = self._encode(tokens)
        for kind, patterns in self._tables["frames"].items():
            if not self._is_triggered(kind, tokens):
                continue
            for pattern in patterns:
                # "Is it false that" can precede any frame.
                if match := self._compile_pattern(f"DENIAL? ({pattern})").fullmatch(symbols):
                    start, end = match.span(1)
                    return Clause(
                        kind, tokens[start:end], [*tokens[:start], *tokens[end:]], reduction.deleted_spans
                    )
        return None

    def _is_triggered(self, name: str, tokens: Sequence[Token]) -> bool:
        triggers = self._triggers.get(name)
        return triggers is None or any(token.has_class(*triggers) for token in tokens)

    def _encode(self, tokens: Sequence[Token]) -> str:
        return "".join(self._symbols[token.classes] for token in tokens)

    def _compile_pattern(self, pattern: str) -> re.Pattern[str]:
        if pattern not in self._compiled_patterns:
            self._compiled_patterns[pattern] = re.compile(self._translate_pattern(pattern))
        return self._compiled_patterns[pattern]

    def _translate_pattern(self, pattern: str) -> str:
        return _PATTERN_ELEMENT.sub(lambda match: self._translate_element(match[0]), pattern)

    def _translate_element(self, element: str) -> str:
        """Return the regular expression for a word class, a rule, a bracket or white space."""
        if element not in self._translations:
            if element.isupper():
                members = "".join(symbol for classes, symbol in self._symbols.items() if element in classes)
                regex = f"[{re.escape(members)}]" if members else "\0"  # No token has the symbol "\0".
            elif element.islower():
                regex = f"(?:{self._translate_pattern(self._tables['rules'][element])})"
            else:
                regex = _BRACKET_TO_REGEX.get(element, "")
            self._translations[element] = regex
        return self._translations[element]


create_grammar = lru_cache(maxsize=4)(Grammar)
