"""Building blocks of the files that describe a bundle."""

from pydantic import BaseModel, ConfigDict


class Spec(BaseModel):
    """An immutable record that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class LogisticModel(Spec):
    """`sigmoid(weights . features + bias)`."""

    weights: list[float]
    bias: float
