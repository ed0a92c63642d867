"""A recipe's tables for the folds and for the stages after `fit`. docs/training.md describes every key."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from radvqa.bundle.manifest import Precision
from radvqa_training.config.base import Settings

Rate = Annotated[float, Field(gt=0, le=1)]


class FoldSettings(Settings):
    count: int = Field(5, ge=2)
    rounds: PositiveInt = 1
    refit: bool = True


class ExportSettings(Settings):
    precisions: tuple[Precision, ...] = Field(("int8", "fp16"), min_length=1)
    compact_fp16: bool = False
    float_convolutions: NonNegativeInt = 0
    max_accuracy_cost: NonNegativeFloat = 0.005
    calibration_images: PositiveInt = 128
    checked_images: PositiveInt = 1000


class IndexSettings(Settings):
    dimensions: int | None = Field(None, ge=2)
    whitening: float = Field(1.0, ge=0, le=1)
    excluded_sources: tuple[str, ...] = ()


class RetrievalSettings(Settings):
    skip_above: float | None = Field(None, ge=0, le=1)


class CalibrationSettings(Settings):
    mix_neighbours: bool = True
    max_missed_positives: Rate = 0.05
    max_false_alarms: Rate = 0.05
    max_abnormal_called_normal: Rate = 0.05
    max_normal_called_abnormal: Rate = 0.05
    max_wrong_findings: Rate = 0.03
    min_new_case_precision: Rate = 0.7
    min_precision: float = Field(0.8, gt=0, lt=1)
    min_source_size: PositiveInt = 40
    min_auroc: float = Field(0.65, ge=0, le=1)
    min_rule_out_auroc: float = Field(0.7, ge=0, le=1)
    confidence_level: float = Field(0.8, ge=0.5, lt=1)
    case_correlation: float = Field(0.5, ge=0, le=1)
    shift_margin: NonNegativeFloat = 0.1
    radiology_gate: bool = True
    other_pictures: int = Field(1200, ge=20)
