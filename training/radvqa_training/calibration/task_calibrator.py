"""From a task's held-out outputs to its entry in the manifest, for each task type."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from radvqa.bundle.manifest import RetrievalSpec
from radvqa.bundle.tasks import (
    ClassCalibration,
    Constraint,
    GraphOutput,
    LabelCalibration,
    LateralitySpec,
    MulticlassSpec,
    MultilabelSpec,
    RetrievalRankedSpec,
    SideCalibration,
    TaskSpec,
)
from radvqa.tasks.retrieval_ranked import mark_background_cases
from radvqa_training.calibration.binary import calibrate_binary
from radvqa_training.calibration.held_out import HeldOutIndex, HeldOutSet, Neighbors
from radvqa_training.calibration.laterality import calibrate_sides
from radvqa_training.calibration.multiclass import calibrate_multiclass, calibrate_presence
from radvqa_training.calibration.retrieval_ranked import calibrate_ranking
from radvqa_training.calibration.thresholds import count_required_cases
from radvqa_training.config.stages import CalibrationSettings
from radvqa_training.config.tasks import TaskDefinition
from radvqa_training.data.records import ImageFile, Sample
from radvqa_training.progress import console, track_progress


class HeldOutOutputs(Protocol):
    """What calibration reads of a training run. `index` has one case for each of `indexed_samples`."""

    tasks: Mapping[str, TaskDefinition]
    index: HeldOutIndex | None
    indexed_samples: Sequence[Sample]

    def find_domain(self, image: ImageFile, domains: Sequence[str]) -> str | None: ...

    def find_network(self, task: str, domain: str) -> str | None: ...

    def load_task(self, network: str, task: str) -> HeldOutSet: ...


class TaskCalibrator:
    """Reports each threshold that is absent, with the reason. `retrieval` gets the fitted reranking."""

    def __init__(
        self,
        settings: CalibrationSettings,
        outputs: HeldOutOutputs,
        constraints: Sequence[Constraint],
        retrieval: RetrievalSpec,
    ) -> None:
        self._settings, self._outputs, self._constraints = settings, outputs, constraints
        self._rows = {sample.image: row for row, sample in enumerate(outputs.indexed_samples)}
        self.retrieval = retrieval

    def calibrate_tasks(self) -> dict[str, TaskSpec]:
        tasks = track_progress(self._outputs.tasks.values(), "Calibrating")
        return {task.name: self._calibrate_task(task) for task in tasks}

    def _calibrate_task(self, task: TaskDefinition) -> TaskSpec:
        fields = task.settings.model_dump(include={"description", "mirroring", "aggregation"})
        match task.type:
            case "multiclass":
                return self._calibrate_multiclass(task, fields)
            case "retrieval_ranked":
                return self._calibrate_ranked(task, fields)
            case "multilabel":
                return self._calibrate_multilabel(task, fields)
            case "laterality":
                return self._calibrate_laterality(task, fields)

    def _calibrate_multiclass(self, task: TaskDefinition, fields: dict[str, Any]) -> MulticlassSpec:
        networks = self._find_networks(task)
        graph = [*networks.values()][-1]  # The last domain is the most general.
        domains = {}
        for domain, network in networks.items():
            held_out = self._load_domain(task, network, domain)
            held_out = held_out[[task.name in sample.labels for sample in held_out.samples]]
            if task.settings.positive_label:
                calibration = calibrate_presence(task, held_out, self._settings)
                self._report_note(task, domain, calibration.decision.note if calibration.decision else None)
            else:
                indexed = self._select_indexed(held_out)
                neighbors = (
                    self._search(task, indexed) if self._settings.mix_neighbours and indexed.samples else None
                )
                calibration = calibrate_multiclass(
                    task, indexed if neighbors else held_out, neighbors, self._settings
                )
                if calibration.threshold is None:
                    self._report_note(task, domain, self._explain_imprecision(calibration))
            logits = None if network == graph else GraphOutput(graph=network, output=task.name)
            domains[domain] = calibration.model_copy(update={"logits": logits})
        return MulticlassSpec(
            graph=graph, domains=domains, positive_label=task.settings.positive_label, **fields
        )

    def _calibrate_ranked(self, task: TaskDefinition, fields: dict[str, Any]) -> RetrievalRankedSpec:
        networks = self._find_networks(task)
        graph = next(iter(networks.values()))
        held_out = self._select_indexed(self._outputs.load_task(graph, task.name))
        is_background = self._mark_background(task)
        held_out = held_out[
            [
                task.name in sample.labels or is_background[self._rows[sample.image]]
                for sample in held_out.samples
            ]
        ]
        if not any(task.name in sample.labels for sample in held_out.samples):
            self._report_note(task, "any domain", "No held-out image has a label.")
            return RetrievalRankedSpec(
                graph=graph, domains=dict.fromkeys(networks, ClassCalibration(threshold=None)), **fields
            )
        result = calibrate_ranking(
            task,
            held_out,
            self._search(task, held_out),
            self._search(task, held_out, hide_same_patient=True),
            self.retrieval,
            self._settings,
        )
        self.retrieval = result.retrieval
        if result.new_case.threshold is None:
            self._report_note(
                task,
                "new cases",
                f"No threshold gives {self._settings.min_new_case_precision:.0%} precision.",
            )
        return RetrievalRankedSpec(
            graph=graph,
            domains=dict.fromkeys(networks, result.new_case),
            known_case=result.known_case,
            **fields,
        )

    def _calibrate_multilabel(self, task: TaskDefinition, fields: dict[str, Any]) -> MultilabelSpec:
        networks, settings = self._find_networks(task), self._settings
        graph = next(iter(networks.values()))
        held_out = self._outputs.load_task(graph, task.name)
        labels: dict[str, dict[str, LabelCalibration]] = {}
        for index, label in enumerate(task.labels):
            domains = task.settings.get_label_domains(label)
            sample_domains = [self._outputs.find_domain(sample.image, domains) for sample in held_out.samples]
            labels[label] = {}
            for domain in filter(networks.__contains__, domains):
                states = [
                    sample.get_state(task.name, label) if sample_domain == domain else None
                    for sample, sample_domain in zip(held_out.samples, sample_domains, strict=True)
                ]
                examples = held_out.build_binary_examples(held_out.logits[:, index], states)
                labels[label][domain] = calibrate_binary(
                    examples,
                    settings,
                    settings.max_missed_positives,
                    settings.max_false_alarms,
                    task.settings.min_confidence,
                )
                self._report_note(task, f"{label}, {domain}", labels[label][domain].note)
        return MultilabelSpec(graph=graph, labels=labels, **fields)

    def _calibrate_laterality(self, task: TaskDefinition, fields: dict[str, Any]) -> LateralitySpec:
        source = self._outputs.tasks[str(task.settings.source_task)]
        held_out = self._outputs.load_task(next(iter(self._find_networks(source).values())), source.name)
        domains = task.settings.domains
        held_out = held_out[
            [bool(self._outputs.find_domain(sample.image, domains)) for sample in held_out.samples]
        ]
        labels = calibrate_sides(source, held_out, self._settings)
        for label, calibration in labels.items():
            if calibration.threshold is None:
                self._report_note(task, label, self._explain_imprecision(calibration))
        return LateralitySpec(source_task=source.name, labels=labels, **fields)

    def _find_networks(self, task: TaskDefinition) -> dict[str, str]:
        """Return the network that predicts the task in each of its domains that has one."""
        networks = {
            domain: self._outputs.find_network(task.name, domain)
            for domain in task.settings.list_all_domains()
        }
        return {domain: network for domain, network in networks.items() if network}

    def _load_domain(self, task: TaskDefinition, network: str, domain: str) -> HeldOutSet:
        held_out, domains = self._outputs.load_task(network, task.name), task.settings.domains
        return held_out[
            [self._outputs.find_domain(sample.image, domains) == domain for sample in held_out.samples]
        ]

    def _select_indexed(self, held_out: HeldOutSet) -> HeldOutSet:
        """Return the samples that the retrieval network held out too, and whose neighbors are thus known."""
        index, rows = self._outputs.index, self._rows
        return held_out[
            [
                bool(index and sample.image in rows and index.rounds[rows[sample.image]] >= 0)
                for sample in held_out.samples
            ]
        ]

    def _search(
        self, task: TaskDefinition, held_out: HeldOutSet, hide_same_patient: bool = False
    ) -> Neighbors:
        assert self._outputs.index is not None
        rows = np.array([self._rows[sample.image] for sample in held_out.samples])
        return self._outputs.index.search(rows, task, self._mark_background(task), hide_same_patient)

    def _mark_background(self, task: TaskDefinition) -> NDArray[np.bool_]:
        assert self._outputs.index is not None
        return mark_background_cases(self._outputs.index.cases, task.name, self._constraints)

    def _explain_imprecision(self, calibration: ClassCalibration | SideCalibration) -> str:
        settings = self._settings
        return (
            f"No threshold gives {settings.min_precision:.0%} precision on its "
            f"{calibration.scores.get('images', 0):.0f} held-out images. That needs at least "
            f"{count_required_cases(1 - settings.min_precision, settings.confidence_level)} correct answers."
        )

    def _report_note(self, task: TaskDefinition, scope: str, note: str | None) -> None:
        if note:
            console.print(f"{task.name} ({scope}) lacks a threshold. {note}")
