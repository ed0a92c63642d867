"""The event loop's access to the decoder processes, where all parsing of a caller's file happens."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack

from radvqa.errors import RadvqaError
from radvqa.imaging import DecoderPool, PreprocessedImage, estimate_decode_bytes
from radvqa.imaging.preprocessing import Preprocessing
from radvqa.imaging.sources import share_buffer
from radvqa.server.semaphore import WeightedSemaphore
from radvqa.server.settings import MIB, Settings
from radvqa.server.shared_state import SharedState
from radvqa.studies import Series, StudyLimits, StudyUpload, decode_sample, scan_study
from radvqa.utils.cpu import get_cpu_count

MIN_DECODER_COUNT = 2  # So that one hung decoder blocks nothing else.
MAX_DECODER_COUNT = 12  # More would outrun one event loop.
MAX_COPIED_FILE_BYTES = MIB
SMALL_DECODE_BYTES = 32 * MIB
LARGE_DECODE_BUDGET_BYTES = 768 * MIB


def choose_decoder_count(device: str, api_process_count: int) -> int:
    """Size one API process's pool. Decoding is much of the CPU's work beside a GPU, and a tenth without."""
    count = get_cpu_count() - 2 if device == "cuda" else get_cpu_count() // 4
    return max(MIN_DECODER_COUNT, min(count // api_process_count, MAX_DECODER_COUNT))


class DecodeScheduler:
    """Admits calls to the pool by the memory that they need.

    Large decodes share the server's memory budget, and leave one decoder free for the small ones.
    """

    def __init__(self, settings: Settings, state: SharedState) -> None:
        self._settings = settings
        self._budget = WeightedSemaphore(LARGE_DECODE_BUDGET_BYTES, state, state.decode_budget)

    def start(self, worker_count: int) -> None:
        self._pool = DecoderPool(worker_count, self._settings.decode_timeout_s)
        self._large_decoders = asyncio.Semaphore(max(worker_count - 1, 1))
        self._study_threads = ThreadPoolExecutor(worker_count)  # Each feeds one study's calls to the pool.

    def stop(self) -> None:
        self._study_threads.shutdown(wait=False, cancel_futures=True)
        self._pool.close()

    def resize(self, worker_count: int) -> None:
        """Restart with `worker_count` processes, before the first request."""
        if worker_count != self._pool.worker_count:
            self.stop()
            self.start(worker_count)

    async def decode_file[Result](
        self, function: Callable[..., Result], data: bytes, *arguments: object
    ) -> Result:
        """Call `function(source, *arguments)` in a decoder, which reads a large file by ranges."""
        source = share_buffer(data) if len(data) > MAX_COPIED_FILE_BYTES else data
        return await self.run_call(estimate_decode_bytes(data), function, source, *arguments)

    async def run_call[Result](
        self, peak_bytes: int, function: Callable[..., Result], *arguments: object
    ) -> Result:
        """Call a module-level function in a decoder, once there is room for its estimated `peak_bytes`."""
        return await self._run_admitted(peak_bytes, lambda: self._pool.submit(function, *arguments))

    async def scan_study(self, upload: StudyUpload) -> list[Series]:
        """Group the files into series. Closing `upload` ends a scan whose request was cancelled."""
        limits = StudyLimits(max_bytes=self._settings.max_study_mib * MIB)
        return await asyncio.wrap_future(
            self._study_threads.submit(scan_study, upload.files, self._pool, limits)
        )

    async def decode_sample(
        self, series: Series, preprocessings: Sequence[Preprocessing]
    ) -> list[PreprocessedImage | RadvqaError]:
        """Decode the sampled frames of `series`, one file at a time if they are large."""
        max_parallel = 1 if series.decode_bytes > SMALL_DECODE_BYTES else None
        return await self._run_admitted(
            series.decode_bytes,
            lambda: self._study_threads.submit(
                decode_sample, series, preprocessings, self._pool, max_parallel
            ),
        )

    async def _run_admitted[Result](
        self, peak_bytes: int, start_work: Callable[[], Future[Result]]
    ) -> Result:
        if peak_bytes <= SMALL_DECODE_BYTES:
            return await asyncio.wrap_future(start_work())
        with ExitStack() as stack:
            await self._large_decoders.acquire()
            stack.callback(self._large_decoders.release)
            await self._budget.acquire(peak_bytes)
            stack.callback(self._budget.release, peak_bytes)
            loop, future = asyncio.get_running_loop(), start_work()
            # Running work outlives a cancelled request, so the end of the work releases both.
            reservations = stack.pop_all()
        future.add_done_callback(lambda _: loop.call_soon_threadsafe(reservations.close))
        return await asyncio.wrap_future(future)
