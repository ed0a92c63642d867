"""Answers copies of requests with the shadow version, at low priority, and counts its agreement."""

import asyncio
import logging

from radvqa.engine import Engine, ParsedRequest
from radvqa.imaging import PreprocessedImage, ReadOptions, decode_image
from radvqa.schemas import Answer, Reply
from radvqa.server.decoding import MAX_COPIED_FILE_BYTES, DecodeScheduler
from radvqa.server.logs import log_event
from radvqa.server.metrics import Metrics

MAX_PENDING_COPIES = 64


class ShadowRunner:
    def __init__(self, decoders: DecodeScheduler, metrics: Metrics) -> None:
        self._decoders = decoders
        self._metrics = metrics
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(
        self,
        engine: Engine,
        request: ParsedRequest,
        data: bytes,
        read_options: ReadOptions,
        image: PreprocessedImage,
        served_reply: Reply,
    ) -> None:
        """Start to answer a copy of a request in the background, or drop the copy if there is no room."""
        if len(self._tasks) >= MAX_PENDING_COPIES:
            self._metrics.shadow_skipped.labels("busy").inc()
            return
        # A copy is outside the upload budget, so it keeps only a small file for a second decoding.
        source = (data, read_options) if len(data) <= MAX_COPIED_FILE_BYTES else None
        task = asyncio.create_task(self._compare_replies(engine, request, source, image, served_reply))
        self._tasks.add(task)
        task.add_done_callback(self._finish_task)

    async def _compare_replies(
        self,
        engine: Engine,
        served_request: ParsedRequest,
        source: tuple[bytes, ReadOptions] | None,
        image: PreprocessedImage,
        served_reply: Reply,
    ) -> None:
        request = engine.parse(served_request.questions, served_request.options)
        if not all(preprocessing in image.inputs for preprocessing in request.preprocessings):
            if source is None:
                self._metrics.shadow_skipped.labels("busy").inc()
                return
            data, read_options = source
            image = await self._decoders.decode_file(decode_image, data, request.preprocessings, read_options)
        output = await asyncio.wrap_future(engine.submit(request, image, low_priority=True))
        reply = engine.build_reply(request, image, output)
        for served, answer in zip(served_reply.answers, reply.answers, strict=True):
            outcome = "agree" if _get_top_result(served) == _get_top_result(answer) else "disagree"
            self._metrics.shadow_answers.labels(reply.model, outcome).inc()

    def _finish_task(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and (error := task.exception()):
            self._metrics.shadow_skipped.labels("failed").inc()
            log_event(logging.WARNING, "shadow_failed", error=error)


def _get_top_result(answer: Answer) -> str:
    return answer.candidates[0].answer if answer.candidates else answer.status
