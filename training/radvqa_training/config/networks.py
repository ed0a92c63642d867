"""A recipe's `[networks.NAME]` tables. docs/training.md describes every key."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from radvqa_training.config.base import Settings

Fraction = Annotated[float, Field(ge=0, lt=1)]


class LossSettings(Settings):
    weights: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    balanced: tuple[str, ...] | None = None
    label_smoothing: Fraction = 0.0
    mixup: NonNegativeFloat = 0.0
    super_loss: NonNegativeFloat = 0.0
    boxes: NonNegativeFloat = 0.0
    distillation: NonNegativeFloat = 1.0


class AugmentationSettings(Settings):
    min_area: float = Field(0.6, gt=0, le=1)
    max_area: float = Field(1.0, ge=1)
    max_ratio: float = Field(4 / 3, ge=1)
    degrees: float = Field(0.0, ge=0, le=180)
    brightness: Fraction = 0.0
    contrast: Fraction = 0.0
    gamma: Fraction = 0.0
    sharpness: float = Field(0.0, ge=0, le=1)
    noise: Fraction = 0.0
    flip: bool = False


class OptimizerConfig(Settings):
    epochs: PositiveInt = 30
    batch_size: int = Field(32, ge=2)
    optimiser: Literal["adamw", "sgd", "rmsprop"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    trunk_rate: NonNegativeFloat = 1.0
    layer_decay: float = Field(1.0, gt=0, le=1)
    momentum: float = Field(0.9, gt=0, lt=1)
    weight_decay: NonNegativeFloat = 0.05
    gradient_centralisation: bool = False
    clip_norm: PositiveFloat | None = None
    curve: Literal["cosine", "step", "constant"] = "cosine"
    warm_up_epochs: NonNegativeFloat = 0.0
    milestones: tuple[int, ...] = ()
    ema_decay: Fraction = 0.0


class NetworkSettings(Settings):
    backbone: str
    topics: tuple[str, ...] = Field(min_length=1)
    domains: tuple[str, ...] = ()
    excluded_sources: tuple[str, ...] = ()
    size: int | None = Field(None, ge=16)
    pretrained: bool = True
    weights: Path | None = None
    teacher: str | None = None
    rounds: PositiveInt | None = None
    refit: bool | None = None
    bilateral: bool = False
    depth: PositiveInt | None = None
    pooled_stages: tuple[PositiveInt, ...] = ()
    class_token: bool = True
    branch_pooling: PositiveInt = 1
    patch_pooling: Literal["log_sum_exp", "attention"] | None = None
    frozen: bool = False
    frozen_blocks: NonNegativeInt = 0
    patch_dropout: Fraction = 0.0
    unmasked_epochs: NonNegativeInt = 0
    standardise: bool = False
    drop_path: Fraction = 0.0
    dropout: Fraction = 0.0
    loss: LossSettings = LossSettings()
    augmentation: AugmentationSettings = AugmentationSettings()
    schedule: OptimizerConfig = OptimizerConfig()

    @model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        if self.frozen and self.augmentation != AugmentationSettings():
            raise ValueError("a frozen network encodes each image once, so it takes no augmentation")
        if self.frozen and self.teacher:
            raise ValueError("a frozen network trains on encodings, which a `teacher` cannot read")
        if self.patch_dropout and (self.frozen or self.bilateral or self.branch_pooling > 1):
            raise ValueError("`patch_dropout` excludes `frozen`, `bilateral` and `branch_pooling`")
        if self.loss.boxes and (self.frozen or self.loss.mixup or not self.patch_pooling):
            raise ValueError("`loss.boxes` needs `patch_pooling`, and excludes `frozen` and `loss.mixup`")
        return self
