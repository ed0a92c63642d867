"""Opens what the server needs, and runs it in this process or in several."""

import ipaddress
import logging
import math
import multiprocessing
import os
import signal
import socket
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, ProcessCollector

from radvqa.errors import InvalidInputError, Unavailable
from radvqa.registry import Registry
from radvqa.server.api_process import ServerResources, serve_api
from radvqa.server.audit import open_audit_log
from radvqa.server.auth import Authenticator
from radvqa.server.logs import log_event, log_lifecycle_event, write_logs
from radvqa.server.metrics import Metrics
from radvqa.server.settings import API_KEYS_VARIABLE, Settings, find_unknown_variables
from radvqa.server.shared_state import SharedState
from radvqa.utils.cpu import get_cpu_count
from radvqa.utils.memory import HAS_MEMFD

if TYPE_CHECKING:
    from radvqa.engine import EngineClient

LISTEN_BACKLOG = 2048
# Beside a GPU, an API process and its decoders fill two cores. On a CPU, the graphs take most of them.
CORES_PER_WORKER = {"cuda": 2, "cpu": 4}
MAX_DEFAULT_WORKER_COUNT = 16


def launch_server(settings: Settings) -> None:
    """Serve until a signal has drained the server. What can refuse to start runs before the slow parts."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    authenticator = Authenticator(os.environ.get(API_KEYS_VARIABLE, ""))
    registry = Registry(settings.registry)
    worker_count = choose_worker_count(settings, get_cpu_count())
    supervisor = None
    if worker_count > 1:
        from radvqa.server.supervisor import Supervisor

        supervisor = Supervisor(worker_count)
        metrics = supervisor.create_metrics()
    else:
        metrics = Metrics(CollectorRegistry())
        ProcessCollector(registry=metrics.registry)

    with write_logs(settings.log_level, metrics.dropped_log_lines.inc):
        if names := find_unknown_variables(os.environ):
            log_event(logging.WARNING, "unknown_variables", names=names, detail="See `radvqa serve --help`.")
        with _open_listener(settings, authenticator) as listener:
            audit_log = open_audit_log(settings.audit_file) if settings.audit_file else None
            resources = ServerResources(settings, worker_count, authenticator, registry, listener, audit_log)
            if supervisor:
                supervisor.run(resources)
            else:
                serve_api(resources, SharedState(), metrics, _create_in_process_client, log_lifecycle_event)


def choose_worker_count(settings: Settings, core_count: int) -> int:
    """Return the number of API processes: `--workers`, or else what suits the cores and the device."""
    if not HAS_MEMFD:
        if settings.worker_count not in (None, 1):
            raise InvalidInputError(
                "bad_setting",
                "--workers above 1 needs Linux's memfd_create, to share pixels without writing them to a "
                "file, and this system lacks it. Leave out --workers, or run several servers behind a proxy.",
            )
        return 1
    if settings.worker_count:
        return settings.worker_count
    if core_count <= 2:
        return 1
    device = settings.device
    if device == "auto":
        # In a child, because a process that has initialized CUDA cannot pass it on through fork.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
            device = "cpu" if executor.submit(_require_cuda).exception() else "cuda"
    return min(math.ceil(core_count / CORES_PER_WORKER[device]), MAX_DEFAULT_WORKER_COUNT)


def _require_cuda() -> None:
    from radvqa.engine.cuda_runtime import require_cuda

    require_cuda()


def _create_in_process_client() -> EngineClient:
    from radvqa.engine import InProcessClient

    return InProcessClient()


def _open_listener(settings: Settings, authenticator: Authenticator) -> socket.socket:
    try:
        candidates = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, *_, address = min(candidates, key=lambda candidate: candidate[0] != socket.AF_INET)
        if not (authenticator.has_keys or settings.no_auth or ipaddress.ip_address(address[0]).is_loopback):
            raise InvalidInputError(
                "keys_required",
                f"On {settings.host} other machines can reach the server, so it needs API keys. "
                f"Set {API_KEYS_VARIABLE}=name:key, or give --no-auth if a proxy authenticates requests.",
            )
        listener = socket.create_server(address, family=family, backlog=LISTEN_BACKLOG)
    except OSError as error:
        raise Unavailable(
            "cannot_listen",
            f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. "
            "Choose another --host or --port.",
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
