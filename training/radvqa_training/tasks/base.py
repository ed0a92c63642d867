"""The interface of a task type in training."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from radvqa_training.config.networks import LossSettings
from radvqa_training.config.tasks import TaskDefinition
from radvqa_training.data.records import Sample
from radvqa_training.losses.mixup import Mixtures


class Task(ABC):
    """The targets that a sequence of samples gives one task.

    Attributes:
        is_known: [samples]. False where a sample has no label for the task.
    """

    metric_name: str
    is_known: Tensor

    def __init__(
        self, definition: TaskDefinition, samples: Sequence[Sample], device: torch.device | None = None
    ) -> None:
        self.definition = definition
        self.label_to_index = {label: index for index, label in enumerate(definition.labels)}

    @abstractmethod
    def compute_losses(self, logits: Tensor, mixtures: Mixtures, settings: LossSettings) -> Tensor:
        """Return each example's loss, which is zero where its labels are unknown."""

    @abstractmethod
    def compute_distillation_losses(self, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        """Return each example's cross-entropy with the teacher's probabilities."""

    @abstractmethod
    def compute_metric(self, logits: Tensor) -> float:
        """Return the metric named `metric_name` for the logits of all samples; NaN without labels."""

    @abstractmethod
    def predict_labels(self, logits: Tensor) -> Tensor:
        """Return the decision on each known target, flattened, for the logits of all samples."""

    @abstractmethod
    def mark_correct(self, logits: Tensor) -> Tensor:
        """Return whether each decision of `predict_labels` is correct."""
