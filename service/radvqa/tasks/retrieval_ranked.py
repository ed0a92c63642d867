"""One softmax over many labels, whose five most probable are reranked by the nearest cases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from radvqa.bundle.manifest import RetrievalSpec
from radvqa.bundle.tasks import (
    ClassCalibration,
    Constraint,
    KnownCaseCalibration,
    LabelSet,
    RetrievalRankedSpec,
)
from radvqa.questions import Intent
from radvqa.retrieval.cases import Case, Indices
from radvqa.retrieval.reranking import rerank_candidates
from radvqa.tasks.base import ImageOutputs, Prediction, ScoredAnswer
from radvqa.tasks.probabilities import Floats, compute_log_odds, predict_probability
from radvqa.tasks.softmax import SoftmaxPrediction, SoftmaxTask


@dataclass(frozen=True, slots=True)
class Ranking:
    """Each image's candidates, in final order."""

    label_indices: Indices  # [images, candidates]
    probabilities: Floats  # [images, candidates]
    similarities: Floats  # [images, candidates]: of the nearest case with the label.
    confidence_features: Floats  # [images, 3]: the first candidate's log odds, similarity and margin.


def rank_candidates(
    probabilities: Floats, label_similarities: Floats, background_similarities: Floats, spec: RetrievalSpec
) -> Ranking:
    """Rerank each image's most probable labels, and compute the confidence model's features.

    Args:
        probabilities: [images, labels].
        label_similarities: Of the nearest case with each label, or 0 if it has none: [images, labels].
        background_similarities: Of the nearest neighbor that can have no label of the task, such as a
            normal case for a diagnosis, or 0 if there is none: [images]. The classifier never saw such an
            image, so these cases compete for the margin.
        spec: When to keep the order of `probabilities`.
    """
    label_indices = rerank_candidates(probabilities, label_similarities, spec)
    rows = np.arange(len(label_indices))[:, np.newaxis]
    probabilities, similarities = probabilities[rows, label_indices], label_similarities[rows, label_indices]
    rival_similarities = np.maximum(similarities[:, 1:].max(axis=1, initial=0), background_similarities)
    features = [
        compute_log_odds(probabilities[:, 0]),
        similarities[:, 0],
        similarities[:, 0] - rival_similarities,
    ]
    return Ranking(label_indices, probabilities, similarities, np.array(features).T)


def mark_background_cases(
    cases: Sequence[Case], task_name: str, constraints: Sequence[Constraint]
) -> NDArray[np.bool_]:
    """Return whether every label of the task excludes a case's own labels: [cases + 1], ending in padding."""
    excluded = [
        (constraint.target.task, set(constraint.target.labels or ()))
        for constraint in constraints
        if constraint.condition == LabelSet(task=task_name) and constraint.relation == "excludes"
    ]
    flags = [
        any(task in case.labels and labels.issuperset(case.labels[task]) for task, labels in excluded)
        for case in cases
    ]
    return np.array([*flags, False])


@dataclass(frozen=True, slots=True)
class RankedPrediction(SoftmaxPrediction):
    candidates: list[tuple[str, float]]
    confidence: float
    threshold: float | None
    is_known_case: bool

    def pool(self, others: Sequence[Self]) -> Self:
        """Return the most confident frame's prediction, since rankings have no mean."""
        return max([self, *others], key=lambda prediction: prediction.confidence)


class RetrievalRankedTask(SoftmaxTask[RankedPrediction, RetrievalRankedSpec]):
    """Answers the open question only: a label that is not ranked first is not thereby ruled out."""

    @cached_property
    def _is_background_case(self) -> NDArray[np.bool_]:
        return mark_background_cases(self._context.cases, self.name, self._context.manifest.constraints)

    def predict(
        self, outputs: ImageOutputs, dependencies: Mapping[str, Prediction]
    ) -> RankedPrediction | None:
        softmax = self._predict_probabilities(outputs)
        if softmax is None:
            return None
        is_background = self._is_background_case[outputs.neighbor_indices]
        ranking = rank_candidates(
            softmax.probabilities[np.newaxis],
            outputs.label_similarities[self.name][np.newaxis],
            outputs.neighbor_similarities[is_background].max(initial=0, keepdims=True),
            self._context.manifest.retrieval,
        )
        labels = [self.labels[index] for index in ranking.label_indices[0]]
        candidates = list(zip(labels, ranking.probabilities[0].tolist(), strict=True))

        calibration: ClassCalibration | KnownCaseCalibration = softmax.calibration
        if self.spec.known_case and ranking.similarities[0, 0] >= self.spec.known_case.min_similarity:
            calibration = self.spec.known_case
        confidence = candidates[0][1]
        if calibration.confidence:
            confidence = float(predict_probability(calibration.confidence, ranking.confidence_features[0]))
        return RankedPrediction(
            softmax.probabilities,
            softmax.calibration,
            softmax.activation_map,
            candidates,
            confidence,
            calibration.threshold,
            is_known_case=calibration is self.spec.known_case,
        )

    def score(self, prediction: RankedPrediction, intent: Intent) -> ScoredAnswer:
        objection = None
        if prediction.threshold is None:
            match = "a known case" if prediction.is_known_case else "no known case"
            objection = f"For an image that matches {match}, this model is too often wrong to answer."
        return ScoredAnswer(
            candidates=prediction.candidates,
            confidence=prediction.confidence,
            threshold=prediction.threshold or 0.0,
            objection=objection,
            statements=[self.build_statement(prediction.candidates[0][0], True)],
        )

    def get_case_answer(self, intent: Intent, case: Case) -> str | None:
        return next(iter(case.labels.get(self.name, ())), None)

    def evaluate_condition(self, prediction: RankedPrediction, constraint: Constraint) -> float | None:
        labels = constraint.condition.labels
        is_selected = labels is None or prediction.candidates[0][0] in labels
        return (
            prediction.confidence
            if is_selected and prediction.confidence >= constraint.min_probability
            else None
        )
