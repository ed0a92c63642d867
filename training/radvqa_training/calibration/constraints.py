"""The constraints between a bundle's tasks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from radvqa.bundle.tasks import Constraint, LabelSet
from radvqa_training.config.tasks import TaskDefinition
from radvqa_training.data.records import Sample


def list_constraints(
    declared: Sequence[Constraint], tasks: Mapping[str, TaskDefinition], samples: Sequence[Sample]
) -> list[Constraint]:
    """Return the `declared` constraints whose labels were trained, and those of `implied_by_name`."""

    def is_trained(label_set: LabelSet) -> bool:
        return label_set.task in tasks and set(label_set.labels or ()) <= set(tasks[label_set.task].labels)

    constraints = [rule for rule in declared if is_trained(rule.condition) and is_trained(rule.target)]
    for source, target in product(tasks.values(), repeat=2):
        if source.type == "retrieval_ranked" and target.settings.implied_by_name:
            constraints += _derive_implications(source.name, target.name, samples)
    return constraints


def _derive_implications(source: str, target: str, samples: Sequence[Sample]) -> Iterator[Constraint]:
    """A diagnosis implies a finding that it names, if its images have that finding wherever it is known."""
    diagnoses: dict[tuple[str, bool], set[str]] = defaultdict(set)
    for sample in samples:
        diagnosis = sample.get_label(source) or ""
        for label, state in sample.states.get(target, {}).items():
            if label in diagnosis.casefold():
                diagnoses[label, state].add(diagnosis)
    for label in sorted({label for label, _ in diagnoses}):
        if implying := diagnoses[label, True] - diagnoses[label, False]:
            yield Constraint(
                condition=LabelSet(task=source, labels=sorted(implying)),
                relation="implies",
                target=LabelSet(task=target, labels=[label]),
            )
