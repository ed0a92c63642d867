"""The facade over one bundle: parse the questions, run the graphs that they need, and build the reply."""

import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path

from radvqa.bundle.storage import verify_bundle
from radvqa.engine.client import EngineClient, get_default_client
from radvqa.engine.input_processor import DEFAULT_ANSWER_OPTIONS, AnswerOptions, InputProcessor, ParsedRequest
from radvqa.engine.messages import DeviceChoice, ModelOutput, build_empty_output
from radvqa.engine.output_processor import OutputProcessor
from radvqa.imaging import PreprocessedImage, ReadOptions, decode_image
from radvqa.imaging.metadata import NO_METADATA, ImageMetadata
from radvqa.imaging.types import DEFAULT_OPTIONS
from radvqa.questions import QuestionParser, Vocabulary
from radvqa.retrieval.cases import load_cases
from radvqa.schemas import Answer, ModelId, Reply
from radvqa.tasks.base import TaskContext
from radvqa.tasks.factory import create_tasks


class Engine:
    """One loaded model version. It is safe to share between threads, and unloads when it is collected.

    `ask` does everything for one file. A caller that decodes or waits elsewhere takes the steps itself:
    `parse`, `decode_image` with the request's `preprocessings`, `submit`, and `build_reply`.

    Args:
        bundle_directory: The bundle, whose checksums are verified.
        model: The name and version that replies carry.
        device: `auto` takes CUDA if it works. Otherwise `device_note` says why not.
        client: A started client that runs the graphs. By default, one that the process shares.
    """

    def __init__(
        self,
        bundle_directory: Path,
        model: ModelId,
        device: DeviceChoice = "auto",
        client: EngineClient | None = None,
    ) -> None:
        self.model = model
        self.manifest = verify_bundle(bundle_directory)
        self.vocabulary = Vocabulary.load(bundle_directory)
        context = TaskContext(self.manifest, self.vocabulary, load_cases(bundle_directory))
        tasks = create_tasks(context)
        parser = QuestionParser.load(bundle_directory, self.vocabulary)
        self._input_processor = InputProcessor(context, tasks, parser)
        self._output_processor = OutputProcessor(context, tasks)
        self.example_questions = self._output_processor.example_questions

        self._client = client or get_default_client()
        loaded = self._client.load(bundle_directory, device)
        weakref.finalize(self, self._client.unload, loaded.key).atexit = False
        self._model_key = loaded.key
        self.device = loaded.device
        self.device_note = loaded.device_note
        self.is_first_load = loaded.is_first_load
        self.precision = loaded.precision
        self.max_batch_size = loaded.max_batch_size

    def warm_up(self) -> None:
        """Do the one-time work now, so that it neither delays nor fails a first request."""
        self._client.warm_up(self._model_key)

    def ask(
        self,
        image: bytes | Path | str,
        *questions: str,
        min_confidence: float | None = None,
        heat_map: bool = False,
        options: ReadOptions = DEFAULT_OPTIONS,
        use_metadata: bool = True,
    ) -> Reply:
        """Answer questions about one image.

        Args:
            image: A file's path or its bytes.
            questions: One or more, in English.
            min_confidence: From 0 to 1. It replaces the model's threshold; 0 always gives an answer.
            heat_map: Whether to add each answer's activation map.
            options: The frame and the window to read.
            use_metadata: False answers from the pixels alone.
        """
        request = self.parse(questions, AnswerOptions(min_confidence, heat_map, use_metadata))
        source = Path(image) if isinstance(image, Path | str) else bytes(image)
        return self.answer(request, decode_image(source, request.preprocessings, options))

    def parse(
        self,
        questions: Sequence[str],
        options: AnswerOptions = DEFAULT_ANSWER_OPTIONS,
        request_id: str | None = None,
    ) -> ParsedRequest:
        """Validate and parse questions. The result says which input sizes to decode."""
        return self._input_processor.parse(questions, options, request_id)

    def submit(
        self, request: ParsedRequest, image: PreprocessedImage, low_priority: bool = False
    ) -> Future[ModelOutput]:
        """Queue the graphs that `request` needs. Canceling the future drops work that has not started."""
        if not request.graphs:
            future = Future[ModelOutput]()
            future.set_result(build_empty_output())
            return future
        model_input = self._input_processor.build_model_input(self._model_key, request, image)
        return self._client.submit(model_input, low_priority)

    def build_reply(self, request: ParsedRequest, image: PreprocessedImage, output: ModelOutput) -> Reply:
        """Return the reply for one image's output."""
        answers = self._output_processor.build_answers(request, [output], image.metadata, image.info)
        return Reply(request_id=request.request_id, model=self.model, image=image.info, answers=answers)

    def build_answers(
        self, request: ParsedRequest, outputs: Sequence[ModelOutput], metadata: ImageMetadata = NO_METADATA
    ) -> list[Answer]:
        """Return one answer for each question, from the header and the mean of the frames' probabilities."""
        return self._output_processor.build_answers(request, outputs, metadata)

    def answer(self, request: ParsedRequest, image: PreprocessedImage) -> Reply:
        """Run `submit`, wait for the output, and return the reply."""
        return self.build_reply(request, image, self.submit(request, image).result())
