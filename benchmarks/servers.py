"""Servers as child processes on loopback: their start, warm-up, memory and end."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import httpx
import psutil

from benchmarks.load import generate_load
from benchmarks.protocols import FORM_HEADERS, Endpoint, create_form_endpoint, encode_form
from benchmarks.workload import BenchmarkContext
from radvqa.registry import Registry, Version
from radvqa.utils.cpu import get_cpu_count

LOOPBACK = "127.0.0.1"
START_TIMEOUT_S = 300
# So that radvqa runs with its default settings, whatever the shell has set.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("RADVQA_")}


@dataclass(frozen=True)
class MemoryUsage:
    """Summed over a process tree. RSS counts a shared page in each process, and PSS once."""

    rss_mb: float
    pss_mb: float


@dataclass(frozen=True)
class Server:
    """A running server. `startup_s` is from its launch to its first answer."""

    url: str
    pid: int
    startup_s: float

    @property
    def endpoint(self) -> Endpoint:
        return create_form_endpoint(self.url)

    def open_client(self) -> httpx.Client:
        return httpx.Client(base_url=self.url, timeout=START_TIMEOUT_S, trust_env=False)

    def measure_memory(self) -> MemoryUsage:
        usages = [process.memory_full_info() for process in list_process_tree(self.pid)]
        return MemoryUsage(
            sum(usage.rss for usage in usages) / 1e6,
            sum(getattr(usage, "pss", usage.rss) for usage in usages) / 1e6,  # Only Linux has PSS.
        )


def list_process_tree(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def find_free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def create_registry(context: BenchmarkContext, model: Version) -> Path:
    """Return the root of a registry of the benchmark's own, in which `model` is in production."""
    root = context.temporary_directory / f"{model.id.name}-{model.id.version}"
    if not root.exists():
        registry = Registry(root, create=True)
        registry.promote(str(registry.publish(model.directory, model.id.name).id))
    return root


def run_radvqa(
    context: BenchmarkContext, *flags: str, model: Version | None = None, module: str = "radvqa"
) -> AbstractContextManager[Server]:
    registry = create_registry(context, model or context.model)
    return run_server(context, [module, "serve", f"--registry={registry}", *flags])


@contextmanager
def run_server(context: BenchmarkContext, module_and_flags: Sequence[str]) -> Iterator[Server]:
    """Yield a server that has been warmed up, and kill its process tree afterwards."""
    port = find_free_port()
    url = f"http://{LOOPBACK}:{port}"
    command = [sys.executable, "-m", *module_and_flags, f"--port={port}", f"--device={context.device}"]
    log_path = context.temporary_directory / "server.log"
    with (
        log_path.open("wb") as log,
        httpx.Client(base_url=url, headers=FORM_HEADERS, timeout=START_TIMEOUT_S, trust_env=False) as client,
    ):
        start_time = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=ENVIRONMENT, cwd=Path(__file__).parents[1]
        )
        try:
            while (status := _get_status(client, encode_form(context.requests[-1]))) != httpx.codes.OK:
                is_starting = status in (None, httpx.codes.SERVICE_UNAVAILABLE) and process.poll() is None
                if not is_starting or time.perf_counter() - start_time > START_TIMEOUT_S:
                    log_tail = log_path.read_text()[-3000:]
                    raise RuntimeError(f"{' '.join(command)} did not answer (status {status}):\n{log_tail}")
                time.sleep(0.05)
            server = Server(url, process.pid, time.perf_counter() - start_time)
            _warm_up_server(context, server)
            yield server
        finally:
            _kill_process_tree(process)


def _warm_up_server(context: BenchmarkContext, server: Server) -> None:
    """Reach every worker and both kinds of thread pool, with images from the end of the list."""
    for client_count in (2 * get_cpu_count(), 1):
        requests = cycle(reversed(context.requests))
        generate_load(server.endpoint, requests, client_count, context.duration_s / 5)


def _get_status(client: httpx.Client, body: bytes) -> int | None:
    try:
        # LitServe answers as soon as one worker is up, but is ready only when all are.
        readiness = client.get("/readyz")
        return (client.post("/v1/answer", content=body) if readiness.is_success else readiness).status_code
    except httpx.TransportError:
        return None


def _kill_process_tree(root: subprocess.Popen[bytes]) -> None:
    if root.poll() is None:
        for process in list_process_tree(root.pid):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    root.wait()
