"""One class for each task type: its targets as tensors, its loss and its metric."""

from collections.abc import Sequence

import torch

from radvqa_training.config.tasks import TaskDefinition
from radvqa_training.data.records import Sample
from radvqa_training.tasks.base import Task
from radvqa_training.tasks.multiclass import MulticlassTask
from radvqa_training.tasks.multilabel import MultilabelTask
from radvqa_training.tasks.retrieval_ranked import RetrievalRankedTask

__all__ = ["MulticlassTask", "MultilabelTask", "RetrievalRankedTask", "Task", "create_task"]

# A laterality task has no head: calibration fits it on the patch logits of its source task.
_TASK_CLASSES: dict[str, type[Task]] = {
    "multiclass": MulticlassTask,
    "retrieval_ranked": RetrievalRankedTask,
    "multilabel": MultilabelTask,
}


def create_task(
    definition: TaskDefinition, samples: Sequence[Sample], device: torch.device | None = None
) -> Task:
    return _TASK_CLASSES[definition.type](definition, samples, device)
