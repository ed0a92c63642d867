"""Estimates with 95% confidence intervals."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, stdev
from typing import NamedTuple

import numpy as np

Z = NormalDist().inv_cdf(0.975)
CONFIDENCE_BIN_COUNT = 10


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    count: int

    def __str__(self) -> str:
        return f"{100 * self.value:.1f}% ({100 * self.low:.1f} to {100 * self.high:.1f})"


@dataclass(frozen=True)
class ConfidenceBin:
    confidence: float
    accuracy: Estimate


class ScoredCase(NamedTuple):
    """One image of a ROC analysis. Images with the same `cluster` are not independent."""

    score: float
    is_positive: bool
    cluster: Hashable


def estimate_proportion(events: Iterable[bool]) -> Estimate | None:
    """Return the fraction of true `events` with Wilson's interval, or None if there are no events."""
    observed = list(events)
    if not observed:
        return None
    value = sum(observed) / len(observed)
    return Estimate(value, *_compute_wilson_interval(value, len(observed)), len(observed))


def estimate_mean(values: Iterable[float]) -> Estimate | None:
    """Return the mean of `values` from 0 to 1 with the normal interval, or None if there are none."""
    observed = list(values)
    if not observed:
        return None
    value = fmean(observed)
    margin = Z * stdev(observed) / math.sqrt(len(observed)) if len(observed) > 1 else math.inf
    return Estimate(value, max(0.0, value - margin), min(1.0, value + margin), len(observed))


def estimate_auroc(*analyses: Sequence[ScoredCase]) -> Estimate | None:
    """Return the mean AUROC of `analyses`, or None if one of them lacks positives or negatives.

    The interval is DeLong's on the logit scale, with each cluster's contributions summed (Obuchowski, 1997).
    """
    aurocs, minority_counts = [], []
    influences: dict[Hashable, float] = defaultdict(float)
    for cases in analyses:
        scores = np.array([case.score for case in cases])
        is_positive = np.array([case.is_positive for case in cases], bool)
        positives, negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
        if not len(positives) or not len(negatives):
            return None
        # The fraction of the other class that each case is ranked correctly against. A tie counts half.
        placements = np.where(is_positive, _rank_among(scores, negatives), 1 - _rank_among(scores, positives))
        aurocs.append(float(placements[is_positive].mean()))
        minority_counts.append(min(len(positives), len(negatives)))
        deviations = (placements - aurocs[-1]) / np.where(is_positive, len(positives), len(negatives))
        for case, deviation in zip(cases, deviations.tolist(), strict=True):
            influences[case.cluster] += deviation / len(analyses)
    value, count = fmean(aurocs), max(map(len, analyses))
    standard_error = math.hypot(*influences.values())
    if standard_error < 1e-9 or min(minority_counts) < 2:  # DeLong's variance is then no estimate at all.
        return Estimate(value, *_compute_wilson_interval(value, min(minority_counts)), count)
    odds, factor = value / (1 - value), math.exp(Z * standard_error / (value * (1 - value)))
    return Estimate(value, odds / (odds + factor), odds * factor / (odds * factor + 1), count)


def bin_by_confidence(answers: Sequence[tuple[float, bool]]) -> list[ConfidenceBin]:
    """Group pairs of confidence and correctness into bins of equal width. Empty bins are left out."""
    bins: list[list[tuple[float, bool]]] = [[] for _ in range(CONFIDENCE_BIN_COUNT)]
    for confidence, is_correct in answers:
        bins[min(int(confidence * CONFIDENCE_BIN_COUNT), CONFIDENCE_BIN_COUNT - 1)].append(
            (confidence, is_correct)
        )
    return [
        ConfidenceBin(fmean(confidence for confidence, _ in members), accuracy)
        for members in bins
        if (accuracy := estimate_proportion(is_correct for _, is_correct in members))
    ]


def compute_calibration_error(bins: Sequence[ConfidenceBin]) -> float:
    """Return the expected calibration error (Naeini et al., 2015)."""
    gaps = [abs(group.confidence - group.accuracy.value) for group in bins]
    return fmean(gaps, weights=[group.accuracy.count for group in bins])


def _compute_wilson_interval(value: float, count: int) -> tuple[float, float]:
    center = (value + Z**2 / (2 * count)) / (1 + Z**2 / count)
    margin = Z * math.sqrt(value * (1 - value) / count + Z**2 / (4 * count**2)) / (1 + Z**2 / count)
    return max(0.0, min(value, center - margin)), min(1.0, max(value, center + margin))


def _rank_among(scores: np.ndarray, sorted_scores: np.ndarray) -> np.ndarray:
    """Return the fraction of `sorted_scores` below each of `scores`, with ties counted half."""
    below, not_above = np.searchsorted(sorted_scores, scores), np.searchsorted(sorted_scores, scores, "right")
    return np.asarray((below + not_above) / (2 * len(sorted_scores)))
