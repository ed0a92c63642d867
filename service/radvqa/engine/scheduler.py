"""The batching policy of one engine core. It has no threads and no lock: the core calls it under its own."""

import math
import time
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass

# Load comes in bursts: for this long after batches overlapped, more requests are expected.
BURST_WINDOW_S = 0.05


@dataclass(eq=False, slots=True)
class QueueEntry[T]:
    job: T
    batch_key: Hashable
    max_batch_size: int
    low_priority: bool
    queued_at: float


@dataclass(eq=False, slots=True)
class Batch[T]:
    """Entries with one batch key. `use_all_cores` is for a request that is alone."""

    entries: list[QueueEntry[T]]
    use_all_cores: bool
    started_at: float

    @property
    def low_priority(self) -> bool:
        return self.entries[0].low_priority


class Scheduler[T]:
    """Batches whatever is waiting, oldest first. Nothing waits for a batch to fill.

    Args:
        worker_count: How many batches can run at once.
        clock: Returns monotonic seconds.
    """

    def __init__(self, worker_count: int, clock: Callable[[], float] = time.perf_counter) -> None:
        self._worker_count = worker_count
        self._clock = clock
        self._queue: deque[QueueEntry[T]] = deque()
        self._low_priority_queue: deque[QueueEntry[T]] = deque()
        self._running: list[Batch[T]] = []
        self._overlapped_at = -math.inf

    @property
    def queue_depth(self) -> int:
        return len(self._queue)

    def get_longest_batch_s(self) -> float:
        """Return for how long the oldest running batch has run, or 0 if none runs."""
        return self._clock() - self._running[0].started_at if self._running else 0.0

    def add(self, job: T, batch_key: Hashable, max_batch_size: int, low_priority: bool = False) -> None:
        """Queue a job, which can share a batch with others that have an equal `batch_key`."""
        queue = self._low_priority_queue if low_priority else self._queue
        queue.append(QueueEntry(job, batch_key, max_batch_size, low_priority, self._clock()))

    def remove(self, predicate: Callable[[T], bool]) -> list[T]:
        """Drop the queued jobs for which `predicate` is true, and return them."""
        removed = []
        for queue in (self._queue, self._low_priority_queue):
            for entry in [entry for entry in queue if predicate(entry.job)]:
                queue.remove(entry)
                removed.append(entry.job)
        return removed

    def schedule(self) -> Batch[T] | None:
        """Return the next batch for an idle worker, or None if nothing may run now.

        Low-priority work runs one batch at a time, when nothing else waits or has all the cores.
        """
        now = self._clock()
        if self._queue:
            if len(self._queue) > 1 or self._count_running() > 0:
                self._overlapped_at = now
            is_alone = not self._running and now - self._overlapped_at > BURST_WINDOW_S
            batch = Batch(self._take_entries(self._queue), is_alone, now)
        elif self._low_priority_queue and not any(
            batch.low_priority or batch.use_all_cores for batch in self._running
        ):
            batch = Batch(self._take_entries(self._low_priority_queue), False, now)
        else:
            return None
        self._running.append(batch)
        return batch

    def finish(self, batch: Batch[T]) -> float:
        """Record the end of a batch, and return its duration in seconds."""
        now = self._clock()
        if self._count_running() > 1:
            self._overlapped_at = now
        self._running.remove(batch)
        return now - batch.started_at

    def _count_running(self) -> int:
        """Return the number of running batches of normal priority."""
        return sum(not batch.low_priority for batch in self._running)

    def _take_entries(self, queue: deque[QueueEntry[T]]) -> list[QueueEntry[T]]:
        """Take the oldest entry and others with its key, leaving as many for each other idle worker."""
        idle_worker_count = self._worker_count - len(self._running)
        oldest = queue[0]
        size = min(oldest.max_batch_size, math.ceil(len(queue) / idle_worker_count))
        entries: list[QueueEntry[T]] = []
        skipped: list[QueueEntry[T]] = []
        while queue and len(entries) < size:
            entry = queue.popleft()
            (entries if entry.batch_key == oldest.batch_key else skipped).append(entry)
        queue.extendleft(reversed(skipped))
        return entries
