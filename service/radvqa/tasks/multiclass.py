"""One softmax over a task's labels. An answer's probability is the mass of its set of labels."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from radvqa.bundle.tasks import Constraint, MulticlassSpec
from radvqa.questions import Intent
from radvqa.retrieval.cases import Case
from radvqa.retrieval.reranking import CANDIDATE_COUNT
from radvqa.schemas import Statement
from radvqa.tasks.base import (
    ImageOutputs,
    Prediction,
    ScoredAnswer,
    TaskContext,
    decide_presence,
    explain_indecision,
)
from radvqa.tasks.probabilities import compute_log_odds, predict_probability
from radvqa.tasks.softmax import SoftmaxPrediction, SoftmaxTask

_TINY_MASS = 1e-300


@dataclass(frozen=True, slots=True)
class MulticlassPrediction(SoftmaxPrediction):
    excluded_labels: frozenset[str] = frozenset()  # By constraints or the header.
    is_settled: bool = False  # By a constraint: the true label is among those not excluded.


class MulticlassTask(SoftmaxTask[MulticlassPrediction, MulticlassSpec]):
    def __init__(self, name: str, spec: MulticlassSpec, context: TaskContext) -> None:
        super().__init__(name, spec, context)
        terms = [term for term in context.vocabulary.terms if term.task == name and term.askable]
        self._term_names = {frozenset(term.labels): term.name for term in reversed(terms)}

    def predict(
        self, outputs: ImageOutputs, dependencies: Mapping[str, Prediction]
    ) -> MulticlassPrediction | None:
        softmax = self._predict_probabilities(outputs)
        if softmax is None:
            return None
        return MulticlassPrediction(softmax.probabilities, softmax.calibration, softmax.activation_map)

    def score(self, prediction: MulticlassPrediction, intent: Intent) -> ScoredAnswer:
        masses = self.compute_masses(prediction, intent.answers)
        ranking = sorted(masses, key=lambda answer: (-masses[answer], answer))
        decided_labels = self._decide_labels(prediction)
        decided = next(
            (text for text in ranking if decided_labels and intent.answers[text] >= decided_labels), None
        )
        if decided is not None:
            ranking.sort(key=lambda answer: answer != decided)

        best, scope_mass = ranking[0], max(math.fsum(masses.values()), _TINY_MASS)
        confidence = self.calibrate_confidence(prediction, masses[best] / scope_mass)
        if masses[best] < 0.5:
            # Only an answer with most of the whole mass can pass a threshold. So no two stated answers
            # conflict, and "which MR weighting?" gets no answer about a CT.
            confidence = min(confidence, masses[best])
        objection = None if decided else self._find_objection(prediction)
        if intent.answers[best] <= prediction.excluded_labels:
            objection = "The most probable answer contradicts the header or another answer about this image."
        has_threshold = not decided and not prediction.calibration.decision
        return ScoredAnswer(
            candidates=[(answer, masses[answer] / scope_mass) for answer in ranking[:CANDIDATE_COUNT]],
            confidence=confidence,
            threshold=(has_threshold and prediction.calibration.threshold) or 0.0,
            objection=objection,
            statements=self.list_statements(intent, best),
            scope_probability=scope_mass,
        )

    def compute_masses(
        self, prediction: Prediction, label_sets: Mapping[str, Iterable[str]]
    ) -> dict[str, float]:
        """Return the total probability of each set of labels."""
        probabilities = dict(zip(self.labels, prediction.probabilities.tolist(), strict=True))
        # Unlike `sum`, `fsum` does not depend on a set's order, which differs between processes.
        return {key: math.fsum(map(probabilities.__getitem__, labels)) for key, labels in label_sets.items()}

    def list_statements(self, intent: Intent, answer: str) -> list[Statement]:
        """Return what `answer` asserts. A set of labels is named by its term, if it has one."""
        labels, positive_label = intent.answers[answer], self.spec.positive_label
        if positive_label:
            absent = [] if positive_label in labels else [self.build_statement(positive_label, False)]
            return [self.build_statement(label, True) for label in labels] + absent
        is_present = intent.positive_answer in (None, answer)
        labels = intent.answers[intent.positive_answer or answer]
        name = min(labels) if len(labels) == 1 else self._term_names.get(labels)
        if name is None and intent.positive_answer is None:
            name = answer
        return [self.build_statement(name, is_present)] if name else []

    def calibrate_confidence(self, prediction: MulticlassPrediction, probability: float) -> float:
        model = prediction.calibration.confidence
        return float(predict_probability(model, compute_log_odds([probability]))) if model else probability

    def get_case_answer(self, intent: Intent, case: Case) -> str | None:
        case_labels = case.labels.get(self.name)
        if not case_labels or intent.also:
            return None
        return next((text for text, labels in intent.answers.items() if labels.issuperset(case_labels)), None)

    def evaluate_condition(self, prediction: MulticlassPrediction, constraint: Constraint) -> float | None:
        mass = float(prediction.probabilities[self._resolve_label_set(constraint.condition)].sum())
        return mass if mass >= constraint.min_probability else None

    def apply_constraint(
        self, prediction: MulticlassPrediction, constraint: Constraint, probability: float
    ) -> MulticlassPrediction:
        excluded = {self.labels[index] for index in self._resolve_label_set(constraint.target)}
        if constraint.relation == "implies":
            excluded = set(self.labels) - excluded
        prediction = self.exclude_labels(prediction, frozenset(excluded), probability)
        return replace(prediction, is_settled=prediction.is_settled or constraint.settles)

    def exclude_labels(
        self, prediction: MulticlassPrediction, labels: frozenset[str], probability: float = 1.0
    ) -> MulticlassPrediction:
        """Return the prediction with `labels` never stated, and their mass at most `1 - probability`."""
        is_excluded = np.array([label in labels for label in self.labels])
        probabilities = prediction.probabilities.copy()
        if probabilities[is_excluded].sum() > 1 - probability and not is_excluded.all():
            for selection, mass in ((is_excluded, 1 - probability), (~is_excluded, probability)):
                weights = probabilities[selection] + _TINY_MASS
                probabilities[selection] = weights / weights.sum() * mass
        return replace(
            prediction, probabilities=probabilities, excluded_labels=prediction.excluded_labels | labels
        )

    def _decide_labels(self, prediction: MulticlassPrediction) -> frozenset[str] | None:
        """Return the labels among which a settling constraint or the two thresholds place the true one."""
        if prediction.is_settled:
            return frozenset(self.labels) - prediction.excluded_labels
        if (thresholds := prediction.calibration.decision) and (label := self.spec.positive_label):
            is_present = decide_presence(
                float(prediction.probabilities[self.label_to_index[label]]), thresholds
            )
            if is_present is not None:
                return frozenset({label}) if is_present else frozenset(self.labels) - {label}
        return None

    def _find_objection(self, prediction: MulticlassPrediction) -> str | None:
        """Return why no confidence suffices for an answer that `_decide_labels` does not give."""
        if (thresholds := prediction.calibration.decision) and (label := self.spec.positive_label):
            return explain_indecision(
                label, float(prediction.probabilities[self.label_to_index[label]]), thresholds
            )
        if prediction.calibration.threshold is None:
            return "This model has no validated threshold for this question on this kind of image."
        return None
