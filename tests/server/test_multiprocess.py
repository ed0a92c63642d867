"""`radvqa serve --workers 2`, with real processes. The tests share one server, and run in order."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
import tritonclient.grpc as triton

from radvqa.engine import Engine
from radvqa.errors import InvalidInputError
from radvqa.registry import Registry
from radvqa.server.launcher import choose_worker_count
from radvqa.server.settings import MIB, Settings
from radvqa.utils.memory import HAS_MEMFD
from support.release import RELEASED_BUNDLE, RELEASED_IMAGES
from support.server import (
    TIMEOUT_S,
    assert_problem,
    parse_samples,
    read_response,
    run_server,
    suspend_processes,
    wait_until,
)

pytestmark = pytest.mark.skipif(not HAS_MEMFD, reason="--workers needs memfd_create")

QUESTION = "what is abnormal in the image?"
MAX_REQUESTS, MAX_WAITING = 1, 1
ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=None)
IMAGES = [path.read_bytes() for path in sorted(RELEASED_IMAGES.iterdir())]


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    registry = Registry(tmp_path_factory.mktemp("registry"))
    for name in ("blue", "green", "red"):
        registry.publish(RELEASED_BUNDLE, name)
    registry.promote("blue:1")
    return registry


@pytest.fixture(scope="module")
def audit_file(tmp_path_factory):
    return tmp_path_factory.mktemp("audit") / "audit.jsonl"


@pytest.fixture(scope="module")
def server(registry, audit_file, run_faulty_server):
    settings = {
        "workers": 2,
        "decoders": 1,
        "registry": registry.root,
        "grpc-port": 0,
        "audit-file": audit_file,
        "max-requests": MAX_REQUESTS,
        "max-waiting": MAX_WAITING,
        "max-upload-mib": 8,
        "upload-memory-mib": 8,
    }
    timeouts = [f"--{name}={TIMEOUT_S}" for name in ("max-wait-s", "deadline-s", "upload-stall-s")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RADVQA_AUDIT_KEY", "audit key")
        with run_faulty_server(
            *(f"--{name}={value}" for name, value in settings.items()), *timeouts
        ) as server:
            yield server


@pytest.fixture
def workers(server):
    """For each API process, a `ServerProcess` whose connection that process has accepted."""
    wait_until(lambda: len(server.list_children("radvqa-api")) == 2)
    processes = server.list_children("radvqa-api")
    with ExitStack() as stack:
        workers = []
        for process, other_process in zip(processes, reversed(processes), strict=True):
            client = stack.enter_context(
                httpx.Client(base_url=server.url, timeout=TIMEOUT_S, trust_env=False, limits=ONE_CONNECTION)
            )
            with pause_accepting(other_process):
                wait_until(lambda client=client: client.get("/readyz").is_success)
            workers.append(replace(server, process=process, http=client))
        yield workers


@contextmanager
def pause_accepting(process):
    with suspend_processes([process]):
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
        yield


@pytest.fixture
def executor():
    with ThreadPoolExecutor(8) as executor:
        yield executor


def count_events(server, event):
    return sum(line["event"] == event for line in server.read_log())


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def block_request(inject_fault, fault_directory, executor):
    @contextmanager
    def block(worker):
        """Yield the future of a request to `worker`, which the engine core runs until the block ends."""
        (fault_directory / "batches").write_text("")
        with inject_fault("block") as image:
            future = executor.submit(worker.ask, image, QUESTION)
            wait_until((fault_directory / "batches").read_text)
            yield future

    return block


@pytest.mark.parametrize(
    ("core_count", "device", "expected_count"),
    [(2, "cpu", 1), (2, "cuda", 1), (4, "cpu", 1), (16, "cpu", 4), (16, "cuda", 8), (256, "cuda", 16)],
)
def test_worker_count_by_default_follows_cores_and_device(core_count, device, expected_count):
    assert choose_worker_count(Settings(device=device), core_count) == expected_count


def test_worker_count_without_memfd_is_one_and_more_is_refused(monkeypatch):
    monkeypatch.setattr("radvqa.server.launcher.HAS_MEMFD", False)

    assert choose_worker_count(Settings(device="cuda"), 16) == 1
    with pytest.raises(InvalidInputError, match="memfd_create"):
        choose_worker_count(Settings(worker_count=2), 16)


def test_startup_loads_model_once_and_logs_ready_once(server):
    assert (count_events(server, "model_loaded"), count_events(server, "ready")) == (1, 1)
    assert server.read_metric("radvqa_model_loads_total", outcome="loaded") == 1
    (core,) = server.list_children("radvqa-core")
    assert Path(f"/proc/{core.pid}/maps").read_text().count("/memfd:radvqa-pixels") == 2


def test_concurrent_answers_equal_in_process_answers(workers, registry, executor):
    version = registry.resolve()
    engine = Engine(version.directory, version.id, "cpu")
    expected = [
        engine.ask(image, QUESTION, heat_map=True).model_dump(mode="json")["answers"] for image in IMAGES
    ]

    assert len({str(answers[0]["candidates"]) for answers in expected}) == len(IMAGES)

    def ask_all(worker):
        return [worker.ask(image, QUESTION, heat_map=True).json()["answers"] for image in IMAGES]

    assert list(executor.map(ask_all, workers)) == [expected, expected]


def test_metrics_and_audit_cover_all_processes(workers, audit_file):
    def count_answered(worker):
        return worker.read_metric("radvqa_http_requests_total", route="/v1/answer", status="200")

    initial_count = count_answered(workers[0])
    request_ids = [worker.ask(IMAGES[0], QUESTION).json()["request_id"] for worker in workers]
    assert workers[0].ask(IMAGES[0], QUESTION, model="red:1").is_success

    assert [count_answered(worker) for worker in workers] == [initial_count + 3] * 2
    assert workers[1].read_metric("radvqa_answers_total", model="red:1") == 1
    exposition = workers[1].http.get("/metrics").text
    assert [sample.labels["alias"] for sample in parse_samples(exposition, "radvqa_model_info")] == [
        "production",
        "pinned",
    ]
    assert workers[1].read_metric("process_resident_memory_bytes") > workers[1].process.memory_info().rss
    records = [json.loads(line) for line in audit_file.read_text().splitlines()]
    assert [record["request_id"] for record in records[-3:-1]] == request_ids


def test_admission_limits_are_shared(server, workers, block_request, executor):
    first, second = workers
    with block_request(first) as blocked:
        admitted_count = second.count_admitted()
        waiting = executor.submit(second.ask, IMAGES[0], QUESTION)
        wait_until(lambda: server.read_metric("radvqa_requests_in_flight") == MAX_REQUESTS + MAX_WAITING)

        assert_problem(server.ask(IMAGES[0], QUESTION), 429, "overloaded")
        assert server.count_admitted() == admitted_count
    assert blocked.result().is_success and waiting.result().is_success


def test_upload_memory_is_shared_and_killed_process_returns_it(server, workers):
    first, second = workers
    with pause_accepting(second.process):
        upload = server.begin_post(f"Content-Length: {8 * MIB}")
        upload.sendall(bytes(7 * MIB))
        wait_until(lambda: first.read_metric("radvqa_upload_bytes") == 7 * MIB)
    with upload:
        assert_problem(second.ask(bytes(2 * MIB)), 429, "upload_memory_full")

        first.process.kill()

        wait_until(lambda: second.read_metric("radvqa_upload_bytes") == 0)


def test_killed_api_process_is_replaced_and_returns_its_slot(server, workers, block_request):
    first, second = workers
    decoders = first.process.children()
    with block_request(first) as blocked:
        admitted_count = second.count_admitted()

        first.process.kill()

        assert isinstance(blocked.exception(), httpx.TransportError)
        wait_until(lambda: second.read_metric("radvqa_requests_in_flight") == 0)
    assert second.ask(IMAGES[0], QUESTION).is_success
    assert second.count_admitted() == admitted_count + 1
    wait_until(lambda: len(server.list_children("radvqa-api")) == 2)
    wait_until(lambda: not any(map(is_running, decoders)))


def test_killed_core_fails_request_retryably_and_is_replaced(server, workers, block_request):
    expected = workers[0].ask(IMAGES[0], QUESTION).json()["answers"]
    (core,) = server.list_children("radvqa-core")
    with block_request(workers[0]) as blocked:
        core.kill()

        assert_problem(blocked.result(), 503, "engine_restarting")
        assert "Retry-After" in blocked.result().headers
    for worker in workers:
        wait_until(lambda worker=worker: worker.ask(IMAGES[1], QUESTION).is_success)
        assert worker.ask(IMAGES[0], QUESTION).json()["answers"] == expected


def test_sticky_device_error_restarts_core(server, workers, inject_fault):
    (core,) = server.list_children("radvqa-core")
    with inject_fault("fail-device") as image:
        assert_problem(workers[0].ask(image, QUESTION), 503, "device_failed")

    wait_until(lambda: not is_running(core))
    wait_until(
        lambda: workers[0].ask(IMAGES[0], QUESTION).is_success and workers[0].http.get("/healthz").is_success
    )


def test_promotion_switches_all_processes_together(server, workers, registry):
    registry.promote("red:1", "shadow")
    registry.promote("green:1")

    wait_until(
        lambda: workers[0].ask(IMAGES[0], QUESTION).raise_for_status().json()["model"]["name"] == "green"
    )

    assert workers[1].ask(IMAGES[0], QUESTION).json()["model"]["name"] == "green"
    wait_until(lambda: server.read_metric("radvqa_shadow_answers_total", model="red:1", outcome="agree") >= 2)
    registry.clear("shadow")


def test_grpc_port_is_served_by_each_process_and_refused_to_second_server(server, workers):
    port = int(server.grpc_address.rpartition(":")[2])
    inputs = [triton.InferInput(name, [1], "BYTES") for name in ("image", "question")]
    for tensor, value in zip(inputs, (IMAGES[0], QUESTION.encode()), strict=True):
        tensor.set_data_from_numpy(np.array([value], object))

    with triton.InferenceServerClient(server.grpc_address) as client:
        assert client.infer("production", inputs).as_numpy("status").size == 1

    assert all(port in list_listening_ports(worker.process) for worker in workers)
    with pytest.raises(AssertionError, match="--grpc-port"), run_server("--workers=2", f"--grpc-port={port}"):
        pass


def test_sigterm_to_every_process_drains_and_leaves_none(server, workers):
    descendants = psutil.Process(server.process.pid).children(recursive=True)
    with server.begin_post(f"Content-Length: {len(IMAGES[0])}") as upload:
        wait_until(lambda: server.read_metric("radvqa_requests_in_flight") == 1)

        for process in (server.process, *descendants):  # As systemd does.
            process.send_signal(signal.SIGTERM)

        wait_until(lambda: not is_port_open(server.port))
        upload.sendall(IMAGES[0])
        assert read_response(upload).status_code == 200
    assert server.process.wait(TIMEOUT_S) == 0
    assert not any(map(is_running, descendants))
    assert (count_events(server, "draining"), count_events(server, "stopped")) == (1, 1)


def test_killed_supervisor_leaves_no_process(registry):
    with run_server("--workers=2", "--decoders=1", "--registry", registry.root) as server:
        descendants = psutil.Process(server.process.pid).children(recursive=True)

        server.process.kill()

        wait_until(lambda: not any(map(is_running, descendants)))


def test_corrupt_production_fails_startup_and_names_file(tmp_path):
    registry = Registry(tmp_path)
    version = registry.publish(RELEASED_BUNDLE, "blue")
    registry.promote("blue:1")
    (version.directory / "vocabulary.json").write_text("{}")

    with (
        pytest.raises(AssertionError, match=r"vocabulary\.json does not match its checksum"),
        run_server("--workers=2", "--registry", tmp_path),
    ):
        pass


def list_listening_ports(process):
    return [entry.laddr.port for entry in process.net_connections() if entry.status == psutil.CONN_LISTEN]


def is_port_open(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0
