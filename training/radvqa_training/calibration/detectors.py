"""Linear detectors on the served features: the radiology gate, and one for each domain."""

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict

from radvqa.bundle.spec import LogisticModel
from radvqa.tasks.probabilities import Floats
from radvqa_training.calibration.logistic import fit_logistic

# A strong penalty spreads the weight over many features, which generalizes to unseen kinds of image.
PENALTY = 100.0
# The fraction of a domain's held-out images that its one-class detector rejects.
REJECTION_RATE = 0.02
ONE_CLASS_FOLD_COUNT = 5
ONE_CLASS_STEEPNESS = 50


def fit_detector(positives: Floats, negatives: Floats) -> LogisticModel:
    """Fit a detector on the features of images inside and outside a class."""
    targets = np.arange(len(positives) + len(negatives)) < len(positives)
    return fit_logistic(np.concatenate([positives, negatives]), targets, PENALTY, balanced=True)


def fit_one_class_detector(positives: Floats, background: Floats) -> LogisticModel:
    """Fit a detector for a domain when no radiology image is known to be outside it.

    A ridge regression maps the domain to 1 and the `background` images to 0. Least squares concentrates the
    domain's scores, so an image of any other kind falls below their low quantile.
    """
    features = np.concatenate([positives, background])
    mean, deviation = features.mean(0), features.std(0) + 1e-6
    standardized, targets = (features - mean) / deviation, np.arange(len(features)) < len(positives)
    ridge = Ridge(alpha=len(mean) / 10)
    folds = KFold(ONE_CLASS_FOLD_COUNT, shuffle=True, random_state=0)
    scores = cross_val_predict(ridge, standardized, targets.astype(np.float32), cv=folds)
    threshold = np.quantile(scores[targets], REJECTION_RATE, method="lower")
    weights = ridge.fit(standardized, targets.astype(np.float32)).coef_ / deviation
    bias = ridge.intercept_ - weights @ mean - threshold
    return LogisticModel(
        weights=(ONE_CLASS_STEEPNESS * weights).tolist(), bias=float(ONE_CLASS_STEEPNESS * bias)
    )
