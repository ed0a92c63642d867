"""From model outputs to answers: a pure function of the request, the outputs and the header."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice

from radvqa.bundle.tasks import ANY_DOMAIN
from radvqa.engine.heat_map import render_heat_map
from radvqa.engine.input_processor import AnswerOptions, ParsedRequest
from radvqa.engine.messages import ModelOutput
from radvqa.imaging.metadata import NO_METADATA, ImageMetadata
from radvqa.questions import Declined, Intent
from radvqa.retrieval.cases import NO_INDEX
from radvqa.retrieval.graph import get_label_slices
from radvqa.schemas import Answer, Candidate, HeatMap, ImageInfo, SimilarCase
from radvqa.tasks.assessment import FramePredictions, ImageAssessment, list_conjuncts
from radvqa.tasks.base import ImageOutputs, ScoredAnswer, TaskContext
from radvqa.tasks.factory import Tasks
from radvqa.tasks.metadata import HeaderEvidence, build_header_evidence, list_modality_conditions
from radvqa.tasks.multiclass import MulticlassTask

_SIMILAR_CASE_COUNT = 5
_DIGITS = 4


class OutputProcessor:
    """Safe to share between threads."""

    def __init__(self, context: TaskContext, tasks: Tasks) -> None:
        self._context = context
        self._manifest = context.manifest
        self._tasks = tasks
        self._detector_names = list(context.manifest.detectors)
        self._label_slices = get_label_slices(context.manifest, context.vocabulary.labels)
        self._modalities = list_modality_conditions(context.vocabulary)
        self._get_header_evidence = lru_cache(maxsize=256)(self._build_header_evidence)
        self.example_questions = [
            text for name in tasks for text in context.vocabulary.get_examples(name)[:1]
        ]

    def build_answers(
        self,
        request: ParsedRequest,
        outputs: Sequence[ModelOutput],
        metadata: ImageMetadata = NO_METADATA,
        image: ImageInfo | None = None,
    ) -> list[Answer]:
        """Return one answer for each question of `request`.

        Args:
            request: The parsed questions and their options.
            outputs: One image's output; or several frames', whose probabilities are averaged; or none,
                to answer only what the header settles.
            metadata: The header's evidence. It is ignored unless `request.options.use_metadata`.
            image: The size of the image, which heat maps need.
        """
        header = self._get_header_evidence(metadata if request.options.use_metadata else NO_METADATA)
        frames = [
            FramePredictions(self._manifest, self._tasks, image_outputs)
            for output in outputs
            if (image_outputs := self._unpack_output(output, header))
        ]
        assessment = ImageAssessment(self._manifest, self._tasks, frames, header, self._modalities)
        return [
            self._decline_question(question, intent)
            if isinstance(intent, Declined)
            else self._build_answer(question, intent, assessment, request.options, image)
            for question, intent in zip(request.questions, request.intents, strict=True)
        ]

    def _build_answer(
        self,
        question: str,
        intent: Intent,
        assessment: ImageAssessment,
        options: AnswerOptions,
        image: ImageInfo | None,
    ) -> Answer:
        frames = assessment.frames
        if (scored := assessment.score(intent)) is None:
            if intent.fallback:
                return self._build_answer(question, intent.fallback, assessment, options, image)
            return self._decline_image(question, intent, is_radiology=bool(frames))
        answer = _state_answer(question, intent, scored, options)
        if frames:
            similar_cases = self._list_similar_cases(intent, frames[len(frames) // 2].outputs)
            answer.similar_cases = list(islice(similar_cases, _SIMILAR_CASE_COUNT))
        if options.heat_map and image:
            self._add_heat_maps(answer, intent, assessment, image)
        return answer

    def _build_header_evidence(self, metadata: ImageMetadata) -> dict[str, HeaderEvidence]:
        return {
            name: evidence
            for name, task in self._tasks.items()
            if isinstance(task, MulticlassTask)
            and (evidence := build_header_evidence(task, metadata, self._context))
        }

    def _unpack_output(
        self, output: ModelOutput, header: Mapping[str, HeaderEvidence]
    ) -> ImageOutputs | None:
        """Return the output by name, or None if no graph ran or the image is not radiology."""
        logits = zip(self._detector_names, output.detector_logits.tolist(), strict=False)
        domains = frozenset(
            name for name, logit in logits if logit >= 0 and self._is_compatible(name, header)
        )
        if ANY_DOMAIN not in domains:
            return None
        label_similarities = {
            name: output.label_similarities[span] for name, span in self._label_slices.items()
        }
        return ImageOutputs(
            output.tensors, domains, output.neighbor_indices, output.neighbor_similarities, label_similarities
        )

    def _is_compatible(self, domain: str, header: Mapping[str, HeaderEvidence]) -> bool:
        spec = self._manifest.domains.get(domain)
        return spec is None or not any(
            term.fails.issuperset(spec.compatible_labels[task])
            for task in spec.compatible_labels.keys() & header.keys()
            for term in header[task].terms.values()
        )

    def _decline_question(self, question: str, declined: Declined) -> Answer:
        return Answer(
            question=question,
            status="unsupported_question",
            reason=declined.reason,
            examples=self.example_questions,
        )

    def _decline_image(self, question: str, intent: Intent, is_radiology: bool) -> Answer:
        reason = "This does not look like a radiology image."
        if is_radiology:
            # The narrowest part of the question is the one that the image fails.
            parts = [intent, *list_conjuncts(intent, self._manifest)]
            domains = min(
                (list(self._tasks[part.task].list_domains(part)) for part in parts),
                key=lambda names: (ANY_DOMAIN in names, len(names)),
            )
            reason = "This model was not validated for this question on this kind of image."
            if domains:
                reason += f" It takes {' and '.join(map(self._manifest.describe_domain, domains))}."
        return Answer(
            question=question,
            topic=intent.task,
            interpreted_as=intent.interpreted_as,
            status="unsupported_image",
            reason=reason,
        )

    def _list_similar_cases(self, intent: Intent, outputs: ImageOutputs) -> Iterator[SimilarCase]:
        """Yield the nearest cases whose labels settle the same question."""
        task = self._tasks[intent.task]
        neighbors = zip(
            outputs.neighbor_indices.tolist(), outputs.neighbor_similarities.tolist(), strict=True
        )
        for index, similarity in neighbors:
            if index != NO_INDEX and (
                text := task.get_case_answer(intent, case := self._context.cases[index])
            ):
                yield SimilarCase(id=case.id, answer=text, similarity=round(min(similarity, 1.0), _DIGITS))

    def _add_heat_maps(
        self, answer: Answer, intent: Intent, assessment: ImageAssessment, image: ImageInfo
    ) -> None:
        def render(candidate: Candidate) -> HeatMap | None:
            activation = assessment.get_activation_map(intent, candidate.answer)
            if activation is None:
                return None
            return render_heat_map(
                activation.values, self._manifest.graphs[activation.graph].preprocessing, image
            )

        if self._manifest.tasks[intent.task].type == "multilabel" and intent.positive_answer is None:
            for candidate in answer.candidates:
                candidate.heat_map = render(candidate)
        answer.heat_map = render(answer.candidates[0]) if answer.candidates else None


def _state_answer(question: str, intent: Intent, scored: ScoredAnswer, options: AnswerOptions) -> Answer:
    confidence = round(scored.confidence, _DIGITS)
    threshold = scored.threshold if options.min_confidence is None else options.min_confidence
    # A higher `min_confidence` can only withhold an answer. One below 0.5 asks for the best guess.
    is_forced = (
        options.min_confidence is not None and options.min_confidence < 0.5 and bool(scored.candidates)
    )
    reason = None if is_forced else scored.objection
    if reason is None and confidence < threshold:
        reason = (
            scored.objection or f"The confidence, {confidence:.1%}, is under the {threshold:.1%} required."
        )
    is_stated = reason is None
    return Answer(
        question=question,
        topic=intent.task,
        interpreted_as=intent.interpreted_as,
        status="answered" if is_stated else "uncertain",
        answer=(scored.text or scored.candidates[0][0]) if is_stated else None,
        confidence=confidence,
        source=scored.source,
        warnings=[*scored.warnings, *([scored.objection] if is_stated and scored.objection else [])],
        statements=list(scored.statements) if is_stated else [],
        candidates=[
            Candidate(answer=text, probability=round(probability, _DIGITS))
            for text, probability in scored.candidates
        ],
        reason=reason,
    )
