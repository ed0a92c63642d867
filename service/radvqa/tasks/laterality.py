"""The patient's side on which a label of a multilabel task is, read from that label's map."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from radvqa.bundle.tasks import SIDES, GraphOutput, LateralitySpec, MultilabelSpec, SideCalibration
from radvqa.questions import Intent
from radvqa.schemas import TaskDomain
from radvqa.tasks.base import (
    ActivationMap,
    ImageOutputs,
    Prediction,
    ScoredAnswer,
    Task,
    TaskContext,
    build_verify_intent,
)
from radvqa.tasks.multilabel import MultilabelPrediction, MultilabelTask
from radvqa.tasks.probabilities import Floats, compute_softmax


def compute_side_features(maps: Floats) -> Floats:
    """Summarize maps of logits, [..., rows, columns], for each side of the patient: [..., 4].

    The features are the left and right maximum, then the left and right log-mean-exp. In the standard
    display orientation, the patient's left is the image's right. A middle column is on neither side.
    """
    half_width = maps.shape[-1] // 2
    halves = np.stack([maps[..., -half_width:], maps[..., :half_width]], axis=-3).astype(np.float64)
    maxima = halves.max(axis=(-2, -1))
    soft_maxima = maxima + np.log(np.exp(halves - maxima[..., None, None]).mean(axis=(-2, -1)))
    return np.concatenate([maxima, soft_maxima], axis=-1)


def compute_side_probabilities(maps: Floats, calibration: SideCalibration) -> Floats:
    """Return the probabilities of `SIDES` for maps of logits, [..., rows, columns]: [..., 3]."""
    logits = np.einsum("...f,sf->...s", compute_side_features(maps), calibration.weights)
    return compute_softmax(logits + calibration.bias)


class LateralityTask(Task[MultilabelPrediction]):
    """Its prediction is that of its source task, and an intent's `subject` selects the label."""

    def __init__(self, name: str, spec: LateralitySpec, context: TaskContext) -> None:
        super().__init__(name, context)
        self.spec = spec
        source_spec = context.manifest.tasks[spec.source_task]
        assert isinstance(source_spec, MultilabelSpec)
        self._source = MultilabelTask(spec.source_task, source_spec, context)

    def list_outputs(self, with_maps: bool) -> Iterator[tuple[GraphOutput, str]]:
        return self._source.list_outputs(with_maps=True)

    def list_domains(self, intent: Intent) -> Iterable[str]:
        assert intent.subject is not None
        return self._source.list_domains(build_verify_intent(intent.subject))

    def describe_domains(self) -> list[TaskDomain]:
        descriptions = []
        for domain in self._source.describe_domains():
            labels = {
                label: self.spec.labels[label] for label in domain.labels or () if label in self.spec.labels
            }
            update = {
                "labels": list(labels),
                "labels_without_threshold": [label for label in labels if labels[label].threshold is None],
                "scores": {
                    f"{label}/{key}": value for label in labels for key, value in labels[label].scores.items()
                },
            }
            descriptions += [domain.model_copy(update=update)] if labels else []
        return descriptions

    def predict(self, outputs: ImageOutputs, dependencies: Mapping[str, Prediction]) -> MultilabelPrediction:
        prediction = dependencies[self.spec.source_task]
        assert isinstance(prediction, MultilabelPrediction)
        return prediction

    def score(self, prediction: MultilabelPrediction, intent: Intent) -> ScoredAnswer | None:
        assert intent.subject is not None
        index = self._source.find_best_label(prediction, intent.subject.holds)
        if index is None:
            return None
        label = self._source.labels[index]
        calibration = self.spec.labels.get(label)
        no_threshold = f"This model has no validated threshold for the side of '{label}'."
        if calibration is None or prediction.maps is None:
            return ScoredAnswer([], 0.0, objection=no_threshold)

        probabilities = compute_side_probabilities(prediction.maps[index], calibration).tolist()
        masses = {
            answer: sum(
                probability for side, probability in zip(SIDES, probabilities, strict=True) if side in sides
            )
            for answer, sides in intent.answers.items()
        }
        candidates = sorted(masses.items(), key=lambda candidate: (-candidate[1], candidate[0]))
        objection = no_threshold if calibration.threshold is None else None
        if not prediction.get_decision(index):
            objection = f"The question assumes that {intent.subject.text}, which cannot be ruled in."
        best = candidates[0][0]
        laterality = next(side for side in SIDES if side in intent.answers[intent.positive_answer or best])
        statement = self._source.build_statement(label, present=intent.positive_answer in (None, best))
        statement = statement.model_copy(update={"laterality": laterality})
        return ScoredAnswer(
            candidates, candidates[0][1], calibration.threshold or 0.0, objection, [statement]
        )

    def get_activation_map(
        self, prediction: MultilabelPrediction, intent: Intent, answer: str
    ) -> ActivationMap | None:
        assert intent.subject is not None
        return self._source.get_activation_map(prediction, build_verify_intent(intent.subject), answer)
