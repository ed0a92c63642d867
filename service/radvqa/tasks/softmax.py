"""What the two task types with one softmax share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from radvqa.bundle.manifest import get_heat_map_output_name
from radvqa.bundle.tasks import ClassCalibration, GraphOutput, SoftmaxTaskSpec
from radvqa.questions import Intent
from radvqa.retrieval.cases import Indices, build_label_table
from radvqa.schemas import TaskDomain
from radvqa.tasks.base import ActivationMap, ImageOutputs, Prediction, Task, TaskContext
from radvqa.tasks.probabilities import compute_class_probabilities, mix_neighbor_votes


@dataclass(frozen=True, slots=True)
class SoftmaxPrediction(Prediction):
    calibration: ClassCalibration
    activation_map: ActivationMap | None


class SoftmaxTask[P: SoftmaxPrediction, S: SoftmaxTaskSpec](Task[P]):
    def __init__(self, name: str, spec: S, context: TaskContext) -> None:
        super().__init__(name, context)
        self.spec = spec
        own_logits = GraphOutput(graph=spec.graph, output=name)
        self._logits = {domain: settings.logits or own_logits for domain, settings in spec.domains.items()}

    @cached_property
    def _label_table(self) -> Indices:
        return build_label_table(self._context.cases, self.name, self.labels)

    def list_outputs(self, with_maps: bool) -> Iterator[tuple[GraphOutput, str]]:
        for domain, logits in self._logits.items():
            yield logits, domain
            if with_maps:
                yield GraphOutput(graph=logits.graph, output=get_heat_map_output_name(logits.output)), domain

    def list_domains(self, intent: Intent) -> Iterable[str]:
        return self.spec.domains

    def describe_domains(self) -> list[TaskDomain]:
        return [
            TaskDomain(
                name=domain,
                description=self._context.manifest.describe_domain(domain),
                labels_without_threshold=[] if calibration.can_state else list(self.labels),
                scores=calibration.scores,
            )
            for domain, calibration in self.spec.domains.items()
        ]

    def get_activation_map(self, prediction: P, intent: Intent, answer: str) -> ActivationMap | None:
        return prediction.activation_map

    def _predict_probabilities(self, outputs: ImageOutputs) -> SoftmaxPrediction | None:
        """Mix the classifier with the nearest cases, as calibrated for the image's first domain."""
        domain = next((domain for domain in self.spec.domains if domain in outputs.domains), None)
        if domain is None:
            return None
        calibration, logits = self.spec.domains[domain], self._logits[domain]
        tensors = outputs.tensors[logits.graph]
        probabilities = compute_class_probabilities(
            tensors[logits.output][np.newaxis], calibration, self.labels
        )
        probabilities = mix_neighbor_votes(
            probabilities,
            self._label_table[outputs.neighbor_indices][np.newaxis],
            outputs.neighbor_similarities[np.newaxis],
            calibration,
        )
        values = tensors.get(get_heat_map_output_name(logits.output))
        activation_map = None if values is None else ActivationMap(logits.graph, values)
        return SoftmaxPrediction(probabilities[0], calibration, activation_map)
