"""Validates and parses a request's questions, and determines what must be computed to answer them."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from radvqa.engine.messages import GraphRequest, ModelInput
from radvqa.errors import InvalidInputError, LimitExceededError
from radvqa.imaging.preprocessing import Preprocessing
from radvqa.imaging.types import PreprocessedImage
from radvqa.limits import MAX_QUESTION_CHARACTERS, MAX_QUESTIONS
from radvqa.questions import Declined, Intent, QuestionParser
from radvqa.tasks.assessment import list_conjuncts
from radvqa.tasks.base import TaskContext
from radvqa.tasks.factory import Tasks
from radvqa.tasks.metadata import list_modality_conditions


@dataclass(frozen=True)
class AnswerOptions:
    """How to answer.

    Attributes:
        min_confidence: From 0 to 1. It replaces the bundle's confidence threshold. Below 0.5 it also
            overrides rule-out and rule-in thresholds and premises, so 0 always gives the first candidate.
        heat_map: Whether to add each answer's activation map.
        use_metadata: False answers from the pixels alone.
    """

    min_confidence: float | None = None
    heat_map: bool = False
    use_metadata: bool = True

    def __post_init__(self) -> None:
        if self.min_confidence is not None and not 0 <= self.min_confidence <= 1:
            raise InvalidInputError("invalid_min_confidence", "min_confidence must be from 0 to 1.")


DEFAULT_ANSWER_OPTIONS = AnswerOptions()


@dataclass(frozen=True)
class ParsedRequest:
    """Questions, parsed for one model. It serves any number of images.

    Attributes:
        intents: One for each of `questions`.
        graphs: By graph name, what the intents need. Empty if every question is declined.
        preprocessings: The inputs of those graphs, which the image must be decoded to.
    """

    request_id: str
    questions: Sequence[str]
    options: AnswerOptions
    intents: Sequence[Intent | Declined]
    graphs: dict[str, GraphRequest]
    preprocessings: tuple[Preprocessing, ...]


def validate_questions(questions: Sequence[str]) -> None:
    """Raise `InvalidInputError` or `LimitExceededError` unless `questions` can be parsed."""
    if not questions:
        raise InvalidInputError("missing_question", "There is no question. Ask at least one.")
    if len(questions) > MAX_QUESTIONS:
        raise LimitExceededError(
            "too_many_questions", f"There are {len(questions)} questions; the limit is {MAX_QUESTIONS}."
        )
    for number, question in enumerate(questions, start=1):
        if len(question) > MAX_QUESTION_CHARACTERS:
            raise LimitExceededError(
                "question_too_long", f"Question {number} is over {MAX_QUESTION_CHARACTERS} characters."
            )
        if not question.strip():
            raise InvalidInputError("empty_question", f"Question {number} is empty.")
        try:
            question.encode()
        except UnicodeEncodeError:
            raise InvalidInputError(
                "invalid_question", f"Question {number} is not valid Unicode text."
            ) from None


class InputProcessor:
    """Safe to share between threads."""

    def __init__(self, context: TaskContext, tasks: Tasks, parser: QuestionParser) -> None:
        self._manifest = context.manifest
        self._modality_tasks = {condition.task for condition in list_modality_conditions(context.vocabulary)}
        self._tasks = tasks
        self._parser = parser
        self._get_plan = lru_cache(maxsize=1024)(self._plan_graphs)

    def parse(
        self, questions: Sequence[str], options: AnswerOptions, request_id: str | None
    ) -> ParsedRequest:
        validate_questions(questions)
        intents = [self._parser.parse(question) for question in questions]
        task_names = self._list_tasks(intent for intent in intents if isinstance(intent, Intent))
        graphs = self._get_plan(task_names, options.heat_map)
        preprocessings = tuple(dict.fromkeys(self._manifest.graphs[name].preprocessing for name in graphs))
        return ParsedRequest(
            request_id or uuid.uuid4().hex, questions, options, intents, graphs, preprocessings
        )

    def build_model_input(
        self, model_key: int, request: ParsedRequest, image: PreprocessedImage
    ) -> ModelInput:
        pixels = {name: image.inputs[self._manifest.graphs[name].preprocessing] for name in request.graphs}
        return ModelInput(model_key, request.graphs, pixels)

    def _list_tasks(self, intents: Iterable[Intent]) -> frozenset[str]:
        return frozenset(
            task
            for intent in intents
            for reading in filter(None, (intent, intent.fallback))
            for part in (reading, *list_conjuncts(reading, self._manifest))
            for task in part.tasks
        )

    def _plan_graphs(self, task_names: frozenset[str], with_maps: bool) -> dict[str, GraphRequest]:
        """Return the outputs that the tasks read, with those of the tasks that constrain them."""
        if not task_names:
            return {}
        # The modality shows whether the model recognizes the image.
        needed = [*task_names, *(self._modality_tasks - task_names)]
        for name in needed:  # The loop also visits what it appends.
            needed += set(self._manifest.list_dependencies(name)).difference(needed)

        detector_names = list(self._manifest.detectors)
        output_names: dict[str, set[str]] = defaultdict(set, {self._manifest.retrieval.graph: set()})
        detector_indices: dict[str, set[int]] = defaultdict(set)
        for name in needed:
            for output, domain in self._tasks[name].list_outputs(with_maps and name in task_names):
                output_names[output.graph].add(output.output)
                detector_indices[output.graph].add(detector_names.index(domain))
        return {
            graph: GraphRequest(frozenset(names), tuple(detector_indices[graph]))
            for graph, names in output_names.items()
        }
