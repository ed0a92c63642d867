"""Ordered parallel mapping with bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future


def map_with_prefetch[Input, Output](
    executor: Executor, function: Callable[[Input], Output], inputs: Iterable[Input], prefetch_count: int
) -> Iterator[Output]:
    """Yield `function` of each input, in order, with at most `prefetch_count` calls ahead of the consumer."""
    pending: deque[Future[Output]] = deque()
    try:
        for value in inputs:
            pending.append(executor.submit(function, value))
            if len(pending) > prefetch_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
