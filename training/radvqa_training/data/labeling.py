"""Records become samples, and the tasks and labels that the samples teach."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from radvqa.questions import Vocabulary, build_vocabulary
from radvqa_training.data.custom_tasks import define_custom_tasks
from radvqa_training.data.evidence import ImageEvidence, collect_evidence
from radvqa_training.data.label_space import LabelSpace, derive_label_space
from radvqa_training.data.readers import slake, vqa_rad
from radvqa_training.data.records import (
    DIAGNOSIS_TASK,
    DOMAIN_TASK,
    NORMALITY_TASK,
    Annotation,
    ImageFile,
    Record,
    Row,
    Sample,
    select_rows,
)

# Their answers are free text, so they become labels only of a task that no other data set has labels for.
FREE_TEXT_SOURCES = (slake.SOURCE, vqa_rad.SOURCE)


@dataclass(frozen=True)
class TaskLabels:
    """A task that the data teaches.

    Attributes:
        labels: In logit order.
        questions: For a task that a user's table defines, the table's wordings.
    """

    type: Literal["multiclass", "multilabel"]
    labels: tuple[str, ...]
    questions: tuple[str, ...] = ()

    @property
    def is_custom(self) -> bool:
        return bool(self.questions)


@dataclass(frozen=True)
class LabeledSet:
    vocabulary: Vocabulary
    tasks: Mapping[str, TaskLabels]
    samples: list[Sample]
    unfit_rows: list[Row]


def label_records(
    records: Sequence[Record], task_names: Collection[str] | None = None, is_extension: bool = False
) -> LabeledSet:
    """Return a sample for each image that has a label in a task that can be learned, in order.

    Args:
        records: Of one split.
        task_names: The built-in tasks to label; by default all. A user's own tasks are always labeled.
        is_extension: As for `define_custom_tasks`.
    """
    custom_tasks = define_custom_tasks(records, _list_public_labels(records), is_extension)
    vocabulary = custom_tasks.reader.vocabulary
    evidence = collect_evidence(records, custom_tasks)
    names = [
        name
        for name in vocabulary.labels
        if task_names is None or name in task_names or name in custom_tasks.questions
    ]
    label_spaces = {name: _derive_task_labels(name, vocabulary, evidence.values()) for name in names}
    label_spaces = {name: label_space for name, label_space in label_spaces.items() if label_space}
    builder = _SampleBuilder(label_spaces, build_vocabulary(label_spaces, vocabulary))
    samples = [sample for image, facts in evidence.items() if (sample := builder.build_sample(image, facts))]
    tasks = {
        name: TaskLabels(
            "multilabel" if vocabulary.tasks[name].multilabel else "multiclass",
            tuple(label_space),
            custom_tasks.questions.get(name, ()),
        )
        for name, label_space in label_spaces.items()
    }
    fitting_rows = {id(row) for sample in samples for row in sample.rows}
    unfit_rows = [row for row in select_rows(records) if id(row) not in fitting_rows]
    return LabeledSet(builder.vocabulary, tasks, samples, unfit_rows)


def _list_public_labels(records: Sequence[Record]) -> set[tuple[str, str]]:
    annotations = (record for record in records if isinstance(record, Annotation))
    return {
        (task, label) for record in annotations for task, states in record.states.items() for label in states
    }


def _derive_task_labels(task: str, vocabulary: Vocabulary, evidence: Collection[ImageEvidence]) -> LabelSpace:
    """Return the task's labels in this data, or none if it cannot be learned from more than implications."""
    known_labels = vocabulary.labels[task]
    if source_task := vocabulary.tasks[task].side_of:
        has_boxes = any(source_task in facts.boxes for facts in evidence)
        is_learnable = has_boxes and _derive_task_labels(source_task, vocabulary, evidence)
        return _build_identity_space(known_labels if is_learnable else ())
    # From one class alone, a network would learn to say the same of every image.
    if vocabulary.tasks[task].multilabel:
        if not any(facts.states.get(task) for facts in evidence):
            return {}
        states = {item for facts in evidence for item in facts.get_states(task).items()}
        return _build_identity_space(
            label for label in known_labels if {(label, True), (label, False)} <= states
        )
    if task == NORMALITY_TASK:
        classes = {facts.get_known_label(task) for facts in evidence}
        return _build_identity_space(known_labels if classes.issuperset(known_labels) else ())
    stated = [item for facts in evidence for item in facts.list_label_statements(task)]
    curated = [item for item in stated if item[0].source not in FREE_TEXT_SOURCES]
    return derive_label_space((statement for _, statement in curated or stated), known_labels)


def _build_identity_space(labels: Iterable[str]) -> LabelSpace:
    return {label: frozenset({label}) for label in labels}


class _SampleBuilder:
    """Restates an image's evidence in the data's own labels."""

    def __init__(self, label_spaces: Mapping[str, LabelSpace], vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._label_spaces = label_spaces
        self._multilabel_tasks = [task for task in label_spaces if vocabulary.tasks[task].multilabel]
        self._restate_labels = cache(self._find_compatible_labels)

    def build_sample(self, image: ImageFile, evidence: ImageEvidence) -> Sample | None:
        """Return None if the image has no label in any task."""
        labels = {}
        rejected_rows: set[int] = set()
        for task in self._label_spaces:
            if task not in self._multilabel_tasks:
                possible_labels, conflicting_rows = self._resolve_labels(task, evidence)
                rejected_rows.update(map(id, conflicting_rows))
                if possible_labels:
                    labels[task] = possible_labels
        states = self._select_labels({task: evidence.get_states(task) for task in self._multilabel_tasks})
        if not labels and not states:
            return None
        taught_tasks = {*labels, *states, *([DIAGNOSIS_TASK] if NORMALITY_TASK in labels else [])}
        rows = tuple(
            row
            for row, statement in evidence.statements
            if statement.task in taught_tasks and id(row) not in rejected_rows
        )
        if DOMAIN_TASK in evidence.known_labels:
            labels[DOMAIN_TASK] = evidence.known_labels[DOMAIN_TASK]
        return Sample(image, labels, rows, states, self._select_labels(evidence.boxes))

    def _resolve_labels(self, task: str, evidence: ImageEvidence) -> tuple[frozenset[str], list[Row]]:
        """Return the possible labels, and the rows that name another one than an earlier row."""
        named_labels: list[str] = []
        conflicting_rows = []
        for row, statement in evidence.list_label_statements(task):
            is_exact = statement.name and (statement.is_label or statement.is_open)
            label = self.vocabulary.find_label(task, statement.name or "") if is_exact else None
            if label is None or label in named_labels:
                continue
            # An image may have several diagnoses, but only one label of any other task.
            if named_labels and task != DIAGNOSIS_TASK:
                conflicting_rows.append(row)
            else:
                named_labels.append(label)
        known_labels = evidence.known_labels.get(task, frozenset())
        return frozenset(named_labels) or self._restate_labels(task, known_labels), conflicting_rows

    def _find_compatible_labels(self, task: str, known_labels: frozenset[str]) -> frozenset[str]:
        return frozenset(
            label for label, meaning in self._label_spaces[task].items() if meaning & known_labels
        )

    def _select_labels[Value](self, values: Mapping[str, Mapping[str, Value]]) -> dict[str, dict[str, Value]]:
        selected = {
            task: {label: value for label, value in values[task].items() if label in label_space}
            for task, label_space in self._label_spaces.items()
            if task in values
        }
        return {task: task_values for task, task_values in selected.items() if task_values}
