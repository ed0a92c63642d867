"""The model card's figures are those of the bundle that ships."""

import pytest

from radvqa.imaging import ReadOptions
from radvqa_training.evaluation.evaluate import evaluate_published_split


def compute_scores(engine, data_directory):
    return evaluate_published_split(engine, [data_directory]).scores


@pytest.fixture(scope="module")
def scores(engine, shared_data):
    return compute_scores(engine, shared_data / "vqa-med-2019")


def test_starter_accuracy_equals_the_manifests(engine, scores):
    assert scores["accuracy"] == pytest.approx(engine.manifest.scores["accuracy"], abs=0.005)
    assert scores["accuracy"] >= 0.665


def test_starter_answers_most_questions_with_calibrated_confidence(scores):
    assert scores["answered"] >= 0.6
    assert scores["answered_accuracy"] >= 0.85
    assert scores["calibration_error"] <= 0.05
    assert scores["unsupported_image"] <= 0.01


def test_starter_rarely_states_a_wrong_diagnosis(scores):
    assert scores["wrong_finding_stated"] <= 0.01
    assert scores["right_finding_stated_known"] > 0.1
    assert scores["finding_called_normal"] <= 0.05


def test_starter_detects_fractures_within_the_error_limits(engine, shared_data):
    scores = compute_scores(engine, shared_data / "fracatlas")

    assert scores["finding_mean_auroc"] >= 0.9
    assert scores["finding_positives_missed"] <= 0.05
    assert scores["finding_false_alarms"] <= 0.05
    assert scores["finding_coverage"] >= 0.4


def test_starter_reads_chest_radiographs_within_the_error_limits(engine, shared_data):
    scores = compute_scores(engine, shared_data / "chest-xray14")

    assert scores["finding_main_auroc"] >= 0.83
    assert scores["finding_positives_missed"] <= 0.05
    assert scores["finding_max_false_alarms"] <= 0.05
    assert scores["side_accuracy"] >= 0.74
    assert scores["abnormal_called_normal"] <= 0.05
    assert scores["normal_called_abnormal"] <= 0.06


def test_starter_answers_half_of_slakes_yes_no_questions(engine, shared_data):
    scores = compute_scores(engine, shared_data / "slake")

    assert scores["yes_no_answered"] >= 0.48
    assert scores["yes_no_answered_accuracy"] >= 0.92


@pytest.mark.parametrize("image_id", ["synpic31394", "synpic23803", "synpic51774", "synpic52767"])
def test_starter_does_not_call_an_abnormal_chest_normal(engine, shared_data, image_id):
    (path,) = (shared_data / "vqa-rad").rglob(f"{image_id}.jpg")

    assert engine.ask(path, "Is this normal?").answers[0].answer != "yes"


def test_starter_does_not_deny_a_visible_spine(engine, shared_data):
    path = shared_data / "dicom" / "ct_abdomen_vr_un.dcm"

    assert engine.ask(path, "Is the spine in this image?").answers[0].answer == "yes"


def test_starter_does_not_deny_the_liver_in_a_lung_window(engine, shared_data):
    path = shared_data / "dicom" / "ct_abdomen_vr_un.dcm"
    options = ReadOptions(window_center=-600, window_width=1500)

    assert engine.ask(path, "Is the liver visible?", options=options).answers[0].answer != "no"


def test_starter_calls_no_head_ct_slice_normal(engine, shared_data):
    paths = sorted((shared_data / "studies" / "head-ct").iterdir())[::3]

    assert "yes" not in [engine.ask(path, "Is this normal?").answers[0].answer for path in paths]


def test_starter_does_not_deny_the_abdomen_of_a_coarse_volume(engine, shared_data):
    path = shared_data / "studies" / "mr.nii.gz"

    assert engine.ask(path, "Is this the abdomen?").answers[0].status == "uncertain"
