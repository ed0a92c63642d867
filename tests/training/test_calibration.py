"""Calibration on simulated predictions, whose error rates on new cases can be measured."""

import numpy as np
import pytest

from radvqa.bundle.manifest import RetrievalSpec
from radvqa.bundle.tasks import SIDES
from radvqa.retrieval.cases import Case
from radvqa.tasks.laterality import compute_side_features, compute_side_probabilities
from radvqa.tasks.probabilities import compute_sigmoid, compute_softmax, predict_probability
from radvqa_training.calibration.binary import BinaryExamples, calibrate_binary
from radvqa_training.calibration.detectors import fit_one_class_detector
from radvqa_training.calibration.held_out import HeldOutIndex, HeldOutSet
from radvqa_training.calibration.laterality import calibrate_sides
from radvqa_training.calibration.multiclass import calibrate_multiclass
from radvqa_training.calibration.retrieval_ranked import calibrate_ranking
from radvqa_training.calibration.thresholds import (
    count_effective_cases,
    count_required_cases,
    find_lower_bound,
)
from radvqa_training.config.stages import CalibrationSettings
from radvqa_training.data.records import Box
from support.training import create_sample, define_task

SETTINGS = CalibrationSettings()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def simulate_binary(rng, positive_count, negative_count, separation=2.0):
    is_positive = np.arange(positive_count + negative_count) < positive_count
    logits = rng.normal(size=len(is_positive)) + separation * is_positive
    return BinaryExamples(logits, is_positive, np.arange(len(logits)), np.full(len(logits), "first"))


def calibrate(examples):
    return calibrate_binary(examples, SETTINGS, 0.05, 0.05)


def create_held_out(samples, logits, side_features=None):
    features = np.empty((*logits.shape, 0)) if side_features is None else side_features
    return HeldOutSet(samples, logits, np.arange(len(samples)), features)


@pytest.mark.parametrize("case_count", [32, 55, 100, 1000])
def test_lower_bound_holds_at_the_confidence_level(rng, case_count):
    # For uniform scores, a bound is its own error rate.
    bounds = np.array([find_lower_bound(rng.random(case_count), case_count, 0.05, 0.8) for _ in range(500)])
    assert 0.75 <= np.mean(bounds <= 0.05) <= 0.85


def test_weak_label_is_ruled_in_but_never_out(rng):
    calibration = calibrate(simulate_binary(rng, 5000, 5000, separation=0.65))

    assert calibration.rule_in is not None
    assert calibration.rule_out is None
    assert "too weak to rule out" in calibration.note


@pytest.mark.parametrize("source_agreement", [0.9, 1.0])
def test_score_that_only_recognizes_the_source_never_rules_out(rng, source_agreement):
    is_positive = np.arange(2000) < 1000
    is_first_source = is_positive == (rng.random(2000) < source_agreement)
    logits = 4 * is_first_source + rng.normal(size=2000)

    calibration = calibrate(BinaryExamples(logits, is_positive, np.arange(2000), is_first_source.astype(str)))

    assert calibration.scores["auroc"] > 0.85
    assert calibration.rule_out is None


def test_lower_bound_below_required_case_count_is_absent(rng):
    required_count = count_required_cases(0.05, 0.8)
    assert find_lower_bound(rng.random(500), required_count - 1, 0.05, 0.8) is None
    assert find_lower_bound(rng.random(500), required_count, 0.05, 0.8) is not None


@pytest.mark.parametrize(("correlation", "expected"), [(0, 7), (0.5, 4), (1, 3)])
def test_effective_case_count_lies_between_patients_and_images(correlation, expected):
    assert count_effective_cases(np.array([0, 0, 0, 1, 1, 1, 2]), correlation) == expected


def test_binary_thresholds_on_new_cases_keep_both_error_rates(rng):
    calibration, new = calibrate(simulate_binary(rng, 200, 800)), simulate_binary(rng, 20_000, 80_000)
    probabilities = compute_sigmoid(calibration.scale * new.logits + calibration.bias)
    is_ruled_out, is_ruled_in = probabilities <= calibration.rule_out, probabilities >= calibration.rule_in
    assert is_ruled_out[new.is_positive].mean() <= 0.05
    assert is_ruled_in[~new.is_positive].mean() <= 0.05
    assert (is_ruled_out | is_ruled_in).mean() > 0.5
    assert probabilities.mean() == pytest.approx(0.2, abs=0.02)


def test_binary_thresholds_with_separated_classes_do_not_rule_out_between_them(rng):
    calibration = calibrate(simulate_binary(rng, 200, 200, separation=20))
    assert calibration.rule_out <= calibration.rule_in
    assert compute_sigmoid(calibration.scale * 4 + calibration.bias) > calibration.rule_out
    assert calibration.scores["coverage"] >= 0.97


