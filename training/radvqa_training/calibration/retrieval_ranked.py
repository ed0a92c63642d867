"""Calibration of a task that is reranked by retrieval, for known cases and for new patients apart.

Recognizing another image of an indexed case is far easier than naming the label for a new patient. So every
held-out image is ranked twice: with the other images of its case in the index, and with them hidden.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from radvqa.bundle.manifest import RetrievalSpec
from radvqa.bundle.spec import LogisticModel
from radvqa.bundle.tasks import ClassCalibration, KnownCaseCalibration
from radvqa.retrieval.reranking import rerank_candidates
from radvqa.tasks.probabilities import Floats, predict_probability
from radvqa.tasks.retrieval_ranked import rank_candidates
from radvqa_training.calibration.held_out import HeldOutSet, Neighbors
from radvqa_training.calibration.logistic import fit_logistic, has_both_classes
from radvqa_training.calibration.multiclass import fit_probabilities, predict_probabilities
from radvqa_training.calibration.thresholds import CONFIDENCE_THRESHOLDS, fit_precision_threshold
from radvqa_training.config.stages import CalibrationSettings
from radvqa_training.config.tasks import TaskDefinition
from radvqa_training.tasks import MulticlassTask

# Labels that `add-cases` brings have no logit, so the neighbors must be able to outvote the classifier.
MIN_NEIGHBOR_WEIGHT = 0.3
RERANKING_SIMILARITIES = np.arange(0, 95, 5) / 100
MATCH_SIMILARITIES = np.arange(30, 100) / 100
# Of new patients: the fraction that may be taken for a known case with another label,
MAX_FALSE_MATCH_RATE = 0.02
# and the fraction that may then be told that label.
MAX_FALSE_STATEMENT_RATE = 0.001


@dataclass(frozen=True)
class RankedCalibration:
    new_case: ClassCalibration
    known_case: KnownCaseCalibration
    retrieval: RetrievalSpec


@dataclass(frozen=True)
class _Outcomes:
    """Each image's first candidate."""

    features: Floats
    similarities: Floats
    probabilities: Floats
    is_correct: NDArray[np.bool_]


def calibrate_ranking(
    task: TaskDefinition,
    held_out: HeldOutSet,
    with_same_case: Neighbors,
    without_same_case: Neighbors,
    retrieval: RetrievalSpec,
    settings: CalibrationSettings,
) -> RankedCalibration:
    """`held_out` may hold samples without a label, such as normal images, for which any label is wrong."""
    targets = MulticlassTask(task, held_out.samples)
    is_known = targets.is_known.numpy()
    allowed = targets.allowed.numpy()
    mixes = settings.mix_neighbours
    # A sample without a label allows every label, so it adds nothing to the likelihood.
    calibration = fit_probabilities(
        held_out.logits, allowed, with_same_case if mixes else None, MIN_NEIGHBOR_WEIGHT
    )
    allowed &= is_known[:, np.newaxis]
    rows = np.arange(len(allowed))
    if mixes:
        probabilities = predict_probabilities(task, held_out.logits, with_same_case, calibration)
        retrieval = max(
            (
                retrieval.model_copy(update={"min_similarity": float(value)})
                for value in RERANKING_SIMILARITIES
            ),
            key=lambda spec: allowed[
                rows, rerank_candidates(probabilities, with_same_case.label_similarities, spec)[:, 0]
            ].sum(),
        )

    def rank_images(neighbors: Neighbors) -> _Outcomes:
        ranking = rank_candidates(
            predict_probabilities(task, held_out.logits, neighbors, calibration),
            neighbors.label_similarities,
            neighbors.background_similarities,
            retrieval,
        )
        is_correct = allowed[rows, ranking.label_indices[:, 0]]
        return _Outcomes(
            ranking.confidence_features, ranking.similarities[:, 0], ranking.probabilities[:, 0], is_correct
        )

    known, new = rank_images(with_same_case), rank_images(without_same_case)
    known_model, known_threshold = _fit_confidence(
        known, np.ones(len(rows), bool), settings.min_precision, settings
    )
    is_stated = _predict_confidences(known_model, new) >= (known_threshold or 0)
    min_similarity = _fit_match_similarity(new, is_stated, settings.min_new_case_precision)
    new_model, new_threshold = _fit_confidence(
        new, new.similarities < min_similarity, settings.min_new_case_precision, settings
    )
    scores = {
        "images": float(is_known.sum()),
        "accuracy": float(known.is_correct.sum() / is_known.sum()),
        "new_case_accuracy": float(new.is_correct.sum() / is_known.sum()),
    }
    return RankedCalibration(
        calibration.model_copy(
            update={"confidence": new_model, "threshold": new_threshold, "scores": scores}
        ),
        KnownCaseCalibration(
            min_similarity=min_similarity, confidence=known_model, threshold=known_threshold
        ),
        retrieval,
    )


def _fit_match_similarity(new: _Outcomes, is_stated: NDArray[np.bool_], min_precision: float) -> float:
    """Return the lowest similarity that new patients seldom reach, and then without wrong statements.

    `is_stated` marks the new patients' answers that the known cases' threshold would pass.
    """
    is_match = new.similarities >= MATCH_SIMILARITIES[:, np.newaxis]
    is_rare = (is_match & ~new.is_correct).mean(1) <= MAX_FALSE_MATCH_RATE
    wrong_counts = (is_match & is_stated & ~new.is_correct).sum(1)
    allowed_counts = np.maximum(
        MAX_FALSE_STATEMENT_RATE * len(is_stated), (1 - min_precision) * (is_match & is_stated).sum(1)
    )
    return float(
        MATCH_SIMILARITIES[is_rare & (wrong_counts <= allowed_counts)].min(initial=MATCH_SIMILARITIES[-1])
    )


def _predict_confidences(model: LogisticModel | None, outcomes: _Outcomes) -> Floats:
    return predict_probability(model, outcomes.features) if model else outcomes.probabilities


def _fit_confidence(
    outcomes: _Outcomes, mask: NDArray[np.bool_], min_precision: float, settings: CalibrationSettings
) -> tuple[LogisticModel | None, float | None]:
    """Return the confidence model and the threshold for the images in `mask`."""
    is_correct = outcomes.is_correct[mask]
    model = fit_logistic(outcomes.features[mask], is_correct) if has_both_classes(is_correct) else None
    confidences = _predict_confidences(model, outcomes)[mask]
    wrong_counts = (confidences[~is_correct] >= CONFIDENCE_THRESHOLDS[:, np.newaxis]).sum(1)
    lowest = CONFIDENCE_THRESHOLDS[wrong_counts <= settings.max_wrong_findings * len(mask)].min(initial=1)
    threshold = fit_precision_threshold(confidences, is_correct, min_precision, settings.confidence_level)
    return model, None if threshold is None else max(threshold, float(lowest))
