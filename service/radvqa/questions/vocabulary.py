"""A bundle's labels, and the words that people use for them."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from radvqa.bundle.spec import Spec
from radvqa.errors import CorruptBundleError
from radvqa.questions.intent import Condition
from radvqa.questions.terms import Facet, Role, TaskVocabulary, Term
from radvqa.questions.words import normalize_spelling, split_phrases
from radvqa.schemas import Code

VOCABULARY_FILE = "vocabulary.json"

# For each label of a data set, the labels of the base vocabulary that it may stand for: none if it is new.
Meanings = Mapping[str, Mapping[str, frozenset[str]]]

_DEFAULT_TEXTS: dict[Role | None, str] = {"property": "in the {} plane", "part": "the {}"}


class Vocabulary(Spec):
    """The contents of `vocabulary.json`.

    Attributes:
        labels: The labels of each task that the bundle answers, in logit order.
        tasks: How questions refer to each known task, whether the bundle answers it or not.
        terms: What questions can name. Of two terms of one task with the same phrase, the first is used.
        facets: The open questions that group a task's labels.
        abbreviations: Phrases that stand for several terms, each with its expansion.
        lookalikes: Real words that must not be taken for misspellings of a term.
    """

    format_version: Literal[2] = 2
    labels: dict[str, tuple[str, ...]]
    tasks: dict[str, TaskVocabulary] = Field(default_factory=dict)
    terms: tuple[Term, ...] = ()
    facets: tuple[Facet, ...] = ()
    abbreviations: dict[str, str] = Field(default_factory=dict)
    lookalikes: tuple[str, ...] = ()

    @staticmethod
    def load(bundle_directory: Path) -> Vocabulary:
        """Read a bundle's vocabulary, and convert it if it has format 1."""
        try:
            fields = json.loads((bundle_directory / VOCABULARY_FILE).read_bytes())
            if "format_version" in fields:
                return Vocabulary.model_validate(fields)
            return build_vocabulary(_recover_format_1_meanings(fields))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise CorruptBundleError(
                "damaged_bundle",
                f"The bundle in {bundle_directory} is damaged: {VOCABULARY_FILE} cannot be read.",
            ) from error

    def save(self, bundle_directory: Path) -> None:
        """Write `vocabulary.json` into a bundle."""
        bundle_directory.mkdir(parents=True, exist_ok=True)
        (bundle_directory / VOCABULARY_FILE).write_text(self.model_dump_json() + "\n", encoding="utf-8")

    def find_label(self, task: str, text: str) -> str | None:
        """Return the label of `task` that `text` spells, if any."""
        return self._spelling_to_label.get((task, normalize_spelling(text)))

    def add_labels(self, task: str, labels: Iterable[str]) -> Self:
        """Return a copy with those of `labels` appended that `task` lacks under every spelling."""
        added: dict[str, str] = {}
        for label in labels:
            if self.find_label(task, label) is None:
                added.setdefault(normalize_spelling(label), label)
        return self.replace_fields(
            labels={**self.labels, task: (*self.labels.get(task, ()), *added.values())}
        )

    def select_tasks(self, names: Iterable[str]) -> Self:
        """Return a copy that answers only these tasks. One that is missing gets the base vocabulary's labels.

        The words of the other built-in tasks stay, so that a question about one is declined by name.
        """
        known_labels = load_base_vocabulary().labels | self.labels
        selected = set(names)
        tasks = {name: task for name, task in self.tasks.items() if name in selected or not task.wordings}
        return self.replace_fields(
            labels={name: known_labels[name] for name in (*self.labels, *known_labels) if name in selected},
            tasks=tasks,
            terms=tuple(
                term if term.task in selected else term.model_copy(update={"labels": (), "unsure": ()})
                for term in self.terms
                if term.task in tasks
            ),
        )

    def replace_fields(self, **fields: object) -> Self:
        """Return a validated copy. Unlike `model_copy`, it does not keep the cached lookup table."""
        return self.model_validate({name: getattr(self, name) for name in type(self).model_fields} | fields)

    def get_examples(self, task: str) -> list[str]:
        """Return questions that `task` answers, the most useful first."""
        return list(self.tasks[task].examples) if task in self.labels else []

    def get_code(self, task: str, label: str) -> Code | None:
        """Return the coded concept of a label, if it has one."""
        return self.tasks[task].codes.get(label)

    def get_synonyms(self, task: str, label: str) -> list[str]:
        """Return the other phrases that name exactly this label."""
        phrases = (
            phrase
            for term in self.terms
            if (term.task, term.labels) == (task, (label,)) and term.askable
            if not term.requires_site and "function" not in term.roles
            for phrase in (term.name, *term.phrases)
        )
        return [phrase for phrase in dict.fromkeys(phrases) if phrase != label]

    def get_conditions(self, term_name: str) -> list[Condition]:
        """Return what a term states about an image, once for each task of the bundle that has the term."""
        terms = (term for term in self.terms if term.name == term_name and term.task in self.labels)
        return [self.build_condition(term) for term in terms]

    def build_condition(self, term: Term) -> Condition:
        """Return the statement that `term` holds for an image."""
        holds = frozenset(term.labels)
        if self.tasks[term.task].multilabel:
            is_finding = "finding" in term.roles
            text = f"there is {term.text}" if is_finding else f"{term.text} is visible"
            return Condition(term.task, holds, frozenset(), text)
        fails = frozenset(self.labels.get(term.task, ())).difference(term.labels, term.unsure)
        return Condition(term.task, holds, fails, f"this is {describe_image([term])}")

    def get_label_answers(self, task: str, scope: frozenset[str]) -> Mapping[str, frozenset[str]]:
        """Return the answers to an open question: each label of `task` that is in `scope`."""
        answers = self._label_answers[task]
        if len(scope) == len(answers):
            return answers
        return {label: members for label, members in answers.items() if label in scope}

    @cached_property
    def _label_answers(self) -> dict[str, dict[str, frozenset[str]]]:
        # Intents share these maps, which have an entry for each of thousands of diagnoses.
        return {task: {label: frozenset({label}) for label in labels} for task, labels in self.labels.items()}

    @cached_property
    def _spelling_to_label(self) -> dict[tuple[str, str], str]:
        lookup = {}
        for task, labels in self.labels.items():
            respellings = {
                text: label for text, label in self.tasks[task].respellings.items() if label in labels
            }
            for text, label in (respellings | {label: label for label in labels}).items():
                lookup[task, normalize_spelling(text)] = label
        return lookup


