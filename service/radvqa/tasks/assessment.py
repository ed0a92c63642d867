"""Evaluates intents against one image. All answers share its predictions, so they agree with each other."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from radvqa.bundle.manifest import Manifest
from radvqa.bundle.tasks import ANY_DOMAIN, SIDES, LateralitySpec
from radvqa.questions import Condition, Intent
from radvqa.tasks.base import (
    NO,
    YES,
    ActivationMap,
    ImageOutputs,
    Prediction,
    ScoredAnswer,
    build_verify_intent,
    rank_complementary_answers,
)
from radvqa.tasks.factory import Tasks
from radvqa.tasks.metadata import HeaderEvidence
from radvqa.tasks.multiclass import MulticlassPrediction, MulticlassTask

# The probability from which a premise is false. A lower one would reject true premises too often.
_FALSE_PREMISE_PROBABILITY = 0.8
# An image is unfamiliar if the pixels give no modality this probability. An answer about it needs as much.
_UNFAMILIAR_IMAGE_THRESHOLD = 0.8


def list_conjuncts(intent: Intent, manifest: Manifest) -> list[Intent]:
    """Return the further yes-or-no intents that `intent.positive_answer` needs: its `also` and `side`."""
    conjuncts = [build_verify_intent(condition) for condition in intent.also]
    if intent.side and intent.positive_answer:
        subject = Condition(intent.task, intent.answers[intent.positive_answer], frozenset(), "it is present")
        sides = frozenset({intent.side, "bilateral"})
        side_task = next(
            name
            for name, spec in manifest.tasks.items()
            if isinstance(spec, LateralitySpec) and spec.source_task == intent.task
        )
        condition = Condition(side_task, sides, frozenset(SIDES) - sides, f"the side is {intent.side}")
        conjuncts.append(replace(build_verify_intent(condition), subject=subject))
    return conjuncts


class FramePredictions:
    """Each task's prediction for one frame, under the manifest's constraints, computed on first use."""

    def __init__(self, manifest: Manifest, tasks: Tasks, outputs: ImageOutputs) -> None:
        self.outputs = outputs
        self._manifest = manifest
        self._tasks = tasks
        self._predictions: dict[str, Prediction | None] = {}

    def predict(self, task_name: str) -> Prediction | None:
        """Return the task's prediction, or None if the frame is outside its domains."""
        if task_name not in self._predictions:
            self._predictions[task_name] = self._compute_prediction(task_name)
        return self._predictions[task_name]

    def _compute_prediction(self, task_name: str) -> Prediction | None:
        names = dict.fromkeys(self._manifest.list_dependencies(task_name))
        dependencies = {name: dependency for name in names if (dependency := self.predict(name))}
        task = self._tasks[task_name]
        prediction: Prediction | None = task.predict(self.outputs, dependencies)
        for constraint in self._manifest.constraints:
            source = constraint.condition.task
            if prediction and constraint.target.task == task_name and source in dependencies:
                probability = self._tasks[source].evaluate_condition(dependencies[source], constraint)
                if probability is not None:
                    prediction = task.apply_constraint(prediction, constraint, probability)
        return prediction


