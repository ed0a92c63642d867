"""The ablation's results, as JSON and as Markdown."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, JsonValue

from radvqa_training.data.official_metric import compute_bleu, is_accurate
from radvqa_training.evaluation.estimates import Estimate, Z
from radvqa_training.experiments.design import TableRow
from radvqa_training.experiments.trials import Trial

TITLES = {"2": "HCP-MIC, Table 2", "8": "Label smoothing and mixup, Table 8"}
COLUMNS = (
    "Method",
    "Images",
    "Accuracy",
    "Change",
    "Gain",
    "BLEU",
    "Paper",
    "Paper's change",
    "Paper's BLEU",
)

type Conclusion = Literal["holds", "holds, but smaller", "not found", "inconclusive", "reversed"]


class RowResult(BaseModel):
    title: str
    training_images: float
    accuracy: Estimate
    accuracy_by_seed: list[float]
    change: Estimate | None
    conclusion: Conclusion | None
    bleu: Estimate
    paper_accuracy: float | None
    paper_change: float | None
    paper_bleu: float | None


class TableResult(BaseModel):
    data: list[str]
    findings: int
    reported_images: int
    devices: list[str]
    rows: list[RowResult]


class AblationResult(BaseModel):
    scale: dict[str, JsonValue]
    seeds: int
    tables: dict[str, TableResult]

    def to_markdown(self) -> str:
        scale = self.scale
        lines = [
            f"Frozen {scale['resnet']}, {scale['resnest']} and {scale['vgg']} with "
            f"{'pretrained' if scale['pretrained'] else 'random'} weights at {scale['size']} px; "
            f"{scale['epochs']} epochs; seeds: {self.seeds}. Values are percentages, with 95% intervals."
        ]
        for name, table in self.tables.items():
            lines += [
                f"\n### {TITLES[name]}\n",
                f"On {' and '.join(table.data)}: {table.findings} findings and {table.reported_images} "
                f"validation images. Trained on {' and '.join(table.devices)}.\n",
                f"| {' | '.join(COLUMNS)} |",
                "|---" * len(COLUMNS) + "|",
                *(f"| {' | '.join(_format_cells(row))} |" for row in table.rows),
            ]
        return "\n".join(lines) + "\n"


def summarize_table(rows: Sequence[TableRow], trials: Sequence[Trial], data_names: list[str]) -> TableResult:
    """Score the stored answers of `trials`, one for each seed."""
    dataset = trials[0].dataset
    references = [[str(sample.diagnosis)] for sample in dataset.reported]
    results = {row.title: [trial.read_result(row.fit) for trial in trials] for row in rows}
    rows_by_title = {row.title: row for row in rows}

    def compute_scores(row: TableRow, metric: Callable[[str, Sequence[str]], float]) -> NDArray[np.float64]:
        answers = [
            result.retrieval_answers if row.uses_retrieval else result.classifier_answers
            for result in results[row.title]
        ]
        return np.array(
            [list(map(metric, seed_answers, references, strict=True)) for seed_answers in answers],
            np.float64,
        )

    def summarize_row(row: TableRow) -> RowResult:
        scores, change, paper_change = compute_scores(row, is_accurate), None, None
        if baseline := rows_by_title.get(row.baseline or ""):
            change = estimate_over_seeds(scores - compute_scores(baseline, is_accurate), minimum=-1)
            if row.paper_accuracy and baseline.paper_accuracy:
                paper_change = round(row.paper_accuracy - baseline.paper_accuracy, 3)
        return RowResult(
            title=row.title,
            training_images=fmean(result.training_image_count for result in results[row.title]),
            accuracy=estimate_over_seeds(scores),
            accuracy_by_seed=scores.mean(1).tolist(),
            change=change,
            conclusion=classify_change(change, paper_change) if change else None,
            bleu=estimate_over_seeds(compute_scores(row, compute_bleu)),
            paper_accuracy=row.paper_accuracy,
            paper_change=paper_change,
            paper_bleu=row.paper_bleu,
        )

    return TableResult(
        data=data_names,
        findings=len(dataset.labels),
        reported_images=len(dataset.reported),
        devices=sorted({result.device for seed_results in results.values() for result in seed_results}),
        rows=[summarize_row(row) for row in rows],
    )


def estimate_over_seeds(scores: NDArray[np.float64], minimum: float = 0.0) -> Estimate:
    """Return the mean of `scores`, [seeds, images]. Its variance is that over images plus that over seeds."""
    seed_count, image_count = scores.shape
    variance = float(scores.mean(0).var(ddof=1)) / image_count if image_count > 1 else math.inf
    if seed_count > 1:
        variance += float(scores.mean(1).var(ddof=1)) / seed_count
    value, margin = float(scores.mean()), Z * math.sqrt(variance)
    return Estimate(value, max(minimum, value - margin), min(1.0, value + margin), image_count)


def classify_change(change: Estimate, paper_change: float | None) -> Conclusion:
    """Compare the interval of `change` with zero and with the paper's gain."""
    is_below_paper = paper_change is not None and change.high < paper_change
    if change.low > 0:
        return "holds, but smaller" if is_below_paper else "holds"
    if change.high < 0:
        return "reversed"
    return "not found" if is_below_paper else "inconclusive"


def _format_cells(row: RowResult) -> list[str]:
    def format_percent(value: float | None, sign: str = "") -> str:
        return "" if value is None else f"{100 * value:{sign}.1f}"

    def format_estimate(estimate: Estimate | None, sign: str = "") -> str:
        if estimate is None:
            return ""
        value, low, high = (
            format_percent(bound, sign) for bound in (estimate.value, estimate.low, estimate.high)
        )
        return f"{value} ({low} to {high})"

    return [
        row.title,
        f"{row.training_images:.0f}",
        format_estimate(row.accuracy),
        format_estimate(row.change, "+"),
        row.conclusion or "",
        format_percent(row.bleu.value),
        format_percent(row.paper_accuracy),
        format_percent(row.paper_change, "+"),
        format_percent(row.paper_bleu),
    ]
