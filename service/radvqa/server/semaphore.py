"""An asyncio semaphore whose acquisitions have a weight, and whose capacity all API processes share."""

import asyncio
import time
from collections import deque
from typing import NamedTuple

from radvqa.server.shared_state import SemaphoreColumns, SharedState

# A release in another process sends no signal, so a process that has waiters polls.
POLL_INTERVAL_S = 0.002


class _Waiter(NamedTuple):
    arrival_time: float
    weight: int
    granted: asyncio.Future[None]


class WeightedSemaphore:
    """First in, first out. A weight above `capacity` counts as `capacity`, so it runs alone.

    Across processes, weight is reserved for each earlier first waiter, so no process starves another.
    """

    def __init__(self, capacity: int, state: SharedState, columns: SemaphoreColumns) -> None:
        self._capacity = capacity
        self._state = state
        self._columns = columns
        self._waiters: deque[_Waiter] = deque()
        self._poll_timer: asyncio.TimerHandle | None = None

    def try_acquire(self, weight: int) -> bool:
        """Acquire `weight` if that needs no wait."""
        return not self._waiters and self._try_take(min(weight, self._capacity), time.monotonic())

    async def acquire(self, weight: int) -> None:
        granted = asyncio.get_running_loop().create_future()
        self._waiters.append(_Waiter(time.monotonic(), min(weight, self._capacity), granted))
        self._grant_waiters()
        try:
            await granted
        except asyncio.CancelledError:
            self.release(0 if granted.cancelled() else weight)
            raise

    def release(self, weight: int) -> None:
        self._columns.used_weight.own -= min(weight, self._capacity)
        self._grant_waiters()

    def _try_take(self, weight: int, arrival_time: float) -> bool:
        used_weight, waiter_time, waiter_weight = self._columns
        with self._state.lock:
            first_waiters = zip(waiter_time.values, waiter_weight.values, strict=True)
            reserved_weight = sum(weight for other_time, weight in first_waiters if other_time < arrival_time)
            if used_weight.total + reserved_weight + weight > self._capacity:
                return False
            used_weight.own += weight
            return True

    def _grant_waiters(self) -> None:
        columns = self._columns
        while self._waiters:
            arrival_time, weight, granted = self._waiters[0]
            columns.waiter_time.own, columns.waiter_weight.own = arrival_time, weight
            if not granted.cancelled():
                if not self._try_take(weight, arrival_time):
                    self._schedule_poll()
                    return
                granted.set_result(None)
            self._waiters.popleft()
        columns.waiter_weight.own = 0

    def _schedule_poll(self) -> None:
        if self._state.process_count > 1 and self._poll_timer is None:
            self._poll_timer = asyncio.get_running_loop().call_later(POLL_INTERVAL_S, self._poll)

    def _poll(self) -> None:
        self._poll_timer = None
        self._grant_waiters()
