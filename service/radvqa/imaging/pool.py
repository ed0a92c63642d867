"""Decoding in worker processes, so that native code that hangs or aborts fails only one call."""

import asyncio
import math
import os
import pickle
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import LifoQueue
from typing import Self, cast

from radvqa.errors import InvalidInputError, RadvqaError, Unavailable
from radvqa.imaging.preprocessing import Preprocessing
from radvqa.imaging.reader import decode_image
from radvqa.imaging.sources import FileSource
from radvqa.imaging.types import DEFAULT_OPTIONS, PreprocessedImage, ReadOptions
from radvqa.imaging.worker import CallResult, Channel, ReadRequest

DECODE_TIMEOUT_S = 120
START_TIMEOUT_S = 60
WATCHDOG_INTERVAL_S = 0.2
# Holds a resized image, so that a worker returns it in one write.
PIPE_BYTES = 2**18
_WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # Otherwise glibc releases an image's memory after each call, and the next call faults it in again.
    "MALLOC_MMAP_THRESHOLD_": str(8 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(16 * 2**20),
}


class _WorkerExitedError(Exception):
    """The process exited during a call, because of its input or because something killed it."""


class _Worker:
    """One process, used by one thread at a time, and replaced when it exits."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self.deadline = math.inf
        self._start()

    def call[Result](self, function: Callable[..., Result], arguments: tuple[object, ...]) -> Result:
        # One exit may be the OOM killer's or an operator's doing. Only a second one implicates the input.
        for _ in range(2):
            with suppress(_WorkerExitedError):
                value, error = self._try_call(function, arguments)
                if error is not None:
                    raise error
                return cast(Result, value)
        raise InvalidInputError(
            "damaged_image", "The image is damaged: it stopped its decoder twice. Export it again."
        )

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self._channel.reader.close()
        with suppress(OSError):
            self._channel.writer.close()

    def _start(self) -> None:
        # Not multiprocessing: that imports the caller's main module again and starts a tracker process.
        program = f"from radvqa.imaging.worker import serve_calls; serve_calls({int(self._timeout_s) + 2})"
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pipesize=PIPE_BYTES,
            env={**os.environ, **_WORKER_ENVIRONMENT, "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        assert self.process.stdin and self.process.stdout
        self._channel = Channel(self.process.stdout, self.process.stdin)
        self._is_ready = False

    def _restart(self) -> None:
        self.deadline = math.inf
        self.stop()
        self._start()

    def _try_call(self, function: Callable[..., object], arguments: tuple[object, ...]) -> CallResult:
        if self.process.poll() is not None:
            self._restart()
        try:
            return self._exchange_messages(function, arguments)
        except BaseException as cause:
            exit_error = self._build_exit_error()
            self._restart()
            if isinstance(cause, EOFError | OSError | pickle.UnpicklingError):
                raise exit_error from None
            raise
        finally:
            self.deadline = math.inf
            self._channel.storages.clear()

    def _exchange_messages(
        self, function: Callable[..., object], arguments: tuple[object, ...]
    ) -> CallResult:
        channel = self._channel
        if not self._is_ready:
            self.deadline = time.monotonic() + START_TIMEOUT_S
            self._is_ready = channel.receive() == "ready"
        self.deadline = time.monotonic() + self._timeout_s
        channel.send((function, arguments))
        while isinstance(message := channel.receive(), ReadRequest):
            channel.send(channel.storages[message.storage_id].read_range(message.offset, message.length))
        return cast(CallResult, message)

    def _build_exit_error(self) -> Exception:
        if not self._is_ready:
            return Unavailable("decoder_unavailable", "A decoder process did not start. Try again.")
        if time.monotonic() >= self.deadline:
            return InvalidInputError(
                "decode_timeout", f"The image was not decoded within {self._timeout_s:g} s. Export it again."
            )
        return _WorkerExitedError()


class DecoderPool:
    """Runs module-level functions in worker processes, for any number of threads and coroutines.

    Args:
        workers: The number of processes.
        timeout_s: The time limit of one call, counted from when a worker takes it.
    """

    def __init__(self, workers: int, timeout_s: float = DECODE_TIMEOUT_S) -> None:
        self.worker_count = workers
        self._workers = [_Worker(timeout_s) for _ in range(workers)]
        # Last in, first out: under light load one worker stays warm, and the others never import pydicom.
        self._idle_workers: LifoQueue[_Worker] = LifoQueue()
        for worker in self._workers:
            self._idle_workers.put(worker)
        self._executor = ThreadPoolExecutor(workers, "decoder-call")
        self._closed = threading.Event()
        threading.Thread(target=self._kill_overdue_workers, name="decoder-watchdog", daemon=True).start()

    def decode(
        self,
        source: FileSource,
        preprocessings: Iterable[Preprocessing],
        options: ReadOptions = DEFAULT_OPTIONS,
    ) -> PreprocessedImage:
        """Run `decode_image` in a worker."""
        return self.call(decode_image, source, preprocessings, options)

    def call[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        """Run `function` in a worker and wait for its result. It runs again if the worker exits meanwhile."""
        worker = self._idle_workers.get()
        try:
            self._check_open()
            return worker.call(function, arguments)
        finally:
            self._idle_workers.put(worker)

    def submit[Result](self, function: Callable[..., Result], *arguments: object) -> Future[Result]:
        """Queue a `call` and return its future."""
        self._check_open()
        # The executor keeps a cancelled call in its queue, and must not keep an upload alive with it.
        pending_arguments = [arguments]
        future = self._executor.submit(lambda: self.call(function, *pending_arguments.pop()))
        future.add_done_callback(lambda _: pending_arguments.clear())
        return future

    async def call_async[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        """Await a `call`. Cancellation drops it unless a worker has taken it."""
        return await asyncio.wrap_future(self.submit(function, *arguments))

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], prefetch_count: int | None = None
    ) -> Generator[Result | RadvqaError]:
        """Yield in order `function(item)`, or the error that the item caused.

        At most `prefetch_count` calls, by default two for each worker, are pending at a time.
        `Unavailable` is raised, because no item causes it.
        """
        futures: deque[Future[Result]] = deque()
        try:
            for item in items:
                futures.append(self.submit(function, item))
                if len(futures) >= (prefetch_count or 2 * self.worker_count):
                    yield _get_result_or_error(futures.popleft())
            while futures:
                yield _get_result_or_error(futures.popleft())
        finally:
            for future in futures:
                future.cancel()

    def close(self) -> None:
        """Cancel the queued calls, wait for the running ones, and stop the workers."""
        self._executor.shutdown(cancel_futures=True)
        workers = [self._idle_workers.get() for _ in self._workers]
        self._closed.set()
        for worker in workers:
            worker.stop()
            self._idle_workers.put(worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise Unavailable("decoder_unavailable", "The decoders have been shut down. Try again.")

    def _kill_overdue_workers(self) -> None:
        while not self._closed.wait(WATCHDOG_INTERVAL_S):
            for worker in self._workers:
                if time.monotonic() >= worker.deadline:
                    worker.process.kill()


def _get_result_or_error[Result](future: Future[Result]) -> Result | RadvqaError:
    try:
        return future.result()
    except Unavailable:
        raise
    except RadvqaError as error:
        return error
