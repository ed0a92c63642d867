"""Thresholds whose error rate holds on new cases, at a confidence level that allows for the sample's size."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.stats import beta

from radvqa.retrieval.cases import Indices
from radvqa.tasks.probabilities import Floats

CONFIDENCE_THRESHOLDS = np.arange(50, 100) / 100
RANK_STEPS = 10  # Between one order statistic and the next.


def count_required_cases(max_error_rate: float, confidence_level: float) -> int:
    """Return the fewest cases that, with no error among them, show a rate below `max_error_rate`."""
    return (
        1 if max_error_rate >= 1 else math.ceil(math.log(1 - confidence_level) / math.log(1 - max_error_rate))
    )


def count_effective_cases(cases: Indices, correlation: float) -> int:
    """Return how many independent images these are worth, by Kish's design effect within each case."""
    sizes = np.unique(cases, return_counts=True)[1]
    return math.floor((sizes / (1 + (sizes - 1) * correlation)).sum() + 1e-9)


def find_lower_bound(
    scores: Floats, case_count: int, max_error_rate: float, confidence_level: float
) -> float | None:
    """Return a score that at most `max_error_rate` of new scores fall below, or None for too few cases.

    It is a distribution-free tolerance bound: the fraction of new scores below the r-th lowest of n follows
    Beta(r, n + 1 - r). A fractional r interpolates, since with few cases a whole one is far too strict.
    The images of a case are not independent, so n is `case_count`, from `count_effective_cases`.
    """
    ranks = np.arange(RANK_STEPS, RANK_STEPS * case_count + 1) / RANK_STEPS
    ranks = ranks[beta.cdf(max_error_rate, ranks, case_count + 1 - ranks) >= confidence_level]
    if not len(ranks):
        return None
    return float(np.quantile(scores, ranks[-1] / (case_count + 1), method="weibull"))


def fit_precision_threshold(
    confidences: Floats, is_correct: NDArray[np.bool_], min_precision: float, confidence_level: float
) -> float | None:
    """Return the lowest threshold from which the Clopper-Pearson bound on precision is `min_precision`."""
    is_stated = confidences >= CONFIDENCE_THRESHOLDS[:, np.newaxis]
    correct_counts, wrong_counts = (is_stated & is_correct).sum(1), (is_stated & ~is_correct).sum(1)
    bounds = beta.ppf(1 - confidence_level, np.maximum(correct_counts, 1e-9), wrong_counts + 1)
    thresholds = CONFIDENCE_THRESHOLDS[bounds >= min_precision]
    return float(thresholds[0]) if len(thresholds) else None
