"""An evaluation's outcomes, and their metrics as JSON and as tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property

from radvqa.schemas import ModelId
from radvqa_training.evaluation import probe_metrics, question_metrics
from radvqa_training.evaluation.estimates import Estimate
from radvqa_training.evaluation.metric import Metric, group_by
from radvqa_training.evaluation.outcomes import ProbeOutcome, RowOutcome
from radvqa_training.evaluation.probe_metrics import ALL_VIEWS, LabelScores, NormalityScores
from radvqa_training.evaluation.question_metrics import GroupScores

QUESTIONS_SECTION = "All questions"
DIAGNOSIS_SECTION = "Open abnormality questions"
NORMALITY_SECTION = "Normal or abnormal"
SIDE_SECTION = "Side of a finding"

type Cell = str | int | Estimate | None


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Section:
    """The metrics of one subject, and tables that break them down."""

    metrics: list[Metric]
    tables: Sequence[Table] = ()


@dataclass(frozen=True)
class Evaluation:
    """One model's outcomes on one split.

    Attributes:
        outcomes: In the order of the data's rows.
        diagnosis_counts: The number of training images of each diagnosis.
    """

    model: ModelId
    outcomes: list[RowOutcome]
    presence: list[ProbeOutcome] = field(default_factory=list)
    normality: list[ProbeOutcome] = field(default_factory=list)
    side: list[ProbeOutcome] = field(default_factory=list)
    diagnosis_counts: Counter[str] = field(default_factory=Counter)

    @cached_property
    def groups(self) -> dict[str, dict[str, GroupScores]]:
        return {
            "by_category": question_metrics.score_by_category(self.outcomes),
            "by_case": question_metrics.score_by_case(self.outcomes),
            "by_frequency": question_metrics.score_by_frequency(self.outcomes),
        }

    @cached_property
    def label_scores(self) -> list[LabelScores]:
        return probe_metrics.score_labels(self.presence)

    @cached_property
    def normality_scores(self) -> dict[str, NormalityScores]:
        return probe_metrics.score_normality_by_domain(self.normality)

    @cached_property
    def sections(self) -> dict[str, Section]:
        """The sections that have a metric, by title."""
        sections = {
            QUESTIONS_SECTION: Section(
                question_metrics.compute_overall_metrics(self.outcomes),
                _tabulate_groups("Category", self.groups["by_category"]),
            ),
            DIAGNOSIS_SECTION: Section(
                question_metrics.compute_diagnosis_metrics(self.outcomes),
                _tabulate_groups("Case", self.groups["by_case"])
                + _tabulate_groups("Training images", self.groups["by_frequency"]),
            ),
        }
        for task, outcomes in group_by(self.presence, lambda outcome: outcome.probe.task).items():
            table = _tabulate_labels([scores for scores in self.label_scores if scores.task == task])
            sections[f"Task {task}"] = Section(
                probe_metrics.compute_presence_metrics(task, outcomes), [table]
            )
        sections[SIDE_SECTION] = Section(probe_metrics.compute_side_metrics(self.side))
        sections[NORMALITY_SECTION] = Section(
            probe_metrics.compute_normality_metrics(self.normality),
            [_tabulate_normality(self.normality_scores)],
        )
        return {title: section for title, section in sections.items() if section.metrics}

    @property
    def metrics(self) -> list[Metric]:
        return [metric for section in self.sections.values() for metric in section.metrics]

    @property
    def scores(self) -> dict[str, float]:
        """Every headline value by its key, from 0 to 1."""
        categories = self.groups["by_category"].items()
        return {metric.key: metric.value for metric in self.metrics} | {
            f"accuracy_{category}": scores.accuracy.value for category, scores in categories
        }

    def to_json(self) -> dict[str, object]:
        return {
            "model": self.model.model_dump(),
            "questions": len(self.outcomes),
            **self.scores,
            "intervals": {metric.key: metric.interval for metric in self.metrics if metric.interval},
            "counts": {metric.key: metric.count for metric in self.metrics},
            **{
                key: {name: asdict(scores) for name, scores in groups.items()}
                for key, groups in self.groups.items()
            },
            "by_label": [asdict(scores) for scores in self.label_scores],
            "normality_by_domain": {
                domain: asdict(scores) for domain, scores in self.normality_scores.items()
            },
        }


def _tabulate_groups(heading: str, groups: Mapping[str, GroupScores]) -> list[Table]:
    headers = (heading, "Questions", "Top-1", "Top-5", "BLEU", "Coverage", "Selective accuracy")
    rows: list[list[Cell]] = [
        [name, scores.accuracy.count, *vars(scores).values()] for name, scores in groups.items()
    ]
    return [Table(headers, rows)] if rows else []


def _tabulate_labels(label_scores: Sequence[LabelScores]) -> Table:
    headers = (
        "Label",
        "Domain",
        "Positives",
        "Negatives",
        "AUROC",
        "Positives told no",
        "Negatives told yes",
        "Coverage",
    )
    rows = [
        (
            scores.label if scores.view == ALL_VIEWS else f"{scores.label}, {scores.view}",
            scores.domain,
            scores.positives,
            scores.negatives,
            scores.auroc,
            scores.positives_missed,
            scores.false_alarms,
            scores.coverage,
        )
        for scores in label_scores
    ]
    return Table(headers, rows)


def _tabulate_normality(by_domain: Mapping[str, NormalityScores]) -> Table:
    headers = (
        "Domain",
        "Images",
        "Abnormal called normal",
        "Normal called normal",
        "Normal called abnormal",
        "Coverage",
    )
    rows: list[list[Cell]] = [
        [domain, scores.coverage.count if scores.coverage else 0, *vars(scores).values()]
        for domain, scores in by_domain.items()
    ]
    return Table(headers, rows)
