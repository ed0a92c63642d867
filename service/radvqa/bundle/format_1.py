"""Converts a format 1 manifest at load. The bundle's other files are the same in both formats.

Format 1 had five fixed tasks whose rules were in the code, so this is the one module that names tasks.
"""

from typing import Any

from pydantic import BaseModel

from radvqa.bundle.manifest import Manifest
from radvqa.bundle.tasks import ANY_DOMAIN, Constraint, LabelSet
from radvqa.imaging.preprocessing import Preprocessing

_TASK_RULES = {
    "abnormality": {"type": "retrieval_ranked", "aggregation": "any"},
    "normality": {"type": "multiclass", "aggregation": "any", "positive_label": "abnormal"},
}
_DEFAULT_RULES = {"type": "multiclass"}
_DIAGNOSIS_EXCLUDES_NORMAL = Constraint(
    condition=LabelSet(task="abnormality"),
    relation="excludes",
    target=LabelSet(task="normality", labels=["normal"]),
)


class _Graph(BaseModel):
    files: dict[str, str]
    topics: list[str]


class _Manifest(BaseModel, extra="allow"):
    """The keys that format 2 replaced. The others pass through as extras."""

    format_version: int
    preprocessing: Preprocessing
    graphs: dict[str, _Graph]
    topics: dict[str, dict[str, Any]]


def convert_manifest(fields: object) -> Manifest:
    """Return the format 2 manifest that gives the same answers. Invalid `fields` raise `ValidationError`."""
    old = _Manifest.model_validate(fields)
    graph_by_task = {task: name for name, graph in old.graphs.items() for task in graph.topics}
    tasks = {
        name: {
            **_TASK_RULES.get(name, _DEFAULT_RULES),
            "graph": graph_by_task.get(name),
            "domains": {
                ANY_DOMAIN: {
                    key.replace("neighbour", "neighbor"): value for key, value in calibration.items()
                }
            },
        }
        for name, calibration in old.topics.items()
    }
    graphs = {
        name: {"files": graph.files, "preprocessing": old.preprocessing} for name, graph in old.graphs.items()
    }
    constraints = [_DIAGNOSIS_EXCLUDES_NORMAL] if tasks.keys() >= _TASK_RULES.keys() else []
    return Manifest.model_validate(
        {**(old.model_extra or {}), "graphs": graphs, "tasks": tasks, "constraints": constraints}
    )
