"""The offline runner of `predict`, `evaluate`, `add-cases` and training.

Images are decoded in worker processes, so a native decoder that crashes or hangs fails only its own image.
"""

from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from operator import methodcaller
from typing import Protocol

from radvqa.engine import AnswerOptions, Engine
from radvqa.errors import RadvqaError, Unavailable
from radvqa.imaging import DecoderPool, PreprocessedImage
from radvqa.imaging.preprocessing import Preprocessing
from radvqa.limits import MAX_QUESTIONS
from radvqa.schemas import Reply
from radvqa.utils.concurrency import map_with_prefetch
from radvqa.utils.cpu import get_cpu_count

PREFETCH_IMAGE_COUNT = 64


class DecodableImage(Protocol):
    """A picklable reference to an image. A worker process imports its module and calls `decode`."""

    def decode(self, preprocessings: Iterable[Preprocessing], /) -> PreprocessedImage: ...


def create_decoder_pool(image_count: int | None = None) -> DecoderPool:
    """Return a pool with a worker for each core, or for each image if there are fewer."""
    return DecoderPool(get_cpu_count() if image_count is None else max(1, min(get_cpu_count(), image_count)))


def decode_images(
    sources: Sequence[DecodableImage], *preprocessings: Preprocessing
) -> Generator[PreprocessedImage | RadvqaError]:
    """Yield each source's image, or the error that its file caused, in order and on all cores.

    At most `PREFETCH_IMAGE_COUNT` images are held. Closing the generator stops the workers.

    Raises:
        Unavailable: A worker process cannot start, which no file causes.
    """
    with create_decoder_pool(len(sources)) as pool:
        yield from pool.map(methodcaller("decode", preprocessings), sources, PREFETCH_IMAGE_COUNT)


def answer_images(
    engine: Engine,
    requests: Sequence[tuple[DecodableImage, Sequence[str]]],
    *,
    min_confidence: float | None = None,
    use_metadata: bool = True,
) -> Generator[Reply | RadvqaError]:
    """Yield a reply for each (image, questions) pair, or the error that its input caused, in order.

    Each image is decoded once and may have any number of questions, but at least one. Its reply has one
    answer for each question.
    """
    options = AnswerOptions(min_confidence=min_confidence, use_metadata=use_metadata)

    def answer_image(request: tuple[DecodableImage, Sequence[str]]) -> Reply | RadvqaError:
        source, questions = request
        try:
            parts = [engine.parse(chunk, options) for chunk in batched(questions, MAX_QUESTIONS)]
            image = pool.call(source.decode, {size for part in parts for size in part.preprocessings})
        except Unavailable:
            raise
        except RadvqaError as error:
            return error
        reply, *other_replies = (engine.answer(part, image) for part in parts)
        reply.answers.extend(answer for other_reply in other_replies for answer in other_reply.answers)
        return reply

    # The threads mostly wait. There are enough to fill the engine's batches while every decoder is busy.
    thread_count = 2 * engine.max_batch_size + 2 * get_cpu_count()
    with create_decoder_pool(len(requests)) as pool, ThreadPoolExecutor(thread_count) as executor:
        yield from map_with_prefetch(executor, answer_image, requests, 2 * thread_count)
