"""The request pipeline, which every transport calls once for each request."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from itertools import cycle

from radvqa.engine import Engine, EngineClient, ModelOutput, ParsedRequest, validate_questions
from radvqa.errors import RadvqaError, Unavailable
from radvqa.imaging import PreprocessedImage, decode_image, render_preview_png
from radvqa.schemas import ImageInfo, Reply
from radvqa.server.admission import ConcurrencyLimiter
from radvqa.server.audit import AuditLog
from radvqa.server.decoding import DecodeScheduler
from radvqa.server.metrics import Metrics
from radvqa.server.model_manager import ModelManager
from radvqa.server.options import AnswerFields, RequestOptions
from radvqa.server.request_context import RequestContext
from radvqa.server.settings import MIB
from radvqa.server.shadow import ShadowRunner
from radvqa.studies import Series, SeriesResult, SeriesSummary, StudyReply, StudyUpload, aggregate_series


class InferenceHandler:
    """Audits a request's input, admits it, chooses its model, decodes, infers and counts the answers.

    A `model` argument is an alias, a name or `name:number`. None lets the canary take its share.
    Cancelling a call drops whatever part of its work has not started.
    """

    def __init__(
        self,
        models: ModelManager,
        client: EngineClient,
        decoders: DecodeScheduler,
        limiter: ConcurrencyLimiter,
        metrics: Metrics,
        audit_log: AuditLog | None,
    ) -> None:
        self.models = models
        self.is_draining = False
        self._client = client
        self._decoders = decoders
        self._limiter = limiter
        self._metrics = metrics
        self._audit_log = audit_log
        self._shadow = ShadowRunner(decoders, metrics)
        metrics.queue_depth.set_function(lambda: client.get_stats().queue_depth)

    async def answer_image(
        self,
        context: RequestContext,
        model: str | None,
        data: bytes,
        questions: Sequence[str],
        options: RequestOptions,
    ) -> Reply:
        """Answer `questions` about the image file `data`."""
        async with self._admit_request(context, model, [data], questions) as engine:
            return await self._answer_file(context, engine, data, questions, options)

    async def answer_as_report(
        self,
        context: RequestContext,
        model: str | None,
        data: bytes,
        questions: Sequence[str],
        options: RequestOptions,
        encode_report: Callable[[bytes, Reply], bytes],
    ) -> bytes:
        """Answer as `answer_image` does, and return `encode_report(data, reply)` from a decoder process."""
        async with self._admit_request(context, model, [data], questions) as engine:
            reply = await self._answer_file(context, engine, data, questions, options)
            return await self._decoders.run_call(len(data), encode_report, data, reply)

    async def answer_batch(
        self,
        context: RequestContext,
        model: str | None,
        files: Sequence[bytes],
        questions: Sequence[str],
        options: RequestOptions,
    ) -> list[Reply]:
        """Return one reply for each image file. Several files share one question, or have one each."""
        if len(files) == 1:
            return [await self.answer_image(context, model, files[0], questions, options)]
        async with self._admit_request(context, model, files, questions, len(files)) as engine:
            tasks = [
                asyncio.create_task(self._answer_file(context, engine, data, [question], options))
                for data, question in zip(files, cycle(questions))
            ]
            replies: list[Reply] = []
            try:
                for task in tasks:
                    replies.append(await task)
            except RadvqaError as error:
                raise type(error)(error.code, f"Image at index {len(replies)}: {error.detail}") from None
            finally:
                for task in tasks:
                    task.cancel()
            return replies

    async def answer_study(
        self,
        context: RequestContext,
        model: str | None,
        upload: StudyUpload,
        questions: Sequence[str],
        options: AnswerFields,
    ) -> StudyReply:
        """Answer `questions` once for each series. The scan and each series have a deadline of their own."""
        async with self._admit_request(context, model, _read_chunks(upload), questions) as engine:
            request = engine.parse(questions, options.answer_options, context.request_id)
            series_list = await self._decoders.scan_study(upload)
        results = [await self._answer_series(engine, request, series) for series in series_list]
        return StudyReply(request_id=context.request_id, model=engine.model, series=results)

    async def list_series(self, context: RequestContext, upload: StudyUpload) -> list[SeriesSummary]:
        """Group a study's files into series, from their headers alone."""
        await self._hash_input(context, _read_chunks(upload), [])
        async with self._limiter.admit():
            return [series.summary for series in await self._decoders.scan_study(upload)]

    async def render_preview(
        self, context: RequestContext, data: bytes, options: RequestOptions
    ) -> tuple[bytes, ImageInfo]:
        """Return the image as it is read, as a PNG file, and how it was read."""
        await self._hash_input(context, [data], [])
        async with self._limiter.admit():
            return await self._decoders.decode_file(render_preview_png, data, options.read_options)

    def is_alive(self) -> bool:
        return self._client.get_stats().is_alive and self.models.is_alive()

    def is_ready(self) -> bool:
        return self.is_alive() and not self.is_draining

    def check_liveness(self) -> None:
        if not self.is_alive():
            raise Unavailable(
                "worker_dead", "A worker has died or is stuck. Restart the server if this persists."
            )

    def check_readiness(self) -> None:
        self.check_liveness()
        if self.is_draining:
            raise Unavailable("draining", "The server is shutting down. Send requests to another replica.")

    async def check_model_readiness(self, model: str | None) -> None:
        """Raise unless `model` can answer now. Loads it if it is not loaded."""
        self.check_readiness()
        await self.models.choose_engine(model)

    @asynccontextmanager
    async def _admit_request(
        self,
        context: RequestContext,
        model: str | None,
        chunks: Iterable[bytes],
        questions: Sequence[str],
        frame_count: int = 1,
    ) -> AsyncIterator[Engine]:
        """Hold the request's slots, and yield the engine that it keeps from start to end."""
        await self._hash_input(context, chunks, questions)
        validate_questions(questions)  # An invalid request must not wait for a slot or load a model.
        async with self._limiter.admit(frame_count):
            engine = await self.models.choose_engine(model)
            context.model = str(engine.model)
            yield engine

    async def _hash_input(
        self, context: RequestContext, chunks: Iterable[bytes], questions: Sequence[str]
    ) -> None:
        if self._audit_log:
            context.image_hmac = await asyncio.to_thread(self._audit_log.compute_hmac, chunks)
            if questions:
                context.questions_hmac = self._audit_log.compute_hmac(["\n".join(questions).encode()])

    async def _answer_file(
        self,
        context: RequestContext,
        engine: Engine,
        data: bytes,
        questions: Sequence[str],
        options: RequestOptions,
    ) -> Reply:
        with self._metrics.time_stage("route"):
            request = engine.parse(questions, options.answer_options, context.request_id)
        with self._metrics.time_stage("decode"):
            image = await self._decoders.decode_file(
                decode_image, data, request.preprocessings, options.read_options
            )
        output = await self._run_model(engine, request, image)
        with self._metrics.time_stage("answer"):
            reply = engine.build_reply(request, image, output)
        self._metrics.count_answers(engine.model, reply.answers)

        aliases = self.models.aliases
        if "shadow" in aliases and engine is aliases["production"]:
            self._shadow.submit(aliases["shadow"], request, data, options.read_options, image, reply)
        return reply

    async def _answer_series(self, engine: Engine, request: ParsedRequest, series: Series) -> SeriesResult:
        async with self._limiter.readmit(len(series.sample)):
            images = await self._decoders.decode_sample(series, request.preprocessings)
            decoded = [image for image in images if not isinstance(image, RadvqaError)]
            outputs = iter(
                await asyncio.gather(*(self._run_model(engine, request, image) for image in decoded))
            )
        results = [image if isinstance(image, RadvqaError) else next(outputs) for image in images]
        result = aggregate_series(engine, request, series, results)
        self._metrics.count_answers(engine.model, result.answers)
        return result

    async def _run_model(
        self, engine: Engine, request: ParsedRequest, image: PreprocessedImage
    ) -> ModelOutput:
        output = await asyncio.wrap_future(engine.submit(request, image))
        if output.stats:
            self._metrics.observe_scheduling(output.stats)
        return output


def _read_chunks(upload: StudyUpload) -> Iterator[bytes]:
    for offset in range(0, upload.size, MIB):
        yield upload.read_range(offset, MIB)
