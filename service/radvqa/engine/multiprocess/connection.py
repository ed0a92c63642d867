"""A client's connection to one core process. It ends with that process."""

import itertools
import os
import socket
import threading
import time
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

from radvqa.engine.messages import CoreStats
from radvqa.engine.multiprocess.channel import Channel
from radvqa.engine.multiprocess.pixel_buffer import PixelBuffer
from radvqa.engine.multiprocess.protocol import Call, CallResult, CancelCall, Operation, RunInput
from radvqa.errors import Unavailable


def build_restarting_error() -> Unavailable:
    return Unavailable("engine_restarting", "The engine core is restarting. Send the request again.")


class CoreConnection:
    """Each connection has its own pixel buffer and call ids, so no result can reach another call.

    Attributes:
        model_keys: The client's models that this core has loaded.
    """

    def __init__(self, rendezvous: socket.socket) -> None:
        self.model_keys: set[int] = set()
        self.pixel_buffer, buffer_descriptor = PixelBuffer.create()
        client_end, core_end = socket.socketpair()
        with core_end:
            socket.send_fds(rendezvous, [b"\0"], [core_end.fileno(), buffer_descriptor])
        os.close(buffer_descriptor)
        self.channel = Channel(client_end)
        self._call_ids = itertools.count()
        self._pending_calls: dict[int, tuple[Operation, Future[Any]]] = {}
        self._is_closed = False
        self._lock = threading.Lock()
        self._stats, self._stats_time = CoreStats(0, 0.0, is_healthy=True), time.monotonic()

    def call(self, operation: Operation) -> Future[Any]:
        call_id, future = next(self._call_ids), Future[Any]()
        future.add_done_callback(partial(self._forward_cancellation, call_id))
        with self._lock:
            if self._is_closed:
                raise build_restarting_error()
            self._pending_calls[call_id] = operation, future
        self.channel.send(Call(call_id, operation))
        return future

    def get_stats(self) -> CoreStats:
        """Return the core's last report. A core that stops reporting counts as running one long batch."""
        silence_s = time.monotonic() - self._stats_time
        return replace(self._stats, longest_batch_s=self._stats.longest_batch_s + silence_s)

    def receive_results(self) -> None:
        """Complete calls until the connection ends, and then fail those that remain."""
        for message in self.channel.exchange_messages():
            if isinstance(message, CoreStats):
                self._stats, self._stats_time = message, time.monotonic()
            else:
                self._complete_call(message)
        with self._lock:
            self._is_closed = True
        for call_id in list(self._pending_calls):
            self._complete_call(CallResult(call_id, error=build_restarting_error()))

    def _complete_call(self, result: CallResult) -> None:
        operation, future = self._pending_calls.pop(result.call_id)
        if isinstance(operation, RunInput):
            self.pixel_buffer.free_regions(operation.regions.values())
        if future.set_running_or_notify_cancel():
            if result.error is None:
                future.set_result(result.value)
            else:
                future.set_exception(result.error)

    def _forward_cancellation(self, call_id: int, future: Future[Any]) -> None:
        if future.cancelled():
            self.channel.send(CancelCall(call_id))