def describe_image(terms: Iterable[Term]) -> str:
    """Join the texts of terms into one noun phrase, such as "a CT of the chest with contrast"."""
    texts: dict[str, list[str]] = {"kind": [], "part": [], "property": [], "agent": []}
    for term in terms:
        role = next((role for role in texts if role in term.roles), "property")
        texts[role].append(f"of {term.text}" if role == "part" else term.text)
    noun = " and ".join(sorted(texts.pop("kind"))) or "an image"
    return " ".join([noun, *(text for group in texts.values() for text in sorted(group))])


@cache
def load_base_vocabulary() -> Vocabulary:
    """Read `lexicon.toml`: every task, label and term that radvqa knows before it sees any data."""
    fields = tomllib.loads(files(__package__).joinpath("lexicon.toml").read_text(encoding="utf-8"))

    def expand_wildcards(task: str, patterns: Iterable[str]) -> list[str]:
        patterns = list(patterns)
        return [label for label in fields["labels"][task] if any(fnmatchcase(label, p) for p in patterns)]

    def expand_term(task: str, name: str, term: dict[str, Any]) -> dict[str, Any]:
        role = term.get("roles", [fields["tasks"][task].get("role")])[0]
        return {"name": name, "task": task, "roles": [role], "text": _get_default_text(role, name)} | {
            **term,
            "phrases": split_phrases(term.get("phrases", "")),
            "labels": expand_wildcards(task, term.get("labels", [name])),
            "unsure": expand_wildcards(task, term.get("unsure", [])),
        }

    fields["lookalikes"] = fields["lookalikes"].split()
    for entry in (*fields["tasks"].values(), *fields["facets"]):
        entry["cues"] = split_phrases(entry.get("cues", ""))
    for facet in fields["facets"]:
        facet["answers"] = {
            answer: expand_wildcards(facet["task"], patterns) for answer, patterns in facet["answers"].items()
        }
    for task, codes in fields.pop("codes").items():
        fields["tasks"][task]["codes"] = {
            label: dict(zip(("scheme", "value", "meaning"), code, strict=True))
            for label, code in codes.items()
        }
    fields["terms"] = [
        expand_term(task, name, term)
        for task, terms in fields["terms"].items()
        for name, term in terms.items()
    ]
    return Vocabulary.model_validate(fields)


