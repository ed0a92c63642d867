"""`manifest.json`: everything about a bundle but its weights, cases and vocabulary."""

from collections.abc import Iterator
from graphlib import TopologicalSorter
from typing import Literal, Self

from pydantic import Field, JsonValue, model_validator

from radvqa.bundle.spec import LogisticModel, Spec
from radvqa.bundle.tasks import (
    ANY_DOMAIN,
    Constraint,
    DomainSpec,
    LateralitySpec,
    MultilabelSpec,
    Scores,
    TaskSpec,
)
from radvqa.imaging.preprocessing import Preprocessing

FORMAT_VERSION = 2

Precision = Literal["fp32", "fp16", "int8"]

# Tensor names of the image graphs. A task's logits, float32 [batch, labels], have the task's name.
PIXELS_INPUT = "pixels"  # uint8 [batch, size, size, 3]
FEATURES_OUTPUT = "features"  # float32 [batch, dimensions]


def get_heat_map_output_name(logits_name: str) -> str:
    """Return the name of the activation map that belongs to an output of logits.

    Its shape is [batch, rows, columns] for a softmax task, which maps its best label only,
    and [batch, labels, rows, columns] for a multilabel task. It is optional.
    """
    return f"{logits_name}_heat"


class GraphSpec(Spec):
    """One image network."""

    files: dict[Precision, str] = Field(min_length=1)
    preprocessing: Preprocessing


class RetrievalSpec(Spec):
    graph: str = Field(description="The graph whose features are indexed. It runs for every image.")
    skip_above: float | None = Field(
        None,
        description="Skip reranking when the best label has this fraction of the top five's mass.",
    )
    min_similarity: float = Field(-1.0, description="Skip reranking when no case is this similar.")


class Lineage(Spec):
    recipe: dict[str, JsonValue] = Field(default_factory=dict)
    seed: int | None = None
    data_sha256: str | None = None
    commit: str | None = None
    libraries: dict[str, str] = Field(default_factory=dict)
    training_seconds: float | None = None
    training_device: str | None = None
    derived_from: str | None = Field(None, description="The version that cases or tasks were added to.")


class Manifest(Spec):
    format_version: Literal[2] = 2
    description: str = ""
    licence: str = ""
    graphs: dict[str, GraphSpec]
    tasks: dict[str, TaskSpec]
    domains: dict[str, DomainSpec] = Field(default_factory=dict)
    constraints: list[Constraint] = Field(default_factory=list)
    retrieval: RetrievalSpec
    radiology_gate: LogisticModel | None = Field(
        None, description="On the retrieval graph's features: the probability of a radiology image."
    )
    scores: Scores = Field(default_factory=dict)
    lineage: Lineage = Lineage()
    sha256: dict[str, str] = Field({}, description="Of every other file, by its path in the bundle.")

    @property
    def retrieval_graph(self) -> GraphSpec:
        return self.graphs[self.retrieval.graph]

    @property
    def detectors(self) -> dict[str, LogisticModel | None]:
        """Each domain's detector, the radiology gate first. None accepts every image."""
        return {ANY_DOMAIN: self.radiology_gate} | {
            name: domain.detector for name, domain in self.domains.items()
        }

    def describe_domain(self, name: str) -> str:
        return "radiology images" if name == ANY_DOMAIN else self.domains[name].description

    def list_dependencies(self, task_name: str) -> list[str]:
        """Return the tasks whose predictions the given task reads directly."""
        task = self.tasks[task_name]
        sources = [task.source_task] if isinstance(task, LateralitySpec) else []
        return sources + [rule.condition.task for rule in self.constraints if rule.target.task == task_name]

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        declared = {"graph": {*self.graphs}, "task": {*self.tasks}, "domain": {ANY_DOMAIN, *self.domains}}
        for kind, name in self._list_references():
            if name not in declared[kind]:
                raise ValueError(f"the {kind} '{name}' is used but not declared")
        # A cycle raises `CycleError`, which is a `ValueError`.
        TopologicalSorter({name: self.list_dependencies(name) for name in self.tasks}).prepare()
        return self

    def _list_references(self) -> Iterator[tuple[str, str]]:
        yield "graph", self.retrieval.graph
        for constraint in self.constraints:
            yield from (("task", constraint.condition.task), ("task", constraint.target.task))
        for task in self.tasks.values():
            if isinstance(task, LateralitySpec):
                yield "task", task.source_task
                continue
            yield "graph", task.graph
            if isinstance(task, MultilabelSpec):
                yield from (("domain", name) for domains in task.labels.values() for name in domains)
            else:
                yield from (("domain", name) for name in task.domains)
                yield from (("graph", spec.logits.graph) for spec in task.domains.values() if spec.logits)
