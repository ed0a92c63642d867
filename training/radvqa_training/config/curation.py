"""The recipe's `[curation]` table."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from radvqa_training.config.base import Settings

Order = Literal["smoothing_first", "mixup_first"]

# From the sample counts in Table 6 of the second paper: the fraction dropped, and the fraction added.
PAPER_FRACTIONS: dict[Order, tuple[float, float]] = {
    "smoothing_first": (0.141, 0.051),
    "mixup_first": (0.085, 0.027),
}


class ScorerSettings(Settings):
    """The small network whose out-of-fold loss identifies the hard samples."""

    backbone: str = "resnet18.a1_in1k"
    pretrained: bool = True
    weights: Path | None = Field(None, description="The backbone's timm weights, in place of a download.")
    size: int = Field(128, ge=32)
    epochs: int = Field(8, ge=1)
    folds: int = Field(3, ge=2)
    label_smoothing: float = Field(0.1, ge=0, lt=1)


class CurationSettings(Settings):
    known_diagnoses_only: bool = Field(
        False, description="Leave out the last training set's images whose diagnosis the others lack."
    )
    kl_expansion: bool = Field(
        False, description="The first data set is trained on, and the others are the pool to expand it from."
    )
    kl_target: Literal["fold", "val"] = Field(
        "fold", description="What the expansion aims at. Choose `val` only if you report on another split."
    )
    order: Order | None = Field(None, description="Turns on hard-sample removal and materialized mixup.")
    drop_share: float | None = Field(None, ge=0, lt=1, description="By default the paper's, for the order.")
    blend_share: float | None = Field(None, ge=0, le=1, description="By default the paper's, for the order.")
    keep_per_class: int = Field(2, ge=0, description="Removal leaves each finding this many images.")
    mixup_alpha: float = Field(0.2, gt=0, description="A blend's weight is drawn from Beta(alpha, alpha).")
    scorer: ScorerSettings = ScorerSettings()

    def get_fractions(self, order: Order) -> tuple[float, float]:
        """Return the fraction of images to drop, and the fraction to add as blends."""
        drop, blend = PAPER_FRACTIONS[order]
        return (
            drop if self.drop_share is None else self.drop_share,
            blend if self.blend_share is None else self.blend_share,
        )