def build_vocabulary(meanings: Meanings, base: Vocabulary | None = None) -> Vocabulary:
    """Restate `base`, by default the base vocabulary, in a data set's labels. A new label gets a term."""
    base = base or load_base_vocabulary()

    def select_labels(task: str, base_labels: Iterable[str]) -> tuple[str, ...]:
        group = frozenset(base_labels)
        return tuple(label for label, meant in meanings.get(task, {}).items() if meant and meant <= group)

    def restate_term(term: Term) -> Term:
        holds = select_labels(term.task, term.labels)
        if base.tasks[term.task].multilabel:
            # "Any of these" cannot be denied while one of them is missing.
            return term.model_copy(update={"labels": holds if len(holds) >= len(term.labels) else ()})
        fails = select_labels(term.task, set(base.labels[term.task]).difference(term.labels, term.unsure))
        unsure = tuple(label for label in meanings.get(term.task, ()) if label not in holds + fails)
        return term.model_copy(update={"labels": holds, "unsure": unsure})

    # A label such as "ct" gets no term of its own: the known one also covers the finer labels beside it.
    known_phrases = {
        (term.task, phrase)
        for term in base.terms
        if term.askable and select_labels(term.task, term.labels)
        for phrase in (term.name, *term.phrases)
    }
    new_terms = [
        Term(name=label, task=task, roles=(role,), text=_get_default_text(role, label), labels=(label,))
        for task, labels in meanings.items()
        if (role := base.tasks[task].role)
        for label in labels
        if label not in base.labels[task] and (task, label.casefold()) not in known_phrases
    ]
    facets = [
        facet.model_copy(
            update={"answers": {name: select_labels(facet.task, old) for name, old in facet.answers.items()}}
        )
        for facet in base.facets
    ]
    return base.replace_fields(
        labels={task: tuple(labels) for task, labels in meanings.items()},
        terms=(*new_terms, *map(restate_term, base.terms)),
        facets=facets,
    ).select_tasks(meanings)


def merge_vocabularies(base: Vocabulary, added: Vocabulary) -> Vocabulary:
    """Return `base` with the tasks that `added` has labels for. They replace tasks of the same name."""
    return base.replace_fields(
        labels=base.labels | added.labels,
        tasks=base.tasks | {task: added.tasks[task] for task in added.labels},
        terms=(
            *(term for term in added.terms if term.task in added.labels),
            *(term for term in base.terms if term.task not in added.labels),
        ),
        facets=(
            *(facet for facet in added.facets if facet.task in added.labels),
            *(facet for facet in base.facets if facet.task not in added.labels),
        ),
    )


def _get_default_text(role: Role | None, name: str) -> str:
    return _DEFAULT_TEXTS.get(role, "{}").format(name)


def _recover_format_1_meanings(fields: dict[str, Any]) -> Meanings:
    """Infer what each label stands for from the stored terms that hold or fail for it."""
    base = load_base_vocabulary()
    base_terms = {(term.task, term.name): term for term in base.terms}

    def recover_meaning(task: str, label: str) -> frozenset[str]:
        if label in base.labels[task]:
            return frozenset({label})
        included: list[frozenset[str]] = []
        excluded: set[str] = set()
        for stored in fields["terms"] if base.tasks[task].role else ():
            term = base_terms.get((task, stored["name"]))
            if term is None or stored["topic"] != task:
                continue
            if label in stored["labels"]:
                included.append(frozenset(term.labels))
            elif label not in stored["unsure"]:
                excluded.update(term.labels, term.unsure)
        return frozenset.intersection(*included) - excluded if included else frozenset()

    return {
        task: {label: recover_meaning(task, label) for label in labels}
        for task, labels in fields["labels"].items()
    }
