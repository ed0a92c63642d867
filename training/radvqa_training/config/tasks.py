"""A recipe's `[tasks.NAME]` and `[domains.NAME]` tables. docs/training.md describes every key."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, model_validator

from radvqa.bundle.tasks import ANY_DOMAIN
from radvqa_training.config.base import Settings

TaskType = Literal["multiclass", "retrieval_ranked", "multilabel", "laterality"]


class DomainSettings(Settings):
    description: str
    compatible_terms: tuple[str, ...] = ()


class TaskSettings(Settings):
    type: TaskType
    description: str = ""
    mirroring: Literal["invariant", "swap_sides", "forbidden"] = "invariant"
    aggregation: Literal["mean", "any"] = "mean"
    domains: tuple[str, ...] = (ANY_DOMAIN,)
    label_domains: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    min_confidence: float = Field(0.5, gt=0, lt=1)
    implied_by_name: bool = False
    positive_label: str | None = None
    source_task: str | None = None

    def get_label_domains(self, label: str) -> tuple[str, ...]:
        return self.label_domains.get(label, self.domains)

    def list_all_domains(self) -> list[str]:
        """Return the domains of the task and of its labels, without repeats."""
        of_labels = (domain for domains in self.label_domains.values() for domain in domains)
        return list(dict.fromkeys([*self.domains, *of_labels]))

    @model_validator(mode="after")
    def _validate_keys_of_type(self) -> Self:
        if (self.type == "laterality") != bool(self.source_task):
            raise ValueError("a task has a `source_task` if and only if its type is laterality")
        if self.positive_label and self.type != "multiclass":
            raise ValueError("only a multiclass task has a `positive_label`")
        if self.label_domains and self.type != "multilabel":
            raise ValueError("only a multilabel task has `label_domains`")
        return self


@dataclass(frozen=True)
class TaskDefinition:
    """A task's declaration, with the labels that the data gives it, in logit order."""

    name: str
    labels: tuple[str, ...]
    settings: TaskSettings

    @property
    def type(self) -> TaskType:
        return self.settings.type
