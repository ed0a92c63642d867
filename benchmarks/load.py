"""A light closed-loop load generator: each client sends its next request when its last is answered."""

import asyncio
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from benchmarks.protocols import Endpoint, RequestError
from benchmarks.workload import Request


@dataclass
class LoadResult:
    latencies_s: list[float] = field(default_factory=list)  # Of the answered requests.
    failure_count: int = 0
    refusal_count: int = 0  # Those failures that were a 429.
    elapsed_s: float = 0.0

    @property
    def answer_count(self) -> int:
        return len(self.latencies_s)

    @property
    def throughput(self) -> float:
        """In answered requests per second."""
        return self.answer_count / self.elapsed_s

    def get_percentile_ms(self, percent: float) -> float:
        return float(np.percentile(self.latencies_s, percent)) * 1000

    def __add__(self, other: LoadResult) -> LoadResult:
        return LoadResult(
            self.latencies_s + other.latencies_s,
            self.failure_count + other.failure_count,
            self.refusal_count + other.refusal_count,
            self.elapsed_s + other.elapsed_s,
        )


def generate_load(
    endpoint: Endpoint, requests: Iterable[Request], client_count: int, duration_s: float = math.inf
) -> LoadResult:
    """Send until `duration_s` has passed or `requests` ends, and wait for the outstanding replies."""
    bodies = map(endpoint.encode_request, requests)
    result, start_time = LoadResult(), time.perf_counter()

    async def run_clients() -> None:
        end_time = start_time + duration_s
        await asyncio.gather(*(_run_client(endpoint, bodies, end_time, result) for _ in range(client_count)))

    asyncio.run(run_clients())
    result.elapsed_s = time.perf_counter() - start_time
    if not result.answer_count:
        raise RuntimeError(f"All {result.failure_count} requests to {endpoint.name} failed.")
    return result


async def _run_client(
    endpoint: Endpoint, bodies: Iterator[bytes], end_time: float, result: LoadResult
) -> None:
    async with endpoint.open_client() as send:
        for body in bodies:
            start_time = time.perf_counter()
            try:
                await send(body)
                result.latencies_s.append(time.perf_counter() - start_time)
            except RequestError as error:
                result.failure_count += 1
                if error.retry_after_s is not None:
                    result.refusal_count += 1
                    await asyncio.sleep(error.retry_after_s)
            if time.perf_counter() >= end_time:
                return
