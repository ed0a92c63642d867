"""What every task type takes and returns."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from radvqa.bundle.manifest import Manifest
from radvqa.bundle.tasks import Constraint, DecisionThresholds, GraphOutput, LabelSet
from radvqa.questions import Condition, Intent, Vocabulary
from radvqa.retrieval.cases import Case, Indices
from radvqa.schemas import Source, Statement, TaskDomain
from radvqa.tasks.probabilities import Floats

YES, NO = "yes", "no"


@dataclass(frozen=True)
class TaskContext:
    """The parts of a bundle from which its tasks are built."""

    manifest: Manifest
    vocabulary: Vocabulary
    cases: Sequence[Case] = ()


@dataclass(frozen=True, slots=True)
class ImageOutputs:
    """The graphs' outputs for one image, and the domains that it is in."""

    tensors: Mapping[str, Mapping[str, Floats]]  # By graph, then by output name.
    domains: frozenset[str]
    neighbor_indices: Indices
    neighbor_similarities: Floats
    label_similarities: Mapping[str, Floats]  # By ranked task.


@dataclass(frozen=True, slots=True)
class ActivationMap:
    graph: str
    values: Floats  # [rows, columns]


@dataclass(frozen=True, slots=True)
class Prediction:
    """One task's calibrated view of one image."""

    probabilities: Floats  # [labels]

    def pool(self, others: Sequence[Self]) -> Self:
        """Return the mean of this frame's prediction and other frames'."""
        stacked = [self.probabilities, *(other.probabilities for other in others)]
        return replace(self, probabilities=np.mean(stacked, axis=0))


@dataclass(frozen=True, slots=True)
class ScoredAnswer:
    """The ranked answers to one question, and whether the first may be stated.

    Attributes:
        candidates: Answers with their probabilities, in final order.
        confidence: The calibrated probability that the first candidate is correct.
        threshold: The least `confidence` that is stated by default.
        objection: Why the answer is not stated, whatever its confidence.
        statements: What the answer asserts about the image, if it is stated.
        scope_probability: That any candidate is true. The candidates' probabilities are conditional on it.
        text: The answer, where it is more than the first candidate.
    """

    candidates: Sequence[tuple[str, float]]
    confidence: float
    threshold: float = 0.0
    objection: str | None = None
    statements: Sequence[Statement] = ()
    scope_probability: float = 1.0
    source: Source = "image"
    warnings: Sequence[str] = ()
    text: str | None = None

    @property
    def stated_answer(self) -> str | None:
        """The first candidate, if it is stated under the default thresholds."""
        is_stated = self.objection is None and self.confidence >= self.threshold
        return self.candidates[0][0] if is_stated else None

    def get_probability(self, answer: str | None) -> float:
        return next((probability for text, probability in self.candidates if text == answer), 0.0)


class Task[P: Prediction](ABC):
    """The rules of one task type. An instance is immutable, and safe to share between threads."""

    def __init__(self, name: str, context: TaskContext) -> None:
        self.name = name
        self.labels = context.vocabulary.labels[name]
        self.label_to_index = {label: index for index, label in enumerate(self.labels)}
        self._context = context

    @abstractmethod
    def list_outputs(self, with_maps: bool) -> Iterator[tuple[GraphOutput, str]]:
        """Yield each graph output that `predict` reads, with the domain in which it does."""

    @abstractmethod
    def list_domains(self, intent: Intent) -> Iterable[str]:
        """Return the domains in which `intent` can be answered."""

    @abstractmethod
    def describe_domains(self) -> list[TaskDomain]:
        """Return the task's domains, as the model list shows them."""

    @abstractmethod
    def predict(self, outputs: ImageOutputs, dependencies: Mapping[str, Prediction]) -> P | None:
        """Return the prediction before constraints, or None for an image outside the task's domains."""

    @abstractmethod
    def score(self, prediction: P, intent: Intent) -> ScoredAnswer | None:
        """Rank the intent's answers, or return None if its labels are all outside their domains."""

    def get_activation_map(self, prediction: P, intent: Intent, answer: str) -> ActivationMap | None:
        """Return the map that shows the evidence for `answer`, if the graph has one."""
        return None

    def evaluate_condition(self, prediction: P, constraint: Constraint) -> float | None:
        """Return the probability of the constraint's condition if it holds, else None."""
        return None

    def apply_constraint(self, prediction: P, constraint: Constraint, probability: float) -> P:
        """Return the prediction under a constraint whose condition holds with `probability`."""
        return prediction

    def calibrate_confidence(self, prediction: P, probability: float) -> float:
        """Return the confidence in a first candidate that has `probability`."""
        return probability

    def get_case_answer(self, intent: Intent, case: Case) -> str | None:
        """Return the intent's answer for an indexed case, if the case's labels settle it."""
        return None

    def build_statement(self, label: str, present: bool) -> Statement:
        return Statement(
            label=label, present=present, code=self._context.vocabulary.get_code(self.name, label)
        )

    def _get_indices(self, labels: Iterable[str]) -> list[int]:
        """Return the sorted indices of those of `labels` that the task has."""
        return sorted(self.label_to_index[label] for label in labels if label in self.label_to_index)

    def _resolve_label_set(self, label_set: LabelSet) -> list[int]:
        return self._get_indices(self.labels if label_set.labels is None else label_set.labels)


def decide_presence(probability: float, thresholds: DecisionThresholds) -> bool | None:
    """Return True if a label is ruled in, False if it is ruled out, and None if neither or both."""
    is_ruled_in = thresholds.rule_in is not None and probability >= thresholds.rule_in
    is_ruled_out = thresholds.rule_out is not None and probability <= thresholds.rule_out
    return None if is_ruled_in == is_ruled_out else is_ruled_in


def explain_indecision(label: str, probability: float, thresholds: DecisionThresholds) -> str:
    """Return why `decide_presence` gave None."""
    if thresholds.rule_in is None and thresholds.rule_out is None:
        return f"This model has no validated threshold for '{label}' on this kind of image."
    return f"At a probability of {probability:.1%}, '{label}' can be neither ruled in nor ruled out."


def build_verify_intent(condition: Condition) -> Intent:
    """Return the intent that asks whether `condition` is true, with the answers `YES` and `NO`."""
    answers = {YES: condition.holds, NO: condition.fails}
    return Intent(condition.task, "verify", answers, condition.text, positive_answer=YES)


def get_negative_answer(intent: Intent) -> str:
    """Return the complement of `intent.positive_answer`."""
    return next(answer for answer in intent.answers if answer != intent.positive_answer)


def rank_complementary_answers(
    intent: Intent, probability: float, is_positive: bool | None
) -> list[tuple[str, float]]:
    """Return an intent's two answers, the decided one first, or else the more probable one.

    `probability` is that of `intent.positive_answer`.
    """
    assert intent.positive_answer is not None
    candidates = [(intent.positive_answer, probability), (get_negative_answer(intent), 1 - probability)]
    return candidates if (probability >= 0.5 if is_positive is None else is_positive) else candidates[::-1]
