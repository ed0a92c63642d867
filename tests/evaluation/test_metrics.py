from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from radvqa.schemas import Answer, Candidate, ModelId
from radvqa.utils.row_errors import RowLocation
from radvqa_training.data.records import ImageFile, Row
from radvqa_training.evaluation.estimates import (
    ScoredCase,
    bin_by_confidence,
    compute_calibration_error,
    estimate_auroc,
    estimate_proportion,
)
from radvqa_training.evaluation.outcomes import Probe, ProbeOutcome, RowOutcome
from radvqa_training.evaluation.report import write_report
from radvqa_training.evaluation.results import Evaluation


def build_row_outcome(
    image_id, expected, candidates, status, confidence, is_known=False, category="abnormality"
):
    row = Row(ImageFile(image_id, Path(image_id)), "?", (expected,), RowLocation("table", 1), category)
    listed = [Candidate(answer=answer, probability=0.1) for answer in candidates]
    answer = Answer(question="?", status=status, confidence=confidence, candidates=listed)
    return RowOutcome(row, answer, training_image_count=5 if is_known else 0, is_known_case=is_known)


def build_probe_outcome(task, label, expected, stated, domain="ct", view=None, **fields):
    image = ImageFile("image", Path("image"), view=view)
    return ProbeOutcome(Probe(image, "?", expected, task, label, domain), stated, **fields)


@pytest.fixture
def evaluation():
    outcomes = [
        build_row_outcome("a", "cyst", ["cyst"], "answered", 0.95, is_known=True),
        build_row_outcome("b", "cyst", ["<script>", "cyst"], "answered", 0.95, is_known=True),
        build_row_outcome("c", "glioma", ["glioma"], "uncertain", 0.25),
        build_row_outcome("d", "glioma", ["cyst"], "uncertain", 0.25),
        build_row_outcome("e", "glioma", [], "unsupported_image", None),
        build_row_outcome("f", "yes", ["no"], "answered", 0.65),
        build_row_outcome("a", "axial", ["axial"], "answered", 0.65, category="plane"),
        build_row_outcome("b", "axial", [], "unsupported_question", None, category="plane"),
    ]
    presence = [
        build_probe_outcome("finding", "effusion", expected, stated, view=view, yes_probability=probability)
        for expected, stated, view, probability in [
            ("yes", "yes", "AP", 0.9),
            ("yes", None, "AP", None),
            ("no", "yes", "AP", 0.8),
            ("yes", "no", "PA", 0.2),
            ("no", "no", "PA", 0.1),
        ]
    ]
    normality = [
        *(
            build_probe_outcome("normality", "abnormality", "no", stated)
            for stated in ("no", "no", "no", "yes", None)
        ),
        *(
            build_probe_outcome("normality", "normal", "yes", stated, "mr")
            for stated in ("yes", "no", None, None)
        ),
    ]
    side = [
        build_probe_outcome("side", "effusion", "left", stated, top_candidate=candidate)
        for stated, candidate in [("left", "left"), (None, "left"), (None, "right"), (None, "")]
    ]
    return Evaluation(
        ModelId(name="blue", version=2), outcomes, presence, normality, side, Counter(cyst=5, abscess=1)
    )


