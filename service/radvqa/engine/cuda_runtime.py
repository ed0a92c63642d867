"""The process's use of CUDA: whether it works, and the threads that make every run.

ONNX Runtime keeps a captured CUDA graph for the thread that captured it, and it captures in global mode,
in which another thread's allocation or copy aborts the capture. So a session belongs to one lane, which is
a thread, and a capture first stops the other lanes.
"""

import contextlib
import ctypes
import io
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from queue import SimpleQueue
from typing import Any

import onnxruntime as ort

from radvqa.engine.sessions import FATAL_SEVERITY
from radvqa.errors import DeviceFailedError, Unavailable

PROVIDER = "CUDAExecutionProvider"
# Each lane has its own sessions and streams, so one lane's copies overlap the other's kernels.
LANE_COUNT = 2


def build_cuda_error(cause: str) -> Unavailable:
    return Unavailable("cuda_unavailable", f"CUDA cannot be used: {cause}.")


@cache
def _load_driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def require_cuda() -> None:
    """Raise `Unavailable`, which names what is missing, unless there is a GPU and a provider for it."""
    if PROVIDER not in ort.get_available_providers():
        raise build_cuda_error("this platform's ONNX Runtime has no CUDA provider")
    try:
        driver = _load_driver()
    except OSError:
        raise build_cuda_error("no NVIDIA driver is installed") from None
    if driver.cuInit(0) != 0:
        raise build_cuda_error("the NVIDIA driver finds no GPU")
    _preload_libraries()


@cache
def _preload_libraries() -> None:
    # Both would report each missing library. The one report is the `Unavailable` of the first session.
    ort.set_default_logger_severity(FATAL_SEVERITY)
    with contextlib.redirect_stdout(io.StringIO()):
        ort.preload_dlls()


def raise_if_device_failed() -> None:
    """Raise `DeviceFailedError` if the calling lane's CUDA context has a sticky error, such as 700 or 719."""
    if status := _load_driver().cuCtxSynchronize():
        raise DeviceFailedError(
            "device_failed", f"The GPU failed with CUDA error {status}, and the process must restart."
        )


class Lanes:
    """The threads that make CUDA calls. Each runs its calls in order."""

    def __init__(self) -> None:
        # Held while sessions are created, which makes CUDA calls on the loading thread, and captured.
        self.load_lock = threading.Lock()
        self._calls = [SimpleQueue[tuple[Callable[[], Any], Future[Any]]]() for _ in range(LANE_COUNT)]
        self._idle_lanes = SimpleQueue[int]()

    def start(self) -> None:
        for lane in range(LANE_COUNT):
            threading.Thread(target=self._run_lane, args=[lane], name="radvqa-cuda", daemon=True).start()
            self._idle_lanes.put(lane)

    def submit[T](self, lane: int, function: Callable[[], T]) -> Future[T]:
        """Queue a call on a lane. It takes no lock, so a finalizer may call it."""
        future = Future[T]()
        self._calls[lane].put((function, future))
        return future

    def call_on_idle_lane[T](self, function: Callable[[int], T]) -> T:
        """Return `function(lane)`, called on the first lane that no other such call occupies."""
        lane = self._idle_lanes.get()
        try:
            return self.submit(lane, lambda: function(lane)).result()
        finally:
            self._idle_lanes.put(lane)

    def call_exclusively[T](self, lane: int, function: Callable[[], T]) -> T:
        """Return `function()`, called on a lane while the others wait. The caller holds `load_lock`."""
        barrier = threading.Barrier(LANE_COUNT)

        def wait_for_call() -> None:
            barrier.wait()
            barrier.wait()

        def call() -> T:
            barrier.wait()
            try:
                return function()
            finally:
                barrier.wait()

        for other_lane in set(range(LANE_COUNT)) - {lane}:
            self.submit(other_lane, wait_for_call)
        return self.submit(lane, call).result()

    def _run_lane(self, lane: int) -> None:
        while True:
            # A call of its own, so that an idle lane holds no reference to an unloaded model.
            self._run_call(*self._calls[lane].get())

    @staticmethod
    def _run_call[T](function: Callable[[], T], future: Future[T]) -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)


_start_lock = threading.Lock()


def get_lanes() -> Lanes:
    """Return the process's lanes, which start at the first call."""
    with _start_lock:
        return _start_lanes()


@cache
def _start_lanes() -> Lanes:
    lanes = Lanes()
    lanes.start()
    return lanes
