"""The server's side of scheduling: batching, cancellation, the shadow and liveness, under injected faults."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import pytest

from radvqa.server.shadow import MAX_PENDING_COPIES
from radvqa.utils.cpu import get_cpu_count
from support.load import build_answer_request
from support.server import QUESTION, assert_problem, wait_until


@pytest.fixture(scope="module")
def faulty_server(registry, run_faulty_server):
    # The deadline is beyond any wait in these tests, so that it cannot pass for a cancellation.
    flags = ["--registry", registry.root, "--deadline-s", 600]
    with run_faulty_server(*flags) as server:
        yield server


@pytest.fixture
def clients():
    with ThreadPoolExecutor(5 * get_cpu_count()) as clients:
        yield clients


@pytest.fixture
def block_workers(faulty_server, fault_directory, inject_fault, clients):
    def count_batches():
        return len((fault_directory / "batches").read_text().splitlines())

    @contextmanager
    def block():
        (fault_directory / "batches").write_text("")
        with inject_fault("block") as image:
            for worker_count in range(1, get_cpu_count() + 1):
                clients.submit(faulty_server.ask, image)
                wait_until(lambda expected=worker_count: count_batches() == expected)
            yield

    return block


def test_queued_requests_are_batched_and_fail_independently(
    faulty_server, block_workers, inject_fault, clients, build_png
):
    widths = range(100, 100 + 3 * get_cpu_count())
    requests = []
    with inject_fault("raise Zq7Patient") as failing_image:
        with block_workers():
            for image in [failing_image, *map(build_png, widths)]:
                requests.append(clients.submit(faulty_server.ask, image))
                wait_until(lambda: faulty_server.read_metric("radvqa_queue_depth") == len(requests))
            assert faulty_server.http.get("/healthz").status_code == 200
        failed, *others = [request.result() for request in requests]

    assert_problem(failed, 500, "internal_error")
    assert [response.json()["image"]["width"] for response in others] == [*widths]


def test_disconnect_while_queued_removes_request(faulty_server, block_workers, radiology_png):
    def count_disconnects():
        return faulty_server.read_metric("radvqa_http_requests_total", route="/v1/answer", status="499")

    disconnect_count = count_disconnects()
    with block_workers():
        with faulty_server.connect() as connection:
            connection.sendall(build_answer_request(radiology_png))
            wait_until(lambda: faulty_server.read_metric("radvqa_queue_depth") == 1)

        wait_until(lambda: faulty_server.read_metric("radvqa_queue_depth") == 0, timeout_s=60)
        assert count_disconnects() == disconnect_count + 1


def test_stuck_shadow_delays_no_reply_and_has_bounded_backlog(faulty_server, registry, inject_fault):
    registry.promote("green:1", "shadow")
    wait_until(lambda: faulty_server.has_metric("radvqa_model_info", alias="shadow"))

    with inject_fault("block-shadow") as image:
        statuses = {faulty_server.ask(image).status_code for _ in range(MAX_PENDING_COPIES + 2)}
        registry.clear("shadow")

        assert statuses == {200}
        assert faulty_server.read_metric("radvqa_shadow_answers_total") == 0
        assert faulty_server.read_metric("radvqa_shadow_skipped_total", reason="busy") == 2
    wait_until(lambda: faulty_server.read_metric("radvqa_shadow_answers_total") == MAX_PENDING_COPIES)


def test_fault_log_has_stack_without_message(faulty_server, inject_fault):
    with inject_fault("raise Zq7Patient") as image:
        response = faulty_server.ask(image)

    def find_faults():
        lines = faulty_server.read_log()
        return [line for line in lines if "error" in line and response.json()["request_id"] in line.values()]

    [fault] = wait_until(find_faults)
    assert fault["error"] == "ValueError" and "faulty_engine.py" in fault["stack"][-1]
    assert {line.get("logger") for line in faulty_server.read_log()} >= {"library", "py.warnings"}
    assert "Zq7Patient" not in faulty_server.log_path.read_text() + response.text


def test_dead_worker_fails_liveness_and_readiness(faulty_server, inject_fault):
    with inject_fault("exit") as image:
        with suppress(httpx.ReadTimeout):
            faulty_server.http.post("/v1/answer", params={"question": QUESTION}, content=image, timeout=3)
        wait_until(lambda: faulty_server.http.get("/healthz").status_code != 200)

    assert_problem(faulty_server.http.get("/healthz"), 503, "worker_dead")
    assert {faulty_server.http.get(path).status_code for path in ("/readyz", "/v2/health/live")} == {503}
