"""Applies implications.toml: the labels that follow from an image's source, region and other labels."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from importlib import resources
from typing import Any

from radvqa.questions import load_base_vocabulary
from radvqa_training.data.records import DOMAIN_TASK, States

type LabelSets = Mapping[str, frozenset[str]]


@dataclass(frozen=True)
class Rule:
    """One rule, with its groups and label wildcards expanded. The file's header explains the fields."""

    tags: tuple[str, ...]
    unless_tags: tuple[str, ...]
    when: LabelSets
    labels: LabelSets
    positive: LabelSets
    negative: LabelSets

    def matches(self, tags: frozenset[str], labels: LabelSets) -> bool:
        return (
            all(task in labels and labels[task] <= allowed for task, allowed in self.when.items())
            and (not self.tags or _has_tag(tags, self.tags))
            and not _has_tag(tags, self.unless_tags)
        )


@dataclass(frozen=True)
class Implications:
    label_domains: Mapping[str, Mapping[str, list[str]]]  # By domain, then by multilabel task.
    rules: tuple[Rule, ...]


@cache
def load_implications() -> Implications:
    fields = tomllib.loads(
        resources.files(__package__).joinpath("implications.toml").read_text(encoding="utf-8")
    )
    known_labels = {**load_base_vocabulary().labels, DOMAIN_TASK: fields["domains"]}

    def expand_patterns(task: str, patterns: Iterable[str]) -> frozenset[str]:
        labels: set[str] = set()
        for pattern in patterns:
            if pattern.startswith("$"):
                labels |= expand_patterns(task, fields["groups"][pattern[1:]])
            elif matches := {label for label in known_labels[task] if fnmatchcase(label, pattern)}:
                labels |= matches
            else:
                raise ValueError(f"implications.toml: no label of the task '{task}' matches '{pattern}'")
        return frozenset(labels)

    def parse_rule(rule: dict[str, Any]) -> Rule:
        label_sets = {
            key: {task: expand_patterns(task, patterns) for task, patterns in rule.pop(key, {}).items()}
            for key in ("when", "labels", "positive", "negative")
        }
        return Rule(tuple(rule.pop("tags", ())), tuple(rule.pop("unless_tags", ())), **label_sets, **rule)

    return Implications(fields["label_domains"], tuple(map(parse_rule, fields["rules"])))


def apply_implications(tags: frozenset[str], labels: LabelSets) -> tuple[LabelSets, States]:
    """Return `labels`, narrowed by every rule that applies, and the states that those rules imply.

    Labels are those of the base vocabulary. A rule that contradicts `labels` does not change them.
    """
    return _apply_rules(tags, frozenset(labels.items()))


@lru_cache(maxsize=2**14)  # The 112,000 images of ChestX-ray14 have about 1,500 combinations of tags.
def _apply_rules(
    tags: frozenset[str], label_items: frozenset[tuple[str, frozenset[str]]]
) -> tuple[LabelSets, States]:
    labels = dict(sorted(label_items))
    states: dict[str, dict[str, bool]] = {}
    for rule in load_implications().rules:
        if not rule.matches(tags, labels):
            continue
        for task, allowed in rule.labels.items():
            labels[task] = allowed & labels.get(task, allowed) or labels[task]
        for state, label_sets in ((True, rule.positive), (False, rule.negative)):
            for task, implied_labels in label_sets.items():
                states[task] = dict.fromkeys(sorted(implied_labels), state) | states.get(task, {})
    return labels, states


def _has_tag(tags: frozenset[str], patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(tag, pattern) for pattern in patterns for tag in tags)
