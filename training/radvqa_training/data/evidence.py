"""Merges all that the records and implications.toml say about one image."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from radvqa.questions import normalize_spelling
from radvqa_training.data.custom_tasks import CustomTasks
from radvqa_training.data.implications import LabelSets, apply_implications, load_implications
from radvqa_training.data.records import (
    ABNORMAL,
    ANATOMY_TASK,
    DIAGNOSIS_TASK,
    DOMAIN_TASK,
    NORMALITY_TASK,
    TABLE_SOURCE,
    Annotation,
    Box,
    ImageFile,
    Record,
    Row,
    States,
    select_rows,
)
from radvqa_training.data.statements import LabelStatement, Statement, StateStatement
from radvqa_training.data.visible_organs import get_organ_states


@dataclass(slots=True)
class ImageEvidence:
    """What is known about an image, before the data's label spaces are.

    Attributes:
        known_labels: By multiclass task, the labels of the base vocabulary that remain possible.
        states: Those that a record gives. They take precedence over `implied_states`.
        statements: Each accepted row with its statement.
    """

    tags: set[str] = field(default_factory=set)
    known_labels: dict[str, frozenset[str]] = field(default_factory=dict)
    states: dict[str, dict[str, bool]] = field(default_factory=lambda: defaultdict(dict))
    boxes: dict[str, dict[str, tuple[Box, ...]]] = field(default_factory=dict)
    implied_states: States = field(default_factory=dict)
    statements: list[tuple[Row, Statement]] = field(default_factory=list)

    def add_annotation(self, annotation: Annotation) -> None:
        """Add an annotation. Where two data sets disagree about a state, it is positive."""
        self.tags |= annotation.tags
        for task, states in annotation.states.items():
            for label, state in states.items():
                self.add_state(task, label, state)
        for task, boxes in annotation.boxes.items():
            if boxes:
                self.boxes[task] = dict(boxes) | self.boxes.get(task, {})

    def add_state(self, task: str, label: str, state: bool) -> None:
        self.states[task][label] = state or self.states[task].get(label, False)
        if state:
            self.tags.add(f"{task}:{label}")

    def add_statement(self, row: Row, statement: Statement) -> None:
        """Add a row's statement, unless it contradicts what is known already."""
        if isinstance(statement, StateStatement):
            states = self.states[statement.task]
            if any(states.get(label, statement.state) != statement.state for label in statement.labels):
                return
            for label in sorted(statement.labels):
                self.add_state(statement.task, label, statement.state)
        elif statement.task == DIAGNOSIS_TASK:
            # A named abnormality outweighs a row that calls the image normal.
            self.known_labels[NORMALITY_TASK] = frozenset({ABNORMAL})
            self.tags.add(f"diagnosis:{normalize_spelling(statement.name or '')}")
        elif statement.known_labels and not self.narrow_labels(statement.task, statement.known_labels):
            return
        self.statements.append((row, statement))

    def narrow_labels(self, task: str, allowed: frozenset[str]) -> bool:
        """Keep only the `allowed` labels of `task`. If none would remain, keep all and return False."""
        if remaining := allowed & self.known_labels.get(task, allowed):
            self.known_labels[task] = remaining
        return bool(remaining)

    def add_premises(self, premises: LabelSets) -> None:
        for task, allowed in premises.items():
            self.narrow_labels(task, allowed)

    def infer_labels(self) -> None:
        """Apply the implications of what is known so far."""
        labels, self.implied_states = apply_implications(frozenset(self.tags), self.known_labels)
        self.known_labels = dict(labels)

    def add_implied_states(self, task: str, states: Mapping[str, bool]) -> None:
        """Add states that override those of `infer_labels`, but not a record's."""
        self.implied_states = {**self.implied_states, task: {**self.implied_states.get(task, {}), **states}}

    def assume_domain(self) -> None:
        """If the domain is unknown, take it to be the one in which the stated findings are learned."""
        for domain, tasks in load_implications().label_domains.items():
            if any(label in self.states.get(task, ()) for task, labels in tasks.items() for label in labels):
                self.known_labels.setdefault(DOMAIN_TASK, frozenset({domain}))

    def get_states(self, task: str, *, include_implied: bool = True) -> dict[str, bool]:
        """Return the states of `task`, except those of labels whose domain the image is not in."""
        implied_states = self.implied_states.get(task, {}) if include_implied else {}
        states = {**implied_states, **self.states.get(task, {})}
        for domain, tasks in load_implications().label_domains.items():
            if domain not in self.known_labels.get(DOMAIN_TASK, {domain}):
                for label in tasks.get(task, ()):
                    states.pop(label, None)
        return states

    def get_known_label(self, task: str) -> str | None:
        """Return the label of `task`, or None unless exactly one is possible."""
        labels = self.known_labels.get(task, ())
        return min(labels) if len(labels) == 1 else None

    def list_label_statements(self, task: str) -> list[tuple[Row, LabelStatement]]:
        return [
            (row, statement)
            for row, statement in self.statements
            if isinstance(statement, LabelStatement) and statement.task == task
        ]


def collect_evidence(records: Sequence[Record], custom_tasks: CustomTasks) -> dict[ImageFile, ImageEvidence]:
    """Return each image's evidence, in the order of `records`. Annotations take precedence over rows."""
    records_by_image: dict[ImageFile, list[Record]] = defaultdict(list)
    for record in records:
        records_by_image[record.image].append(record)
    return {
        image: _merge_records(own_records, custom_tasks) for image, own_records in records_by_image.items()
    }


def _merge_records(records: Sequence[Record], custom_tasks: CustomTasks) -> ImageEvidence:
    evidence, reader, rows = ImageEvidence(), custom_tasks.reader, select_rows(records)
    for record in records:
        if isinstance(record, Annotation):
            evidence.add_annotation(record)
            for column, state in record.columns.items():
                evidence.add_state(*custom_tasks.column_labels[column], state)
    evidence.infer_labels()
    for row in rows:
        if statement := reader.read_statement(row):
            evidence.add_statement(row, statement)
    for row in rows:
        evidence.add_premises(reader.read_premises(row))
    if records[0].image.source == TABLE_SOURCE:
        evidence.infer_labels()
        evidence.assume_domain()
    evidence.infer_labels()
    if organ_states := get_organ_states(records[0].image):
        evidence.add_implied_states(ANATOMY_TASK, organ_states)
    return evidence