def test_scores_match_counts(evaluation):
    expected = {
        "accuracy": 3 / 8,
        "top5_accuracy": 4 / 8,
        "accuracy_abnormality": 2 / 6,
        "accuracy_plane": 1 / 2,
        "answered": 4 / 8,
        "answered_accuracy": 2 / 4,
        "yes_no_answered": 1,
        "yes_no_answered_accuracy": 0,
        "calibration_error": (0.45 + 0.25 + 0.15) / 3,
        "unsupported_question": 1 / 8,
        "unsupported_image": 1 / 6,
        "finding_accuracy": 2 / 5,
        "finding_accuracy_known": 1 / 2,
        "finding_accuracy_new": 1 / 3,
        "finding_stated_known": 1,
        "finding_stated_new": 0,
        "stated_finding_accuracy_known": 1 / 2,
        "right_finding_stated": 1 / 5,
        "wrong_finding_stated": 1 / 5,
        "wrong_finding_stated_known": 1 / 2,
        "wrong_finding_stated_new": 0,
        "finding_mean_auroc": 4 / 6,
        "finding_positives_missed": 1 / 3,
        "finding_false_alarms": 1 / 2,
        "finding_coverage": 4 / 5,
        "side_accuracy": 2 / 4,
        "side_answered": 1 / 4,
        "abnormal_called_normal": 1 / 5,
        "finding_called_normal": 1 / 5,
        "normal_called_normal": 1 / 4,
        "normal_called_abnormal": 1 / 4,
        "sensitivity": 3 / 4,
        "specificity": 1 / 2,
        "normality_answered": 6 / 9,
    }
    assert {key: evaluation.scores[key] for key in expected} == pytest.approx(expected)
    assert evaluation.scores.keys().isdisjoint({"stated_finding_accuracy_new", "finding_main_auroc"})


def test_json_separates_frequencies_views_and_domains(evaluation):
    result = evaluation.to_json()
    assert {name: group["accuracy"]["count"] for name, group in result["by_frequency"].items()} == {
        "0": 3,
        "4 to 9": 2,
    }
    by_view = {
        entry["view"]: (entry["auroc"]["value"], entry["false_alarms"]["value"])
        for entry in result["by_label"]
    }
    assert by_view == {"all": pytest.approx((4 / 6, 0.5)), "AP": (1, 1), "PA": (1, 0)}
    domains = result["normality_by_domain"]
    assert (domains["ct"]["abnormal_called_normal"]["value"], domains["mr"]["abnormal_called_normal"]) == (
        0.2,
        None,
    )


@pytest.mark.parametrize(("event_count", "count"), [(0, 7), (3, 10), (1290, 2000), (5, 5)])
def test_proportion_interval_matches_scipy(event_count, count):
    estimate = estimate_proportion(number < event_count for number in range(count))
    assert (estimate.low, estimate.high) == pytest.approx(
        binomtest(event_count, count).proportion_ci(method="wilson")
    )


def draw_cases(generator):
    """Return 200 cases from two normal distributions whose AUROC is 0.760."""
    return [ScoredCase(generator.normal(index < 50), index < 50, index) for index in range(200)]


def test_auroc_with_ties_matches_scikit_learn():
    cases = [case._replace(score=round(case.score)) for case in draw_cases(np.random.default_rng(0))]
    scores, labels, _ = zip(*cases, strict=True)
    assert estimate_auroc(cases).value == pytest.approx(roc_auc_score(labels, scores))


def test_auroc_interval_covers_true_value_95_percent_of_times():
    generator = np.random.default_rng(0)
    estimates = [estimate_auroc(draw_cases(generator)) for _ in range(400)]
    assert np.mean([estimate.low < 0.760 < estimate.high for estimate in estimates]) == pytest.approx(
        0.95, abs=0.03
    )


def test_auroc_repeated_patient_does_not_narrow_interval():
    cases = draw_cases(np.random.default_rng(0))
    expected_low = estimate_auroc(cases).low
    assert [estimate_auroc(cases * 3).low, estimate_auroc(cases, cases).low] == pytest.approx(
        [expected_low] * 2
    )


def test_calibration_error_weights_bins_by_size():
    assert compute_calibration_error(bin_by_confidence([(1.0, True)] * 3 + [(0.4, False)])) == pytest.approx(
        0.1
    )


def test_report_is_self_contained_and_escapes_answers(evaluation, tmp_path):
    write_report(evaluation, tmp_path, "8 questions")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count('src="data:image/png;base64,') == page.count("src=") == 5
    assert "&lt;script&gt;" in page
    assert "effusion, AP" in page
    assert "<script" not in page
    assert "href=" not in page
    for name in ("reliability", "coverage", "auroc"):
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
