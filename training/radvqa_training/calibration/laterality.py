"""Calibration of the side that is read from a label's patch logits, against the side of its boxes."""

import numpy as np
from scipy.optimize import minimize
from scipy.stats import binom

from radvqa.bundle.tasks import SIDES, SideCalibration
from radvqa.retrieval.cases import Indices
from radvqa.tasks.probabilities import Floats, compute_softmax
from radvqa_training.calibration.held_out import HeldOutSet
from radvqa_training.calibration.thresholds import fit_precision_threshold
from radvqa_training.config.stages import CalibrationSettings
from radvqa_training.config.tasks import TaskDefinition
from radvqa_training.data.records import Box, get_patient_side

# A box that reaches this far into both halves, as a fraction of the image's width, has no side.
MIDLINE_OVERLAP = 0.1
# A label has no side, like the heart's size, if most of its boxes have none.
MAX_MIDLINE_FRACTION = 0.5
PENALTY = 0.1
SIGNIFICANCE_LEVEL = 0.05


def calibrate_sides(
    source: TaskDefinition, held_out: HeldOutSet, settings: CalibrationSettings
) -> dict[str, SideCalibration]:
    """Fit one model and one threshold for all labels, since each has few boxes.

    A label whose own precision is significantly below `min_precision` gets no threshold.
    """
    features, sides = {}, {}
    for index, label in enumerate(source.labels):
        boxes = {
            row: value
            for row, sample in enumerate(held_out.samples)
            if (value := sample.boxes.get(source.name, {}).get(label))
        }
        rows = [row for row, value in boxes.items() if not any(map(_spans_midline, value))]
        if len(rows) > (1 - MAX_MIDLINE_FRACTION) * len(boxes):
            features[label] = held_out.side_features[rows, index].astype(np.float64)
            sides[label] = np.array([SIDES.index(get_patient_side(boxes[row])) for row in rows])
    if not features:
        return {}
    all_features, all_sides = np.concatenate([*features.values()]), np.concatenate([*sides.values()])
    weights, bias = _fit_symmetric_model(all_features, all_sides)
    probabilities = compute_softmax(all_features @ weights.T + bias)
    confidences, is_correct = probabilities.max(1), probabilities.argmax(1) == all_sides
    threshold = fit_precision_threshold(
        confidences, is_correct, settings.min_precision, settings.confidence_level
    )
    labels = np.repeat([*sides], [len(values) for values in sides.values()])
    calibrations = {}
    for label in sides:
        stated = is_correct[(labels == label) & (confidences >= (threshold or 0))]
        is_worse = binom.cdf(stated.sum(), len(stated), settings.min_precision) < SIGNIFICANCE_LEVEL
        calibrations[label] = SideCalibration(
            weights=weights.tolist(),
            bias=bias.tolist(),
            threshold=None if is_worse else threshold,
            scores={
                "images": float(len(sides[label])),
                "accuracy": float(is_correct[labels == label].mean()),
            },
        )
    return calibrations


def _spans_midline(box: Box) -> bool:
    return box.x < 0.5 - MIDLINE_OVERLAP and box.x + box.width > 0.5 + MIDLINE_OVERLAP


def _fit_symmetric_model(features: Floats, sides: Indices) -> tuple[Floats, Floats]:
    """Return the weights and bias of a softmax over `SIDES`, under which mirroring swaps the sides."""

    def build_model(parameters: Floats) -> tuple[Floats, Floats]:
        # Features come in pairs, left then right. Bilateral is the reference class.
        left = parameters[:-1]
        right = left.reshape(-1, 2)[:, ::-1].ravel()
        return np.stack([left, right, np.zeros_like(left)]), np.array([parameters[-1], parameters[-1], 0])

    def compute_loss(parameters: Floats) -> float:
        weights, bias = build_model(parameters)
        probabilities = compute_softmax(features @ weights.T + bias)[np.arange(len(sides)), sides]
        return float(-np.log(probabilities + 1e-12).sum() + PENALTY * parameters @ parameters)

    return build_model(minimize(compute_loss, np.zeros(features.shape[1] + 1)).x)
