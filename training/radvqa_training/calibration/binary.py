"""A calibrated probability, a rule-out threshold and a rule-in threshold for one label in one domain."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from radvqa.bundle.tasks import LabelCalibration
from radvqa.tasks.probabilities import Floats, compute_sigmoid
from radvqa_training.calibration.logistic import MIN_CLASS_SIZE, fit_logistic
from radvqa_training.calibration.thresholds import (
    count_effective_cases,
    count_required_cases,
    find_lower_bound,
)
from radvqa_training.config.stages import CalibrationSettings


@dataclass(frozen=True)
class BinaryExamples:
    """Held-out predictions. Every array has one value for each image."""

    logits: Floats
    is_positive: NDArray[np.bool_]
    cases: NDArray[np.int64]
    sources: NDArray[np.str_]

    def __getitem__(self, mask: NDArray[np.bool_]) -> Self:
        return type(self)(self.logits[mask], self.is_positive[mask], self.cases[mask], self.sources[mask])

    def count_cases(self, settings: CalibrationSettings) -> int:
        return count_effective_cases(self.cases, settings.case_correlation)


def calibrate_binary(
    examples: BinaryExamples,
    settings: CalibrationSettings,
    max_miss_rate: float,
    max_false_alarm_rate: float,
    min_confidence: float = 0.5,
    balanced: bool = False,
) -> LabelCalibration:
    """Fit Platt scaling and both thresholds. `note` says why a threshold is absent.

    Neither answer is stated with a probability below `min_confidence`.
    With `balanced`, probabilities are for a prevalence of one half instead of the data's.
    """
    is_positive = examples.is_positive
    positives, negatives = examples[is_positive], examples[~is_positive]
    scores = {"positives": float(is_positive.sum()), "negatives": float((~is_positive).sum())}
    notes = [
        *_describe_shortage("Ruling out", "positive", positives, max_miss_rate, settings),
        *_describe_shortage("Ruling in", "negative", negatives, max_false_alarm_rate, settings),
    ]
    # Slices of one volume are one case, and a calibration fitted on them says nothing about other patients.
    if min(positives.count_cases(settings), negatives.count_cases(settings)) < MIN_CLASS_SIZE:
        return LabelCalibration(note=" ".join(notes) or "There are too few held-out cases.", scores=scores)

    model = fit_logistic(examples.logits[:, np.newaxis], is_positive, balanced=balanced)
    scale, bias = max(model.weights[0], 1e-3), model.bias
    scores["auroc"] = float(roc_auc_score(is_positive, examples.logits))
    if scores["auroc"] < settings.min_auroc:
        note = f"It was not learned well enough: its held-out AUROC is {scores['auroc']:.2f}."
        return LabelCalibration(scale=scale, bias=bias, note=note, scores=scores)

    log_odds = scale * examples.logits + bias
    rule_out = rule_in = None
    max_rule_out = min(1 - min_confidence, min_confidence)
    bound = _find_safe_bound(-log_odds[~is_positive], negatives, max_false_alarm_rate, settings)
    if bound is not None:
        negatives_ceiling = float(compute_sigmoid(-bound))
        rule_in = max(negatives_ceiling, min_confidence)
        # An image between two well-separated classes resembles neither, so it is not ruled out.
        max_rule_out = min(max_rule_out, negatives_ceiling)
    if (auroc := _compute_within_source_auroc(examples)) < settings.min_rule_out_auroc:
        # A weak score owes its low values mostly to the look of one source, which other hospitals may share.
        notes.append(f"It is too weak to rule out: its held-out AUROC within data sets is {auroc:.2f}.")
    elif (bound := _find_safe_bound(log_odds[is_positive], positives, max_miss_rate, settings)) is not None:
        rule_out = min(float(compute_sigmoid(bound)), max_rule_out)

    probabilities = compute_sigmoid(log_odds)
    is_ruled_out = probabilities <= (-1 if rule_out is None else rule_out)
    is_ruled_in = probabilities >= (2 if rule_in is None else rule_in)
    scores |= {
        "missed_positives": float(is_ruled_out[is_positive].mean()),
        "false_alarms": float(is_ruled_in[~is_positive].mean()),
        "coverage": float((is_ruled_out | is_ruled_in).mean()),
    }
    return LabelCalibration(
        scale=scale,
        bias=bias,
        rule_out=rule_out,
        rule_in=rule_in,
        note=" ".join(notes) or None,
        scores=scores,
    )


def _compute_within_source_auroc(examples: BinaryExamples) -> float:
    """Return the AUROC over pairs from one source, which recognizing sources cannot raise; 0.5 for none."""
    aurocs, pair_counts = [], []
    for source in np.unique(examples.sources):
        subset = examples[examples.sources == source]
        if pair_count := subset.is_positive.sum() * (~subset.is_positive).sum():
            aurocs.append(roc_auc_score(subset.is_positive, subset.logits))
            pair_counts.append(pair_count)
    return float(np.average(aurocs, weights=pair_counts)) if aurocs else 0.5


def _describe_shortage(
    action: str, kind: str, examples: BinaryExamples, max_error_rate: float, settings: CalibrationSettings
) -> Iterator[str]:
    case_count = examples.count_cases(settings)
    required_count = count_required_cases(max_error_rate, settings.confidence_level)
    if case_count < required_count:
        yield f"{action} needs {required_count} held-out {kind} cases, and there are {case_count}."


def _find_safe_bound(
    log_odds: Floats, examples: BinaryExamples, max_error_rate: float, settings: CalibrationSettings
) -> float | None:
    """Return log odds that at most `max_error_rate` of one class fall below, overall and in each source.

    `shift_margin` allows for the shipped weights, which differ from each round's, and for other hospitals.
    """
    case_count = examples.count_cases(settings)
    bound = find_lower_bound(log_odds, case_count, max_error_rate, settings.confidence_level)
    if bound is None:
        return None
    for source in set(examples.sources):
        values = log_odds[examples.sources == source]
        if len(values) >= settings.min_source_size:
            bound = min(bound, float(np.quantile(values, max_error_rate, method="lower")))
    return bound - settings.shift_margin - 1e-6
