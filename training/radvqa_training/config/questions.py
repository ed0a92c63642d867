"""The recipe's [questions] table."""

from typing import Literal

from pydantic import Field

from radvqa_training.config.base import Settings


class QuestionSettings(Settings):
    """docs/questions.md explains each key. All but `classes` configure the paper's classifier."""

    classes: Literal["all", "paper"] = "all"
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    pretrained: bool = True
    layers: int = Field(3, ge=0)
    vocabulary_size: int = Field(14_000, ge=0)
    int8: bool = True
    wordings: int = Field(4_000, ge=0)
    epochs: int = Field(1, ge=1)
    batch_size: int = Field(48, ge=2)
    learning_rate: float = Field(3e-4, gt=0)
    min_probability: float = Field(0.5, ge=0, le=1)

    @property
    def has_classifier(self) -> bool:
        """Whether the bundle gets HCP-MIC's question classifier. The grammar alone needs no training."""
        return self.classes == "paper"
