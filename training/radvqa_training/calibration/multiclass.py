"""Calibration of a softmax task in one domain: its temperature, its neighbors' weight, its thresholds."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from radvqa.bundle.tasks import ClassCalibration, DecisionThresholds
from radvqa.tasks.probabilities import (
    Floats,
    compute_class_probabilities,
    compute_neighbor_votes,
    compute_softmax,
    mix_neighbor_votes,
)
from radvqa_training.calibration.binary import calibrate_binary
from radvqa_training.calibration.held_out import HeldOutSet, Neighbors
from radvqa_training.calibration.thresholds import fit_precision_threshold
from radvqa_training.config.stages import CalibrationSettings
from radvqa_training.config.tasks import TaskDefinition
from radvqa_training.tasks import MulticlassTask

TEMPERATURE_RANGE = (0.2, 10.0)
NEIGHBOR_TEMPERATURES = (0.02, 0.04, 0.07, 0.12, 0.2)
NEIGHBOR_WEIGHTS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)


def calibrate_multiclass(
    task: TaskDefinition, held_out: HeldOutSet, neighbors: Neighbors | None, settings: CalibrationSettings
) -> ClassCalibration:
    """Fit the probabilities, and the threshold from which `min_precision` of first candidates are right."""
    if not held_out.samples:
        return ClassCalibration(threshold=None)
    allowed = MulticlassTask(task, held_out.samples).allowed.numpy()
    calibration = fit_probabilities(held_out.logits, allowed, neighbors)
    probabilities = predict_probabilities(task, held_out.logits, neighbors, calibration)
    is_correct = allowed[np.arange(len(allowed)), probabilities.argmax(1)]
    threshold = fit_precision_threshold(
        probabilities.max(1), is_correct, settings.min_precision, settings.confidence_level
    )
    scores = {"images": float(len(allowed)), "accuracy": float(is_correct.mean())}
    return calibration.model_copy(update={"threshold": threshold, "scores": scores})


def calibrate_presence(
    task: TaskDefinition, held_out: HeldOutSet, settings: CalibrationSettings
) -> ClassCalibration:
    """Calibrate a task with a `positive_label` with both classes weighted equally.

    A teaching file's fraction of normal images is no real prevalence.
    """
    positive_label = str(task.settings.positive_label)
    index = task.labels.index(positive_label)
    labels = [sample.get_label(task.name) for sample in held_out.samples]
    examples = held_out.build_binary_examples(
        held_out.logits[:, index] - held_out.logits[:, 1 - index],
        [None if label is None else label == positive_label for label in labels],
    )
    binary = calibrate_binary(
        examples,
        settings,
        settings.max_abnormal_called_normal,
        settings.max_normal_called_abnormal,
        task.settings.min_confidence,
        balanced=True,
    )
    return ClassCalibration(
        temperature=1 / binary.scale,
        offsets={positive_label: binary.bias},
        decision=DecisionThresholds(rule_out=binary.rule_out, rule_in=binary.rule_in, note=binary.note),
        scores=binary.scores,
    )


def fit_probabilities(
    logits: Floats, allowed: NDArray[np.bool_], neighbors: Neighbors | None, min_neighbor_weight: float = 0.0
) -> ClassCalibration:
    """Fit the temperature, then the neighbors' weight and temperature, by held-out likelihood."""

    def compute_mass(probabilities: Floats) -> Floats:
        return np.asarray(probabilities.sum(1, where=allowed))

    def compute_nll(masses: Floats) -> float:
        return float(-np.log(masses + 1e-9).mean())

    temperature = minimize_scalar(
        lambda value: compute_nll(compute_mass(compute_softmax(logits, value))),
        bounds=TEMPERATURE_RANGE,
        options={"xatol": 0.01},
    ).x
    if neighbors is None:
        return ClassCalibration(temperature=temperature)
    priors = compute_softmax(logits, temperature)
    prior_masses, trials = compute_mass(priors), []
    for neighbor_temperature in NEIGHBOR_TEMPERATURES:
        votes = compute_neighbor_votes(priors, neighbors.labels, neighbors.similarities, neighbor_temperature)
        gains = compute_mass(votes) - prior_masses
        trials += [
            (compute_nll(prior_masses + weight * gains), weight, neighbor_temperature)
            for weight in NEIGHBOR_WEIGHTS
            if weight >= min_neighbor_weight
        ]
    _, weight, neighbor_temperature = min(trials)
    return ClassCalibration(
        temperature=temperature, neighbor_weight=weight, neighbor_temperature=neighbor_temperature
    )


def predict_probabilities(
    task: TaskDefinition, logits: Floats, neighbors: Neighbors | None, calibration: ClassCalibration
) -> Floats:
    probabilities = compute_class_probabilities(logits, calibration, task.labels)
    if neighbors is None:
        return probabilities
    return mix_neighbor_votes(probabilities, neighbors.labels, neighbors.similarities, calibration)
