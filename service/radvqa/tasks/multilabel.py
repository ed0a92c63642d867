"""One sigmoid for each label, which is ruled in, ruled out or undecided within its own domains."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from radvqa.bundle.manifest import get_heat_map_output_name
from radvqa.bundle.tasks import Constraint, GraphOutput, LabelCalibration, MultilabelSpec
from radvqa.questions import Intent
from radvqa.retrieval.reranking import CANDIDATE_COUNT
from radvqa.schemas import TaskDomain
from radvqa.tasks.base import (
    ActivationMap,
    ImageOutputs,
    Prediction,
    ScoredAnswer,
    Task,
    TaskContext,
    decide_presence,
    explain_indecision,
    rank_complementary_answers,
)
from radvqa.tasks.probabilities import Floats, compute_sigmoid


@dataclass(frozen=True, slots=True)
class MultilabelPrediction(Prediction):
    """`probabilities` is NaN for a label outside its domains."""

    calibrations: list[LabelCalibration | None]
    maps: Floats | None  # [labels, rows, columns]
    overrides: Mapping[int, bool | None]  # By label index: the decisions that constraints made.

    def get_decision(self, index: int) -> bool | None:
        """Return whether a label is stated as present or as absent, or None for neither."""
        if index in self.overrides:
            return self.overrides[index]
        calibration = self.calibrations[index]
        return decide_presence(float(self.probabilities[index]), calibration) if calibration else None


class MultilabelTask(Task[MultilabelPrediction]):
    def __init__(self, name: str, spec: MultilabelSpec, context: TaskContext) -> None:
        super().__init__(name, context)
        self.spec = spec
        self._domains = list(dict.fromkeys(domain for domains in spec.labels.values() for domain in domains))

    def list_outputs(self, with_maps: bool) -> Iterator[tuple[GraphOutput, str]]:
        for output in [self.name, get_heat_map_output_name(self.name)] if with_maps else [self.name]:
            yield from (
                (GraphOutput(graph=self.spec.graph, output=output), domain) for domain in self._domains
            )

    def list_domains(self, intent: Intent) -> Iterable[str]:
        labels = sorted(frozenset[str]().union(*intent.answers.values()))
        return dict.fromkeys(domain for label in labels for domain in self.spec.labels.get(label, ()))

    def describe_domains(self) -> list[TaskDomain]:
        descriptions = []
        for domain in self._domains:
            labels = {
                label: domains[domain] for label, domains in self.spec.labels.items() if domain in domains
            }
            descriptions.append(
                TaskDomain(
                    name=domain,
                    description=self._context.manifest.describe_domain(domain),
                    labels=list(labels),
                    labels_without_threshold=[label for label in labels if not labels[label].can_state],
                    scores={
                        f"{label}/{key}": value
                        for label in labels
                        for key, value in labels[label].scores.items()
                    },
                )
            )
        return descriptions

    def predict(self, outputs: ImageOutputs, dependencies: Mapping[str, Prediction]) -> MultilabelPrediction:
        tensors = outputs.tensors.get(self.spec.graph, {})
        calibrations = [self._select_calibration(label, outputs.domains) for label in self.labels]
        logits = [
            calibration.scale * float(tensors[self.name][index]) + calibration.bias
            if calibration
            else math.nan
            for index, calibration in enumerate(calibrations)
        ]
        maps = tensors.get(get_heat_map_output_name(self.name))
        return MultilabelPrediction(compute_sigmoid(logits), calibrations, maps, {})

    def score(self, prediction: MultilabelPrediction, intent: Intent) -> ScoredAnswer | None:
        if intent.positive_answer is None:
            return self._score_list(prediction, intent)
        labels = intent.answers[intent.positive_answer]
        best = self.find_best_label(prediction, labels)
        if best is None:
            return None
        indices = self._get_indices(labels)
        undecided = [index for index in indices if prediction.get_decision(index) is None]
        is_present = prediction.get_decision(best) or (None if undecided else False)
        objection = self._explain_indecision(prediction, undecided[0]) if is_present is None else None
        candidates = rank_complementary_answers(intent, float(prediction.probabilities[best]), is_present)
        if candidates[0][0] == intent.positive_answer:
            present = [index for index in indices if index == best or prediction.get_decision(index)]
            statements = [self.build_statement(self.labels[index], True) for index in present]
        else:
            statements = [self.build_statement(self.labels[index], False) for index in indices]
        return ScoredAnswer(candidates, candidates[0][1], objection=objection, statements=statements)

    def find_best_label(self, prediction: MultilabelPrediction, labels: Iterable[str]) -> int | None:
        """Return the index of the in-domain label that is most surely present, if any is in its domain."""
        indices = [
            index for index in self._get_indices(labels) if not math.isnan(prediction.probabilities[index])
        ]
        return max(indices, key=lambda index: _get_rank(prediction, index), default=None)

    def get_activation_map(
        self, prediction: MultilabelPrediction, intent: Intent, answer: str
    ) -> ActivationMap | None:
        index = self.find_best_label(prediction, intent.answers[intent.positive_answer or answer])
        if prediction.maps is None or index is None:
            return None
        return ActivationMap(self.spec.graph, prediction.maps[index])

    def evaluate_condition(self, prediction: MultilabelPrediction, constraint: Constraint) -> float | None:
        present = filter(prediction.get_decision, self._resolve_label_set(constraint.condition))
        return max((float(prediction.probabilities[index]) for index in present), default=None)

    def apply_constraint(
        self, prediction: MultilabelPrediction, constraint: Constraint, probability: float
    ) -> MultilabelPrediction:
        is_present = constraint.relation == "implies"
        probabilities, overrides = prediction.probabilities.copy(), dict(prediction.overrides)
        for index in self._resolve_label_set(constraint.target):
            if math.isnan(probabilities[index]) and not constraint.settles:
                continue
            decision = prediction.get_decision(index)
            is_disputed = decision is (not is_present) or overrides.get(index, True) is None
            if is_disputed or constraint.settles:
                overrides[index] = None if is_disputed else is_present
            # `fmax` and `fmin` replace the NaN of a label outside its domains.
            bound = np.fmax if is_present else np.fmin
            probabilities[index] = bound(probabilities[index], probability if is_present else 1 - probability)
        return replace(prediction, probabilities=probabilities, overrides=overrides)

    def _select_calibration(self, label: str, image_domains: frozenset[str]) -> LabelCalibration | None:
        calibrations = self.spec.labels.get(label, {})
        return next((calibrations[domain] for domain in calibrations if domain in image_domains), None)

    def _score_list(self, prediction: MultilabelPrediction, intent: Intent) -> ScoredAnswer | None:
        """Answer "which are there?" with every answer that is ruled in. Its confidence is their lowest."""
        indices = {
            answer: index
            for answer, labels in sorted(intent.answers.items())
            if (index := self.find_best_label(prediction, labels)) is not None
        }
        if not indices:
            return None
        ranking = sorted(indices, key=lambda answer: _get_rank(prediction, indices[answer]), reverse=True)
        probabilities = {answer: float(prediction.probabilities[indices[answer]]) for answer in ranking}
        present = [answer for answer in ranking if prediction.get_decision(indices[answer])]
        absent = [answer for answer in sorted(ranking) if prediction.get_decision(indices[answer]) is False]
        objection = "None can be ruled in." + (f" Ruled out: {', '.join(absent)}." if absent else "")
        listed = present or ranking[:1]
        return ScoredAnswer(
            candidates=list(probabilities.items())[:CANDIDATE_COUNT],
            confidence=probabilities[listed[-1]],
            objection=None if present else objection,
            statements=[self.build_statement(self.labels[indices[answer]], True) for answer in listed],
            text=", ".join(listed),
        )

    def _explain_indecision(self, prediction: MultilabelPrediction, index: int) -> str:
        label, calibration = self.labels[index], prediction.calibrations[index]
        if index in prediction.overrides:
            return f"The evidence on '{label}' contradicts another answer about this image."
        if calibration is None:
            return f"This model does not assess '{label}' on this kind of image."
        return explain_indecision(label, float(prediction.probabilities[index]), calibration)


def _get_rank(prediction: MultilabelPrediction, index: int) -> tuple[bool, float]:
    """Return a sort key by which a label that is ruled in outranks any that is not."""
    return prediction.get_decision(index) is True, float(prediction.probabilities[index])
