"""The parent of a server with several API processes and an engine core. It serves no request itself."""

import gc
import importlib
import logging
import multiprocessing
import os
import signal
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from radvqa.engine.multiprocess import CoreServer, MultiprocessClient, create_rendezvous
from radvqa.errors import RadvqaError, Unavailable
from radvqa.server.api_process import ServerResources, serve_api
from radvqa.server.errors import build_grpc_port_error
from radvqa.server.logs import log_event, log_lifecycle_event, write_logs
from radvqa.server.metrics import Metrics
from radvqa.server.processes import fork_process
from radvqa.server.shared_metrics import SharedRegistry, create_sample_files
from radvqa.server.shared_state import SharedState

API_PROCESS_NAME = "radvqa-api"
CORE_PROCESS_NAME = "radvqa-core"
MIN_RESTART_INTERVAL_S = 1
POLL_INTERVAL_S = 0.25
# Beyond a drain's own timeouts, how long an API process may take to exit before it is killed.
EXIT_MARGIN_S = 10

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class _LifecycleEvent(NamedTuple):
    process_index: int
    name: str
    fields: Mapping[str, object]


class Supervisor:
    """Starts the processes, replaces any that exits, and passes on the signals that stop the server.

    The process indices are those of the API processes from 0, then the core's, then the supervisor's.
    """

    def __init__(self, worker_count: int) -> None:
        self._worker_count = self._core_index = worker_count
        self._state = SharedState(worker_count + 2)
        self._state.process_index = worker_count + 1
        self._sample_files = create_sample_files(self._state.process_count)
        self._client_rendezvous, self._core_rendezvous = create_rendezvous()
        # It carries lifecycle events, errors and signals. Each is one small, and so atomic, write.
        self._message_reader, self._message_writer = multiprocessing.Pipe(duplex=False)
        self._processes: dict[int, BaseProcess] = {}
        self._next_start_times = dict.fromkeys(range(worker_count + 1), 0.0)
        self._reporters: dict[str, set[int]] = defaultdict(set)
        self._logged_events: set[str] = set()
        self._kill_time: float | None = None

    def create_metrics(self) -> Metrics:
        """Return the calling process's metrics."""
        self._state.process_id.own = os.getpid()
        return Metrics(SharedRegistry(self._sample_files, self._state))

    def run(self, resources: ServerResources) -> None:
        """Supervise until a signal has drained the server. Raises if it fails before it is ready."""
        self._resources = self._reserve_grpc_port(resources)
        # What is imported before the fork is in memory once, and makes a replacement start quickly.
        importlib.import_module("radvqa.server.rest.app")
        gc.freeze()
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, lambda number, _: self._message_writer.send(signal.Signals(number)))
        try:
            while not self._is_drained():
                self._start_missing_processes()
                sentinels = [process.sentinel for process in self._processes.values()]
                wait([self._message_reader, *sentinels], POLL_INTERVAL_S)
                exited_indices = [index for index, child in self._processes.items() if not child.is_alive()]
                while self._message_reader.poll():
                    self._handle_message(self._message_reader.recv())
                for index in exited_indices:
                    self._handle_exit(index)
        finally:
            for process in self._processes.values():
                process.kill()
                process.join()

    def _reserve_grpc_port(self, resources: ServerResources) -> ServerResources:
        """Bind the port, without SO_REUSEPORT, so that the API processes share it with no other server."""
        if resources.settings.grpc_port is None:
            return resources
        host = resources.listener.getsockname()[0]
        self._grpc_reservation = socket.socket(resources.listener.family)
        self._grpc_reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            self._grpc_reservation.bind((host, resources.settings.grpc_port))
        except OSError:
            raise build_grpc_port_error(f"{host}:{resources.settings.grpc_port}") from None
        settings = replace(resources.settings, grpc_port=self._grpc_reservation.getsockname()[1])
        return replace(resources, settings=settings)

    def _list_api_processes(self) -> list[BaseProcess]:
        return [process for index, process in self._processes.items() if index != self._core_index]

    def _is_drained(self) -> bool:
        kill_time = self._kill_time
        return kill_time is not None and (not self._list_api_processes() or time.monotonic() > kill_time)

    def _start_missing_processes(self) -> None:
        for index, start_time in self._next_start_times.items():
            is_needed = self._kill_time is None or index == self._core_index
            if is_needed and index not in self._processes and time.monotonic() >= start_time:
                self._next_start_times[index] = time.monotonic() + MIN_RESTART_INTERVAL_S
                self._processes[index] = fork_process(self._get_name(index), partial(self._run_child, index))

    def _get_name(self, process_index: int) -> str:
        return CORE_PROCESS_NAME if process_index == self._core_index else API_PROCESS_NAME

    def _handle_message(self, message: signal.Signals | RadvqaError | _LifecycleEvent) -> None:
        match message:
            case signal.Signals():
                self._drain_api_processes(message)
            case RadvqaError() if "ready" not in self._logged_events:
                raise message
            case RadvqaError():
                log_event(logging.ERROR, "process_not_started", detail=message.detail)
            case _LifecycleEvent(process_index, name, fields):
                self._reporters[name].add(process_index)
                if len(self._reporters[name]) == self._worker_count and name not in self._logged_events:
                    self._logged_events.add(name)
                    log_lifecycle_event(name, fields)

    def _drain_api_processes(self, signal_number: int) -> None:
        settings = self._resources.settings
        if self._kill_time is None:
            self._kill_time = (
                time.monotonic() + settings.drain_s + settings.get_graceful_timeout_s() + EXIT_MARGIN_S
            )
        self._resources.listener.close()  # The port closes when the API processes close their copies.
        for process in self._list_api_processes():
            if process.pid and process.is_alive():
                os.kill(process.pid, signal_number)

    def _handle_exit(self, process_index: int) -> None:
        process, name = self._processes.pop(process_index), self._get_name(process_index)
        self._state.reset_process(process_index)
        times = os.times()
        self._state.exited_cpu_s.own = times.children_user + times.children_system
        if self._kill_time is not None and process_index != self._core_index:
            return
        if self._kill_time is None and "ready" not in self._logged_events:
            raise Unavailable(
                "process_failed", f"{name} exited with status {process.exitcode} while starting."
            )
        for reporters in self._reporters.values():
            reporters.discard(process_index)
        log_event(logging.ERROR, "process_exited", process=name, pid=process.pid, status=process.exitcode)

    def _run_child(self, process_index: int) -> None:
        """Run in a forked child, until it must exit."""
        is_core = process_index == self._core_index
        for signal_number in _STOP_SIGNALS:
            # The API processes need the core while they drain after a signal to every process.
            signal.signal(signal_number, signal.SIG_IGN if is_core else lambda *_: sys.exit(0))
        self._state.process_index = process_index
        metrics = self.create_metrics()
        with write_logs(self._resources.settings.log_level, metrics.dropped_log_lines.inc):
            try:
                if is_core:
                    self._resources.listener.close()
                    CoreServer(self._core_rendezvous).serve_until_failure()
                else:
                    create_client = partial(MultiprocessClient, self._client_rendezvous)
                    serve_api(self._resources, self._state, metrics, create_client, self._report_event)
            except RadvqaError as error:
                self._message_writer.send(error)
            except Exception as error:
                log_event(logging.ERROR, "fault", error=error)

    def _report_event(self, name: str, fields: Mapping[str, object]) -> None:
        self._message_writer.send(_LifecycleEvent(self._state.process_index, name, fields))
