"""The report's plots. Each function returns a PNG, or None if there is nothing to plot."""

from collections import Counter
from collections.abc import Mapping, Sequence
from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter, ScalarFormatter

from radvqa_training.evaluation.estimates import CONFIDENCE_BIN_COUNT, Estimate, compute_calibration_error
from radvqa_training.evaluation.outcomes import RowOutcome
from radvqa_training.evaluation.probe_metrics import ALL_VIEWS, LabelScores
from radvqa_training.evaluation.question_metrics import GroupScores, bin_outcomes, score_group

# From Okabe and Ito's palette, which is safe for color vision deficiency.
BLUE, ORANGE, GRAY = "#0072b2", "#e69f00", "#8a8f98"
# The accuracy of fewer answers than this is noise.
MIN_ANSWER_COUNT = 10
FIGURE_WIDTH, FIGURE_HEIGHT = 5.2, 3.9


def plot_reliability(outcomes: Sequence[RowOutcome]) -> bytes | None:
    if not (bins := bin_outcomes(outcomes)):
        return None
    title = f"Reliability: calibration error {100 * compute_calibration_error(bins):.1f} points"
    axes = _create_percent_axes(title, "Confidence", "Accuracy")
    confidences, accuracies = (
        np.array([group.confidence for group in bins]),
        [group.accuracy for group in bins],
    )
    counts = np.array([accuracy.count for accuracy in accuracies])
    bin_indices = np.minimum(np.floor(confidences * CONFIDENCE_BIN_COUNT), CONFIDENCE_BIN_COUNT - 1)
    centers, width = (bin_indices + 0.5) / CONFIDENCE_BIN_COUNT, 0.9 / CONFIDENCE_BIN_COUNT
    axes.bar(centers, counts / counts.sum(), width, color=GRAY, alpha=0.3, label="Fraction of the questions")
    axes.plot([0, 1], [0, 1], "--", color=GRAY, linewidth=1, label="Perfect")
    values, margins = _split_estimates(accuracies)
    axes.errorbar(
        confidences, values, margins, fmt="o-", color=BLUE, elinewidth=1, label="Measured, 95% interval"
    )
    axes.legend(frameon=False, loc="upper left")
    return _encode_png(axes)


def plot_coverage(outcomes: Sequence[RowOutcome]) -> bytes | None:
    if not outcomes:
        return None
    axes = _create_percent_axes(
        "Accuracy against coverage", "Questions answered, most confident first", "Accuracy"
    )
    diagnoses = [outcome for outcome in outcomes if outcome.asks_for_diagnosis]
    for label, subset, color in (
        ("All questions", outcomes, BLUE),
        ("Open abnormality questions", diagnoses, ORANGE),
    ):
        if not subset:
            continue
        ranked = sorted(subset, key=lambda outcome: -(outcome.answer.confidence or 0))
        counts = np.arange(1, len(ranked) + 1)
        accuracies = np.cumsum([outcome.is_correct for outcome in ranked]) / counts
        is_shown = counts >= min(MIN_ANSWER_COUNT, len(ranked) // 2)
        axes.plot(counts[is_shown] / len(ranked), accuracies[is_shown], color=color, label=label)
        if (scores := score_group(subset)).answered_accuracy:
            axes.plot(scores.answered.value, scores.answered_accuracy.value, "o", color=color, clip_on=False)
    axes.plot([], [], "o", color=GRAY, label="Default thresholds")
    axes.legend(frameon=False, loc="best")
    return _encode_png(axes)


def plot_long_tail(diagnosis_counts: Counter[str]) -> bytes | None:
    if not (counts := sorted(diagnosis_counts.values(), reverse=True)):
        return None
    title = f"Long tail: {counts.count(1):,} of {len(counts):,} diagnoses have one image"
    axes = _create_axes(title, "Diagnoses, most frequent first", "Training images")
    axes.stairs(counts, fill=True, color=BLUE)
    axes.set(yscale="log", xlim=(0, len(counts)), ylim=(0.7, None))
    axes.set_yticks(
        [tick for power in range(6) for step in (1, 2, 5) if (tick := step * 10**power) <= counts[0]]
    )
    axes.yaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    return _encode_png(axes)


def plot_top5(categories: Mapping[str, GroupScores]) -> bytes | None:
    if not categories:
        return None
    axes = _create_axes("Top-1 against top-5", "", "Accuracy")
    positions = np.arange(len(categories))
    for offset, label, estimates, color in (
        (-0.2, "Top-1", [scores.accuracy for scores in categories.values()], BLUE),
        (0.2, "Top-5", [scores.top5_accuracy for scores in categories.values()], ORANGE),
    ):
        values, margins = _split_estimates(estimates)
        axes.bar(positions + offset, values, 0.38, yerr=margins, color=color, label=label)
    axes.set_xticks(positions, list(categories), rotation=30 if len(categories) > 5 else 0, parse_math=False)
    axes.set(ylim=(0, 1.15), yticks=np.linspace(0, 1, 6))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, ncols=2, loc="upper center")
    return _encode_png(axes)


def plot_aurocs(label_scores: Sequence[LabelScores]) -> bytes | None:
    has_several_domains = len({scores.domain for scores in label_scores}) > 1
    aurocs = {
        f"{scores.label} ({scores.domain})" if has_several_domains else scores.label: scores.auroc
        for scores in label_scores
        if scores.view == ALL_VIEWS and scores.auroc
    }
    if not aurocs:
        return None
    axes = _create_axes("AUROC with 95% intervals", "AUROC", "", height=1.2 + 0.22 * len(aurocs))
    values, margins = _split_estimates(list(aurocs.values()))
    axes.errorbar(values, range(len(aurocs)), xerr=margins, fmt="o", color=BLUE, elinewidth=1)
    axes.axvline(0.5, linestyle="--", color=GRAY, linewidth=1)
    axes.set_yticks(range(len(aurocs)), list(aurocs), parse_math=False)
    axes.invert_yaxis()
    return _encode_png(axes)


def _split_estimates(estimates: Sequence[Estimate]) -> tuple[list[float], list[list[float]]]:
    """Return the values, and their lower and upper margins as matplotlib's error bars take them."""
    lower = [estimate.value - estimate.low for estimate in estimates]
    upper = [estimate.high - estimate.value for estimate in estimates]
    return [estimate.value for estimate in estimates], [lower, upper]


def _create_axes(title: str, x_label: str, y_label: str, height: float = FIGURE_HEIGHT) -> Axes:
    axes = Figure(figsize=(FIGURE_WIDTH, height), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    return axes


def _create_percent_axes(title: str, x_label: str, y_label: str) -> Axes:
    axes = _create_axes(title, x_label, y_label)
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return axes


def _encode_png(axes: Axes) -> bytes:
    png, figure = BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(png, format="png", dpi=150, metadata={"Software": None})
    return png.getvalue()
