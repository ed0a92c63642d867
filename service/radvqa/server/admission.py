"""Admission control, in two stages so that slow senders cannot keep the model idle.

`UploadLimiter` bounds the requests in flight and the bytes of their bodies. `ConcurrencyLimiter` bounds
the work, which starts once a body is complete. Their counters are those of all API processes together.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass

from radvqa.errors import LimitExceededError
from radvqa.server.errors import DeadlineExceededError, OverloadedError
from radvqa.server.metrics import Metrics
from radvqa.server.semaphore import WeightedSemaphore
from radvqa.server.settings import MIB, Settings
from radvqa.server.shared_state import SharedState
from radvqa.studies.upload import UPLOAD_MEMORY_BYTES

# Small bodies have a reserve, so that large ones cannot starve them.
SMALL_BODY_BYTES = MIB
SMALL_BODY_RESERVE_BYTES = 64 * MIB
MAX_SIZE_STUDIES_ON_DISK = 2
MIN_UPLOAD_BYTES_PER_S = 8 * 1024
# While other uploads are refused for lack of space, an upload must grow by this fraction each second.
MIN_CONTENDED_GROWTH_PER_S = 0.01


@dataclass(slots=True)
class Upload:
    is_study: bool
    start_time: float
    stall_time: float  # When it times out, unless more bytes arrive.
    byte_count: int = 0
    memory_bytes: int = 0
    disk_bytes: int = 0

    def get_timeout_s(self) -> float:
        return self.stall_time - time.perf_counter()


class UploadLimiter:
    def __init__(self, settings: Settings, metrics: Metrics, state: SharedState) -> None:
        self._settings = settings
        self._metrics = metrics
        self._state = state
        metrics.in_flight.set_function(lambda: state.request_count.total)
        metrics.upload_bytes.set_function(lambda: state.upload_memory_bytes.total)

    @contextmanager
    def admit(self, declared_bytes: int, *, is_study: bool = False) -> Iterator[Upload]:
        """Count a request and its body as in flight, or refuse it before any of the body is read."""
        now = time.perf_counter()
        upload = Upload(is_study, now, now + self._settings.upload_stall_s)
        self._plan_storage(upload, declared_bytes)
        request_count = self._state.request_count
        with self._state.lock:
            if request_count.total >= self._settings.max_requests + self._settings.max_waiting:
                raise _build_overloaded_error()
            request_count.own += 1
        try:
            yield upload
        finally:
            request_count.own -= 1
            self._set_storage(upload, 0, 0)

    def add_bytes(self, upload: Upload, byte_count: int, *, is_last: bool) -> None:
        """Account for the next bytes of `upload`, and postpone its timeout by the time that they earn."""
        upload.byte_count += byte_count
        with self._state.lock:
            self._set_storage(upload, *self._plan_storage(upload, upload.byte_count))

        now = time.perf_counter()
        min_rate: float = MIN_UPLOAD_BYTES_PER_S
        if now < max(self._state.upload_contention_end_time.values):
            min_rate = max(min_rate, upload.byte_count * MIN_CONTENDED_GROWTH_PER_S)
        # The credit is capped, so that a fast start does not pay for a trickle afterwards.
        upload.stall_time = min(
            upload.stall_time + byte_count / min_rate, now + self._settings.upload_stall_s
        )
        if is_last:
            self._metrics.observe_stage("upload", now - upload.start_time)

    def _plan_storage(self, upload: Upload, body_bytes: int) -> tuple[int, int]:
        """Return the bytes of memory and of disk that `upload` needs at `body_bytes`, if they are free."""
        settings, state = self._settings, self._state
        if not upload.is_study:
            _check_body_size(body_bytes, "body_too_large", "--max-upload-mib", settings.max_upload_mib)
            memory_bytes, disk_bytes = body_bytes, 0
        else:
            _check_body_size(body_bytes, "study_too_large", "--max-study-mib", settings.max_study_mib)
            memory_bytes = min(body_bytes, UPLOAD_MEMORY_BYTES, settings.max_upload_mib * MIB)
            disk_bytes = body_bytes if body_bytes > UPLOAD_MEMORY_BYTES else 0

        reserve = SMALL_BODY_RESERVE_BYTES if body_bytes <= SMALL_BODY_BYTES else 0
        free_memory = settings.get_upload_memory_mib() * MIB + reserve - state.upload_memory_bytes.total
        free_disk = MAX_SIZE_STUDIES_ON_DISK * settings.max_study_mib * MIB - state.upload_disk_bytes.total
        if memory_bytes - upload.memory_bytes > free_memory or disk_bytes - upload.disk_bytes > free_disk:
            state.upload_contention_end_time.own = time.perf_counter() + 2 * settings.upload_stall_s
            raise OverloadedError("upload_memory_full", "Other uploads fill the server's storage. Retry.")
        return memory_bytes, disk_bytes

    def _set_storage(self, upload: Upload, memory_bytes: int, disk_bytes: int) -> None:
        self._state.upload_memory_bytes.own += memory_bytes - upload.memory_bytes
        self._state.upload_disk_bytes.own += disk_bytes - upload.disk_bytes
        upload.memory_bytes, upload.disk_bytes = memory_bytes, disk_bytes


class ConcurrencyLimiter:
    def __init__(self, settings: Settings, metrics: Metrics, state: SharedState) -> None:
        self._settings = settings
        self._metrics = metrics
        self._slots = WeightedSemaphore(settings.max_requests, state, state.slots)

    def admit(self, frame_count: int = 1) -> AbstractAsyncContextManager[None]:
        """Hold a slot for each frame during the `with` block, and cancel the block at the deadline."""
        # A short wait absorbs bursts. It also paces clients that retry at once, whose refusals would
        # otherwise take the cores from the model.
        return self._hold_slots(frame_count, self._settings.max_wait_s)

    def readmit(self, frame_count: int) -> AbstractAsyncContextManager[None]:
        """Like `admit`, for a later part of an admitted request, which waits instead of being refused."""
        return self._hold_slots(frame_count, None)

    @asynccontextmanager
    async def _hold_slots(self, slot_count: int, max_wait_s: float | None) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._settings.deadline_s):
                await self._acquire_slots(slot_count, max_wait_s)
                try:
                    yield
                finally:
                    self._slots.release(slot_count)
        except TimeoutError:
            detail = f"No reply was ready within {self._settings.deadline_s:g} s. Retry later."
            raise DeadlineExceededError("deadline_exceeded", detail) from None

    async def _acquire_slots(self, slot_count: int, max_wait_s: float | None) -> None:
        start_time = time.perf_counter()
        if not self._slots.try_acquire(slot_count):
            try:
                async with asyncio.timeout(max_wait_s):
                    await self._slots.acquire(slot_count)
            except TimeoutError:
                raise _build_overloaded_error() from None
        self._metrics.observe_stage("admission", time.perf_counter() - start_time)


def _check_body_size(body_bytes: int, code: str, flag: str, limit_mib: int) -> None:
    if body_bytes > limit_mib * MIB:
        raise LimitExceededError(
            code, f"The request is over the limit of {limit_mib} MiB. Send less at a time, or raise {flag}."
        )


def _build_overloaded_error() -> OverloadedError:
    return OverloadedError("overloaded", "The server is at its limit of concurrent requests. Retry.")
