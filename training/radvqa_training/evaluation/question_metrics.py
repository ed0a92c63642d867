"""The metrics of a data set's own questions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from radvqa_training.evaluation.estimates import (
    ConfidenceBin,
    Estimate,
    bin_by_confidence,
    compute_calibration_error,
    estimate_mean,
    estimate_proportion,
)
from radvqa_training.evaluation.metric import Metric, build_metrics, group_by
from radvqa_training.evaluation.outcomes import RowOutcome

# Diagnoses by their number of training images.
FREQUENCY_BANDS = {
    "0": range(1),
    "1": range(1, 2),
    "2 to 3": range(2, 4),
    "4 to 9": range(4, 10),
    "10 or more": range(10, 2**63),
}


@dataclass(frozen=True)
class GroupScores:
    """The scores of a subset of the questions."""

    accuracy: Estimate
    top5_accuracy: Estimate
    bleu: Estimate
    answered: Estimate
    answered_accuracy: Estimate | None


def score_group(outcomes: Sequence[RowOutcome]) -> GroupScores:
    accuracy = estimate_proportion(outcome.is_correct for outcome in outcomes)
    top5_accuracy = estimate_proportion(outcome.is_in_top5 for outcome in outcomes)
    bleu, coverage = estimate_mean(outcome.bleu for outcome in outcomes), _estimate_coverage(outcomes)
    assert accuracy and top5_accuracy and bleu and coverage
    return GroupScores(accuracy, top5_accuracy, bleu, coverage, _estimate_selective_accuracy(outcomes))


def score_by_category(outcomes: Sequence[RowOutcome]) -> dict[str, GroupScores]:
    return _score_groups(group_by(outcomes, lambda outcome: outcome.category))


def score_by_case(outcomes: Sequence[RowOutcome]) -> dict[str, GroupScores]:
    return _score_groups(_split_by_case(outcomes))


def score_by_frequency(outcomes: Sequence[RowOutcome]) -> dict[str, GroupScores]:
    counts = [
        (outcome, outcome.training_image_count)
        for outcome in outcomes
        if outcome.asks_for_diagnosis and outcome.training_image_count is not None
    ]
    return _score_groups(
        {
            name: [outcome for outcome, count in counts if count in band]
            for name, band in FREQUENCY_BANDS.items()
        }
    )


def bin_outcomes(outcomes: Sequence[RowOutcome]) -> list[ConfidenceBin]:
    confidences = ((outcome.answer.confidence, outcome.is_correct) for outcome in outcomes)
    return bin_by_confidence(
        [(confidence, is_correct) for confidence, is_correct in confidences if confidence is not None]
    )


def compute_overall_metrics(outcomes: Sequence[RowOutcome]) -> list[Metric]:
    if not outcomes:
        return []
    scores = score_group(outcomes)
    yes_no = [outcome for outcome in outcomes if outcome.is_yes_no]
    metrics = build_metrics(
        ("accuracy", "Top-1 accuracy", scores.accuracy),
        ("bleu", "BLEU", scores.bleu),
        ("top5_accuracy", "Top-5 accuracy", scores.top5_accuracy),
        ("answered", "Coverage", scores.answered),
        ("answered_accuracy", "Selective accuracy", scores.answered_accuracy),
        ("yes_no_answered", "Coverage of yes/no questions", _estimate_coverage(yes_no)),
        ("yes_no_answered_accuracy", "Selective accuracy on them", _estimate_selective_accuracy(yes_no)),
    )
    if bins := bin_outcomes(outcomes):
        count = sum(group.accuracy.count for group in bins)
        metrics.append(
            Metric("calibration_error", "Expected calibration error", compute_calibration_error(bins), count)
        )
    is_declined = [outcome.answer.status == "unsupported_question" for outcome in outcomes]
    # The engine examines an image only for a question that it supports.
    supported = (outcome for outcome, declined in zip(outcomes, is_declined, strict=True) if not declined)
    is_refused = [
        all(outcome.answer.status == "unsupported_image" for outcome in image_outcomes)
        for image_outcomes in group_by(supported, lambda outcome: outcome.row.image).values()
    ]
    return metrics + build_metrics(
        ("unsupported_question", "Questions declined", estimate_proportion(is_declined)),
        ("unsupported_image", "Images declined", estimate_proportion(is_refused)),
    )


def compute_diagnosis_metrics(outcomes: Sequence[RowOutcome]) -> list[Metric]:
    """Return the metrics of the open abnormality questions: of all, of known cases, and of new ones."""
    subsets = {("", ""): [outcome for outcome in outcomes if outcome.asks_for_diagnosis]} | {
        (f"_{kind}", f", {kind} cases"): subset for kind, subset in _split_by_case(outcomes).items()
    }
    metrics = []
    for (key_suffix, title_suffix), subset in subsets.items():
        entries = (
            (
                "finding_accuracy",
                "Top-1 accuracy",
                estimate_proportion(outcome.is_correct for outcome in subset),
            ),
            ("finding_bleu", "BLEU", estimate_mean(outcome.bleu for outcome in subset)),
            ("finding_stated", "Diagnosis stated", _estimate_coverage(subset)),
            ("stated_finding_accuracy", "Accuracy of the stated", _estimate_selective_accuracy(subset)),
            ("right_finding_stated", "Correct diagnosis stated", _estimate_stated(subset, is_correct=True)),
            ("wrong_finding_stated", "Wrong diagnosis stated", _estimate_stated(subset, is_correct=False)),
        )
        metrics += build_metrics(
            *((key + key_suffix, title + title_suffix, value) for key, title, value in entries)
        )
    return metrics


def _estimate_coverage(outcomes: Iterable[RowOutcome]) -> Estimate | None:
    return estimate_proportion(outcome.is_stated for outcome in outcomes)


def _estimate_selective_accuracy(outcomes: Iterable[RowOutcome]) -> Estimate | None:
    return estimate_proportion(outcome.is_correct for outcome in outcomes if outcome.is_stated)


def _estimate_stated(outcomes: Iterable[RowOutcome], is_correct: bool) -> Estimate | None:
    return estimate_proportion(outcome.is_stated and outcome.is_correct == is_correct for outcome in outcomes)


def _split_by_case(outcomes: Sequence[RowOutcome]) -> dict[str, list[RowOutcome]]:
    groups = group_by(
        (outcome for outcome in outcomes if outcome.asks_for_diagnosis), lambda outcome: outcome.is_known_case
    )
    return {"known": groups.get(True, []), "new": groups.get(False, [])}


def _score_groups(groups: Mapping[str, Sequence[RowOutcome]]) -> dict[str, GroupScores]:
    return {name: score_group(members) for name, members in groups.items() if members}
