"""Builds and describes the tasks that a manifest declares."""

from typing import Any

from radvqa.bundle.manifest import Manifest
from radvqa.questions import Vocabulary
from radvqa.schemas import TaskInfo
from radvqa.tasks.base import Task, TaskContext
from radvqa.tasks.laterality import LateralityTask
from radvqa.tasks.multiclass import MulticlassTask
from radvqa.tasks.multilabel import MultilabelTask
from radvqa.tasks.retrieval_ranked import RetrievalRankedTask

type Tasks = dict[str, Task[Any]]

_TASK_CLASSES = {
    "multiclass": MulticlassTask,
    "retrieval_ranked": RetrievalRankedTask,
    "multilabel": MultilabelTask,
    "laterality": LateralityTask,
}


def create_tasks(context: TaskContext) -> Tasks:
    return {
        name: _TASK_CLASSES[spec.type](name, spec, context) for name, spec in context.manifest.tasks.items()
    }


def describe_tasks(manifest: Manifest, vocabulary: Vocabulary) -> dict[str, TaskInfo]:
    """Return each task's labels, domains and scores. No graph is loaded."""
    return {
        name: TaskInfo(
            type=manifest.tasks[name].type,
            description=manifest.tasks[name].description,
            labels=list(task.labels),
            domains=task.describe_domains(),
            scores=manifest.tasks[name].scores,
            examples=vocabulary.get_examples(name),
        )
        for name, task in create_tasks(TaskContext(manifest, vocabulary)).items()
    }
