"""A real `radvqa serve` process on a free loopback port."""

import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

TIMEOUT_S = 120
QUESTION = "what imaging modality is this?"


@dataclass
class ServerProcess:
    url: str
    process: subprocess.Popen
    log_path: Path
    http: httpx.Client

    @property
    def port(self):
        return httpx.URL(self.url).port

    @property
    def grpc_address(self):
        return next(line["grpc_address"] for line in self.read_log() if line["event"] == "ready")

    def ask(self, image, *questions, headers=None, **fields):
        data = {"question": list(questions or [QUESTION]), **fields}
        return self.http.post("/v1/answer", files={"image": ("scan", image)}, data=data, headers=headers)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), TIMEOUT_S)

    def begin_post(self, *headers, path="/v1/answer?question=what+plane+is+this"):
        """Open a socket and send the headers of a raw image upload, without its body."""
        connection = self.connect()
        lines = [f"POST {path} HTTP/1.1", "Host: localhost", "Content-Type: image/png", *headers, "", ""]
        connection.sendall("\r\n".join(lines).encode())
        return connection

    def list_decoders(self):
        descendants = psutil.Process(self.process.pid).children(recursive=True)
        return [process for process in descendants if not process.name().startswith("radvqa-")]

    def list_children(self, name):
        """Return the live children that have this name: radvqa-api or radvqa-core."""
        children = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if child.name() == name and child.status() != psutil.STATUS_ZOMBIE:
                    children.append(child)
        return children

    def suspend_decoders(self):
        return suspend_processes(self.list_decoders())

    def suspend_process(self):
        return suspend_processes([psutil.Process(self.process.pid)])

    def count_admitted(self):
        """Return the number of requests that have passed admission."""
        return self.read_metric("radvqa_stage_duration_seconds_count", stage="admission")

    def measure_memory_mib(self):
        """Return the resident set size of the main process."""
        return psutil.Process(self.process.pid).memory_info().rss / 2**20

    def read_log(self):
        complete_lines = self.log_path.read_text().split("\n")[:-1]
        return [json.loads(line) for line in complete_lines]

    def read_metric(self, name, **labels):
        """Sum the samples that have these labels. Fails when there is none."""
        return sum_metric(self.http.get("/metrics").text, name, **labels)

    def has_metric(self, name, **labels):
        return bool(parse_samples(self.http.get("/metrics").text, name, **labels))


def parse_samples(exposition, name, **labels):
    """Return the samples of metric `name` that have these labels."""
    lines = "".join(line for line in exposition.splitlines(keepends=True) if line.startswith(name))
    samples = [sample for family in text_string_to_metric_families(lines) for sample in family.samples]
    return [sample for sample in samples if sample.name == name and labels.items() <= sample.labels.items()]


def sum_metric(exposition, name, **labels):
    samples = parse_samples(exposition, name, **labels)
    assert samples, f"/metrics has no sample of {name} with labels {labels}"
    return sum(sample.value for sample in samples)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_s=TIMEOUT_S):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_s} s"
        time.sleep(0.05)
    return result


@contextmanager
def run_server(*flags, env=None, wrapper=(), program=("-m", "radvqa"), cwd=None):
    with tempfile.TemporaryDirectory() as log_directory:
        log_path = Path(log_directory) / "server.log"
        defaults = {"RADVQA_PORT": "0", "RADVQA_DEVICE": "cpu", "RADVQA_DRAIN_S": "0", "RADVQA_WORKERS": "1"}
        with log_path.open("wb") as log:
            process = subprocess.Popen(
                [*wrapper, sys.executable, *program, "serve", *map(str, flags)],
                env={**os.environ, **defaults, **(env or {})},
                cwd=cwd,
                stdout=log,
                stderr=log,
            )
        try:
            url = wait_until(lambda: _read_announced_url(process, log_path))
            with httpx.Client(base_url=url, timeout=TIMEOUT_S, trust_env=False) as client:
                yield ServerProcess(url, process, log_path, client)
        finally:
            process.terminate()
            try:
                process.wait(TIMEOUT_S)
            finally:
                process.kill()


def _read_announced_url(process, log_path):
    has_ended = process.poll() is not None
    log = log_path.read_text()
    assert not has_ended, f"the server did not start:\n{log}"
    ready = [line for line in log.split("\n")[:-1] if '"event": "ready"' in line]
    return ready and json.loads(ready[0])["url"]


def assert_problem(response, status, code):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    problem = response.json()
    assert (problem["status"], problem["code"]) == (status, code)
    assert problem["title"] and problem["detail"]
    assert problem["request_id"] == response.headers["x-request-id"]
    return problem


def read_response(connection):
    """Read the next HTTP response from a raw socket."""
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())


@contextmanager
def suspend_processes(processes):
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()