def test_binary_with_positives_of_one_patient_has_no_threshold(rng):
    examples = simulate_binary(rng, 20, 400, separation=6)
    examples.cases[:20] = 0
    assert not calibrate(examples).can_state


def test_binary_with_few_positives_lacks_rule_out_and_names_the_count(rng):
    calibration = calibrate(simulate_binary(rng, 20, 400))
    assert calibration.rule_out is None and calibration.rule_in is not None
    assert calibration.note == "Ruling out needs 32 held-out positive cases, and there are 20."


def test_binary_with_uninformative_logits_has_no_threshold(rng):
    calibration = calibrate(simulate_binary(rng, 300, 300, separation=0))
    assert not calibration.can_state
    assert "AUROC" in calibration.note


def test_binary_rule_out_holds_in_a_harder_source(rng):
    examples = simulate_binary(rng, 1000, 1000)
    examples.logits[:50] -= 1.5
    examples.sources[:50] = "other"
    calibration = calibrate(examples)
    probabilities = compute_sigmoid(calibration.scale * examples.logits[:50] + calibration.bias)
    assert np.mean(probabilities <= calibration.rule_out) <= 0.05


def test_multiclass_with_overconfident_logits_recovers_temperature(rng):
    task, logits = define_task("plane", "abc"), 2 * rng.normal(size=(2000, 3))
    samples = [create_sample(plane=rng.choice(task.labels, p=row)) for row in compute_softmax(logits)]
    calibration = calibrate_multiclass(task, create_held_out(samples, 3 * logits), None, SETTINGS)
    assert calibration.temperature == pytest.approx(3, rel=0.1)
    assert 0.5 <= calibration.threshold < 0.7


def test_multiclass_with_uninformative_logits_has_no_threshold(rng):
    samples = [create_sample(plane=label) for label in "ab" * 100]
    held_out = create_held_out(samples, rng.normal(size=(200, 2)))
    assert calibrate_multiclass(define_task("plane", "ab"), held_out, None, SETTINGS).threshold is None


def test_ranking_learned_only_from_same_case_states_known_cases_only(rng):
    task = define_task("abnormality", [f"diagnosis {number}" for number in range(20)], "retrieval_ranked")
    patients = np.arange(400) // 2
    labels = [task.labels[patient % 20] for patient in patients]
    embeddings = rng.normal(size=(200, 64))[patients] + 0.3 * rng.normal(size=(400, 64))
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    index = HeldOutIndex(
        [Case("", {task.name: [label]}) for label in labels], [embeddings] * 2, patients % 2, patients
    )
    visible, hidden = (
        index.search(np.arange(400), task, np.zeros(401, bool), hide) for hide in (False, True)
    )
    held_out = create_held_out(
        [create_sample(abnormality=label) for label in labels], rng.normal(size=(400, 20))
    )

    result = calibrate_ranking(task, held_out, visible, hidden, RetrievalSpec(graph="image"), SETTINGS)

    assert result.new_case.scores["accuracy"] > 0.95 > 0.15 > result.new_case.scores["new_case_accuracy"]
    assert result.new_case.threshold is None and result.known_case.threshold is not None
    assert np.mean(hidden.similarities.max(1) >= result.known_case.min_similarity) < 0.04
    assert np.mean(visible.similarities.max(1) >= result.known_case.min_similarity) > 0.95


def test_sides_follow_the_boxes_and_skip_midline_labels(rng):
    task = define_task("finding", ["effusion", "cardiomegaly"], "multilabel")
    maps, columns = rng.normal(size=(60, 2, 8, 8)), rng.choice([1, 6], 60)
    maps[np.arange(60), :, 4, columns] += 5
    heart = (Box(0.3, 0.4, 0.5, 0.3),)
    samples = [
        create_sample(
            boxes={"finding": {"effusion": (Box(column / 8, 0.5, 0.125, 0.125),), "cardiomegaly": heart}}
        )
        for column in columns
    ]
    calibrations = calibrate_sides(
        task, create_held_out(samples, maps[..., 0, 0], compute_side_features(maps)), SETTINGS
    )

    assert list(calibrations) == ["effusion"] and calibrations["effusion"].threshold == 0.5
    sides = np.array(SIDES)[compute_side_probabilities(maps[:, 0], calibrations["effusion"]).argmax(1)]
    assert np.mean(sides == np.where(columns == 1, "right", "left")) > 0.95


def test_one_class_detector_rejects_a_kind_it_never_saw(rng):
    domain, background, unseen = (
        center + rng.normal(size=(400, 100)) for center in rng.normal(size=(3, 100))
    )
    detector = fit_one_class_detector(domain[:200], background[:100])
    assert np.mean(predict_probability(detector, domain[200:]) >= 0.5) > 0.93
    assert np.mean(predict_probability(detector, unseen) >= 0.5) < 0.02
