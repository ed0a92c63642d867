"""Logistic regression on standardized features, as a manifest's `LogisticModel`."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.linear_model import LogisticRegression

from radvqa.bundle.spec import LogisticModel

# With fewer examples of either class than this, a calibration is not fitted.
MIN_CLASS_SIZE = 5


def has_both_classes(targets: ArrayLike) -> bool:
    return bool(np.bincount(np.asarray(targets, np.int64), minlength=2).min() >= MIN_CLASS_SIZE)


def fit_logistic(
    features: ArrayLike, targets: ArrayLike, penalty: float = 1.0, balanced: bool = False
) -> LogisticModel:
    """Fit on `features`, [examples, features]. With `balanced`, both classes have the same total weight."""
    values = np.asarray(features, np.float32)
    mean, deviation = values.mean(0), values.std(0) + 1e-6
    model = LogisticRegression(alpha=penalty, class_weight="balanced" if balanced else None, max_iter=1000)
    weights = model.fit((values - mean) / deviation, targets).coef_[0] / deviation
    return LogisticModel(weights=weights.tolist(), bias=float(model.intercept_[0] - weights @ mean))