class ImageAssessment:
    """Scores intents from the header and from the mean prediction of `frames`, which are radiology images."""

    def __init__(
        self,
        manifest: Manifest,
        tasks: Tasks,
        frames: Sequence[FramePredictions],
        header: Mapping[str, HeaderEvidence],
        modalities: Sequence[Condition],
    ) -> None:
        self.frames = frames
        self._manifest = manifest
        self._tasks = tasks
        self._header = header
        self._modalities = modalities

    def score(self, intent: Intent) -> ScoredAnswer | None:
        """Return the intent's ranked answers, or None if the image is outside a domain that it needs."""
        scored = self._score_labels(intent)
        if scored and (conjuncts := list_conjuncts(intent, self._manifest)):
            scored = self._conjoin(intent, scored, conjuncts)
        is_about_presence = self._manifest.tasks[intent.task].aggregation == "any"
        if scored and is_about_presence and self._is_modality_contradicted():
            scored = replace(
                scored, objection="The model does not recognize the modality that the header names."
            )
        return self._check_premises(scored, intent.premises) if scored else None

    def get_activation_map(self, intent: Intent, answer: str) -> ActivationMap | None:
        prediction = self._predict(intent.task)
        return self._tasks[intent.task].get_activation_map(prediction, intent, answer) if prediction else None

    def _predict(self, task_name: str) -> Prediction | None:
        predictions = [prediction for frame in self.frames if (prediction := frame.predict(task_name))]
        if len(predictions) > 1:
            return predictions[0].pool(predictions[1:])
        return next(iter(predictions), None)

    def _score_labels(self, intent: Intent) -> ScoredAnswer | None:
        """Score `intent.answers` alone, without conjuncts or premises."""
        task, prediction = self._tasks[intent.task], self._predict(intent.task)
        evidence = self._header.get(intent.task)
        if evidence is None or evidence.is_silent_on(intent):
            scored = task.score(prediction, intent) if prediction else None
            return scored and self._raise_threshold_if_unfamiliar(intent, scored)
        scored = evidence.settle(intent)
        if not isinstance(prediction, MulticlassPrediction):
            return scored
        scored = scored or evidence.task.score(evidence.restrict(prediction), intent)
        warnings = [
            f"The header says '{name}', but the pixels alone strongly suggest otherwise."
            for name in evidence.list_contradictions(prediction)
        ]
        return self._raise_threshold_if_unfamiliar(intent, replace(scored, warnings=warnings))

    def _raise_threshold_if_unfamiliar(self, intent: Intent, scored: ScoredAnswer) -> ScoredAnswer:
        """Guard the multiclass tasks that have no domain detector against images unlike the training data."""
        task = self._tasks[intent.task]
        # The confidence in a modality shows its uncertainty already.
        asks_modality = any(modality.task == intent.task for modality in self._modalities)
        if (
            0 < scored.threshold <= scored.confidence < _UNFAMILIAR_IMAGE_THRESHOLD
            and isinstance(task, MulticlassTask)
            and ANY_DOMAIN in task.spec.domains
            and (self._is_modality_contradicted() or (not asks_modality and self._is_modality_uncertain()))
        ):
            warnings = [*scored.warnings, "The model hardly recognizes this kind of image."]
            return replace(scored, threshold=_UNFAMILIAR_IMAGE_THRESHOLD, warnings=warnings)
        return scored

    def _is_modality_uncertain(self) -> bool:
        probabilities = [
            1 - task.compute_masses(prediction, {NO: modality.fails})[NO]
            for modality in self._modalities
            if isinstance(task := self._tasks[modality.task], MulticlassTask)
            and (prediction := self._predict(modality.task))
        ]
        return max(probabilities, default=1) < _UNFAMILIAR_IMAGE_THRESHOLD

    def _is_modality_contradicted(self) -> bool:
        """Return whether the pixels contradict the header's modality, as those of an unfamiliar image do."""
        return any(
            evidence.modality in evidence.list_contradictions(prediction)
            for name, evidence in self._header.items()
            if evidence.modality in evidence.terms and (prediction := self._predict(name))
        )

    def _conjoin(self, intent: Intent, own: ScoredAnswer, conjuncts: Sequence[Intent]) -> ScoredAnswer | None:
        """Combine parts in three-valued logic: the positive answer needs all, and any one can refute it."""
        parts = [(own, intent.positive_answer)]
        for conjunct in conjuncts:
            if (scored := self._score_labels(conjunct)) is None:
                return None
            parts.append((scored, YES))
        refuting = [part for part, positive in parts if part.stated_answer not in (None, positive)]
        undecided = [part for part, _ in parts if part.stated_answer is None]
        is_positive = False if refuting else None if undecided else True
        deciding = refuting or undecided or [part for part, _ in parts]

        # A conjunction is as probable as its least probable part, so it agrees with each part's answer.
        probability = min(part.get_probability(positive) for part, positive in parts if part.candidates)
        candidates = rank_complementary_answers(intent, probability, is_positive)
        confidence, prediction = candidates[0][1], self._predict(intent.task)
        is_from_header = all(part.source == "metadata" for part in deciding)
        if prediction and not is_from_header:
            confidence = self._tasks[intent.task].calibrate_confidence(prediction, confidence)
        objection = None
        if is_positive is None:
            objection = undecided[0].objection or "One part of the question is uncertain."
        return ScoredAnswer(
            candidates,
            confidence,
            objection=objection,
            statements=[statement for part in deciding for statement in part.statements],
            source="metadata" if is_from_header else "image",
            warnings=[warning for part, _ in parts for warning in part.warnings],
        )

    def _check_premises(self, scored: ScoredAnswer, premises: Sequence[Condition]) -> ScoredAnswer:
        """Return `scored`, with an objection that names each false premise."""
        confidence, objections = scored.confidence, []
        for premise in premises:
            check = self._score_labels(build_verify_intent(premise))
            if check is None or check.stated_answer != NO:
                continue
            false_probability = check.get_probability(NO) * check.scope_probability
            # A multilabel premise has no `fails`. Its rule-out threshold is strict enough.
            if not premise.fails or false_probability >= _FALSE_PREMISE_PROBABILITY:
                evidence = "header" if check.source == "metadata" else "image"
                objections.append(
                    f"The question assumes that {premise.text}, but the {evidence} contradicts that."
                )
                confidence = min(confidence, 1 - false_probability)
        return (
            replace(scored, confidence=confidence, objection=" ".join(objections)) if objections else scored
        )
