"""The metrics of findings, anatomy, normality and side, which are measured with probes."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from radvqa_training.data.records import DIAGNOSIS_TASK
from radvqa_training.evaluation.estimates import Estimate, ScoredCase, estimate_auroc, estimate_proportion
from radvqa_training.evaluation.metric import Metric, build_metrics, group_by
from radvqa_training.evaluation.outcomes import ProbeOutcome

ALL_VIEWS = "all"
# The four that are frequent in ChestX-ray14 and reported by most published models.
MAIN_FINDINGS = ("atelectasis", "cardiomegaly", "effusion", "pneumothorax")


@dataclass(frozen=True)
class LabelScores:
    """The scores of one label of a multilabel task, within a domain and a view.

    Attributes:
        positives_missed: The fraction of all positives that get `no`.
        false_alarms: The fraction of all negatives that get `yes`.
    """

    task: str
    label: str
    domain: str
    view: str
    positives: int
    negatives: int
    auroc: Estimate | None
    positives_missed: Estimate | None
    false_alarms: Estimate | None
    coverage: Estimate | None


@dataclass(frozen=True)
class NormalityScores:
    abnormal_called_normal: Estimate | None
    normal_called_normal: Estimate | None
    normal_called_abnormal: Estimate | None
    coverage: Estimate | None


def score_labels(outcomes: Sequence[ProbeOutcome]) -> list[LabelScores]:
    """Score each label in each domain: over all views, and in each view where the data has several."""
    scores = []
    groups = group_by(
        outcomes, lambda outcome: (outcome.probe.task, outcome.probe.domain, outcome.probe.label)
    )
    for (task, domain, label), group in sorted(groups.items()):
        by_view = group_by(group, lambda outcome: outcome.probe.image.view or "")
        views = [(view, by_view[view]) for view in sorted(by_view) if view and len(by_view) > 1]
        for view, members in [(ALL_VIEWS, group), *views]:
            positive_count = sum(outcome.probe.expected == "yes" for outcome in members)
            scores.append(
                LabelScores(
                    task,
                    label,
                    domain,
                    view,
                    positives=positive_count,
                    negatives=len(members) - positive_count,
                    auroc=estimate_auroc(_list_scored_cases(members)),
                    positives_missed=_estimate_confusion(members, expected="yes", stated="no"),
                    false_alarms=_estimate_confusion(members, expected="no", stated="yes"),
                    coverage=_estimate_coverage(members),
                )
            )
    return scores


def compute_presence_metrics(task: str, outcomes: Sequence[ProbeOutcome]) -> list[Metric]:
    """Return the summary of one multilabel task, whose probes are `outcomes`."""
    by_label = group_by(outcomes, lambda outcome: outcome.probe.label)
    cases = {label: _list_scored_cases(group) for label, group in sorted(by_label.items())}
    aurocs = {label: auroc for label in cases if (auroc := estimate_auroc(cases[label]))}
    main_cases = [cases.get(label, []) for label in MAIN_FINDINGS]
    key = task.replace(" ", "_")
    missed = {label: _estimate_confusion(group, "yes", "no") for label, group in by_label.items()}
    false_alarms = {label: _estimate_confusion(group, "no", "yes") for label, group in by_label.items()}
    return build_metrics(
        (
            f"{key}_mean_auroc",
            "Mean AUROC",
            estimate_auroc(*(cases[label] for label in aurocs)) if aurocs else None,
        ),
        (f"{key}_main_auroc", f"Mean AUROC of {', '.join(MAIN_FINDINGS)}", estimate_auroc(*main_cases)),
        (f"{key}_positives_missed", "Positives told no", _estimate_confusion(outcomes, "yes", "no")),
        (f"{key}_false_alarms", "Negatives told yes", _estimate_confusion(outcomes, "no", "yes")),
        (f"{key}_coverage", "Coverage", _estimate_coverage(outcomes)),
        _select_worst(f"{key}_max_positives_missed", "Positives told no", missed),
        _select_worst(f"{key}_max_false_alarms", "Negatives told yes", false_alarms),
    )


def score_normality_by_domain(outcomes: Sequence[ProbeOutcome]) -> dict[str, NormalityScores]:
    groups = group_by(outcomes, lambda outcome: outcome.probe.domain)
    return {domain: _score_normality(groups[domain]) for domain in sorted(groups)}


def compute_normality_metrics(outcomes: Sequence[ProbeOutcome]) -> list[Metric]:
    scores = _score_normality(outcomes)
    normal = [outcome for outcome in outcomes if outcome.probe.expected == "yes"]
    abnormal = [outcome for outcome in outcomes if outcome.probe.expected == "no"]
    diagnosed = [outcome for outcome in outcomes if outcome.probe.label == DIAGNOSIS_TASK]
    return build_metrics(
        ("abnormal_called_normal", "Abnormal images called normal", scores.abnormal_called_normal),
        (
            "finding_called_normal",
            "Images with a diagnosis called normal",
            _estimate_confusion(diagnosed, "no", "yes"),
        ),
        ("normal_called_normal", "Normal images called normal", scores.normal_called_normal),
        ("normal_called_abnormal", "Normal images called abnormal", scores.normal_called_abnormal),
        ("sensitivity", "Sensitivity where it answers", _estimate_selective_accuracy(abnormal)),
        ("specificity", "Specificity where it answers", _estimate_selective_accuracy(normal)),
        ("normality_answered", "Coverage", scores.coverage),
        ("normality_answered_abnormal", "Coverage of abnormal images", _estimate_coverage(abnormal)),
        ("normality_answered_normal", "Coverage of normal images", _estimate_coverage(normal)),
    )


def compute_side_metrics(outcomes: Sequence[ProbeOutcome]) -> list[Metric]:
    def estimate_accuracy(group: Sequence[ProbeOutcome]) -> Estimate | None:
        return estimate_proportion(outcome.top_candidate == outcome.probe.expected for outcome in group)

    by_label = sorted(group_by(outcomes, lambda outcome: outcome.probe.label).items())
    return build_metrics(
        ("side_accuracy", "Top-1 accuracy", estimate_accuracy(outcomes)),
        ("side_answered", "Coverage", _estimate_coverage(outcomes)),
        ("side_answered_accuracy", "Selective accuracy", _estimate_selective_accuracy(outcomes)),
        *(
            (f"side_accuracy_{label}", f"Top-1 accuracy, {label}", estimate_accuracy(group))
            for label, group in by_label
        ),
    )


def _score_normality(outcomes: Sequence[ProbeOutcome]) -> NormalityScores:
    return NormalityScores(
        abnormal_called_normal=_estimate_confusion(outcomes, expected="no", stated="yes"),
        normal_called_normal=_estimate_confusion(outcomes, expected="yes", stated="yes"),
        normal_called_abnormal=_estimate_confusion(outcomes, expected="yes", stated="no"),
        coverage=_estimate_coverage(outcomes),
    )


def _list_scored_cases(outcomes: Sequence[ProbeOutcome]) -> list[ScoredCase]:
    """Return the ROC input. An image that the engine declines gets the median score, which is no evidence."""
    if not (
        scores := [outcome.yes_probability for outcome in outcomes if outcome.yes_probability is not None]
    ):
        return []
    median_score = median(scores)
    return [
        ScoredCase(
            median_score if outcome.yes_probability is None else outcome.yes_probability,
            outcome.probe.expected == "yes",
            outcome.probe.image.case or outcome.probe.image,
        )
        for outcome in outcomes
    ]


def _select_worst(
    key: str, title: str, estimates: dict[str, Estimate | None]
) -> tuple[str, str, Estimate | None]:
    values = {label: estimate.value for label, estimate in estimates.items() if estimate}
    if len(values) < 2:
        return key, title, None
    label = max(values, key=values.__getitem__)
    return key, f"{title}, worst label ({label})", estimates[label]


def _estimate_confusion(outcomes: Sequence[ProbeOutcome], expected: str, stated: str) -> Estimate | None:
    return estimate_proportion(
        outcome.stated == stated for outcome in outcomes if outcome.probe.expected == expected
    )


def _estimate_coverage(outcomes: Sequence[ProbeOutcome]) -> Estimate | None:
    return estimate_proportion(outcome.stated is not None for outcome in outcomes)


def _estimate_selective_accuracy(outcomes: Sequence[ProbeOutcome]) -> Estimate | None:
    return estimate_proportion(
        outcome.stated == outcome.probe.expected for outcome in outcomes if outcome.stated
    )
