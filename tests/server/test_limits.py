"""Bounds on size, memory, waiting and time. Pausing the decoders keeps requests in the server."""

import gzip
import io
import select
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain, repeat

import pydicom
import pytest

from support.load import build_answer_request, generate_load
from support.server import QUESTION, TIMEOUT_S, assert_problem, read_response, run_server, wait_until

MIB = 2**20


@pytest.fixture(scope="module")
def limited_server():
    sizes = ["--max-upload-mib", 4, "--upload-memory-mib", 6, "--upload-stall-s", 4]
    with run_server(*sizes, "--max-requests", 2, "--max-waiting", 4, "--max-wait-s", 0.2) as server:
        yield server


@pytest.fixture(autouse=True)
def _assert_limiter_drained(request):
    yield
    if "limited_server" in request.fixturenames:
        limited_server = request.getfixturevalue("limited_server")
        wait_until(
            lambda: (
                limited_server.read_metric("radvqa_requests_in_flight")
                == limited_server.read_metric("radvqa_upload_bytes")
                == 0
            )
        )


def test_upload_declared_over_limit_is_refused_before_body(server):
    with server.begin_post(f"Content-Length: {769 * MIB}", "Expect: 100-continue") as connection:
        assert connection.recv(12, 2) == b"HTTP/1.1 413"  # peeked: there was no "100 Continue"
        assert "768 MiB" in assert_problem(read_response(connection), 413, "body_too_large")["detail"]


def test_upload_over_limit_sent_whole_still_reads_refusal(limited_server):
    with limited_server.begin_post(f"Content-Length: {20 * MIB}") as connection:
        connection.sendall(bytes(20 * MIB))
        assert_problem(read_response(connection), 413, "body_too_large")


def test_upload_endless_chunks_are_refused_then_closed(limited_server):
    chunk = b"10000\r\n" + bytes(0x10000) + b"\r\n"
    with limited_server.begin_post("Transfer-Encoding: chunked") as connection:
        connection.sendall(chunk * 65)
        assert_problem(read_response(connection), 413, "body_too_large")

        with pytest.raises(ConnectionError):
            wait_until(lambda: connection.sendall(chunk))


def test_headers_over_limit_return_400(limited_server):
    with limited_server.connect() as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Padding: " + b"a" * 256 * 1024)
        assert read_response(connection).status_code == 400


def test_upload_memory_full_refuses_large_and_admits_small(limited_server, radiology_png):
    with ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(limited_server.begin_post(f"Content-Length: {3 * MIB}")).sendall(
                bytes(3 * MIB - 1)
            )
        wait_until(lambda: limited_server.read_metric("radvqa_upload_bytes") == 6 * MIB - 2)

        declared = limited_server.ask(bytes(2 * MIB))
        chunked = limited_server.http.post("/v1/answer", content=iter([bytes(MIB)] * 2))

        assert_problem(declared, 429, "upload_memory_full")
        assert_problem(chunked, 429, "upload_memory_full")
        assert limited_server.ask(radiology_png).status_code == 200


def test_refused_uploads_are_freed(server):
    before = server.measure_memory_mib()

    for _ in range(4):
        assert_problem(server.ask(bytes(40 * MIB)), 415, "unsupported_format")
        assert_problem(server.ask(bytes(40 * MIB), frame="last"), 400, "invalid_field")

    assert server.measure_memory_mib() < before + 100


def test_upload_stalled_or_trickling_returns_408(limited_server, radiology_png):
    with (
        limited_server.begin_post("Content-Length: 9999") as silent,
        limited_server.begin_post("Content-Length: 9999") as slow,
    ):
        assert limited_server.ask(radiology_png).status_code == 200
        while not select.select([slow], [], [], 0.7)[0]:
            slow.sendall(b"x")

        assert_problem(read_response(silent), 408, "upload_stalled")
        assert_problem(read_response(slow), 408, "upload_stalled")


def test_upload_trickling_after_fast_start_returns_408(limited_server):
    with limited_server.begin_post(f"Content-Length: {4 * MIB}") as connection:
        connection.sendall(bytes(3 * MIB))  # At the minimum rate, these would take over six minutes.
        for _ in range(60):
            if select.select([connection], [], [], 1)[0]:
                break
            connection.sendall(b"x")
        else:
            pytest.fail("the upload was still open after 15 stall timeouts")

        assert_problem(read_response(connection), 408, "upload_stalled")


def test_upload_at_minimum_rate_yields_memory_to_refused_upload(limited_server):
    with ExitStack() as stack:
        connections = [
            stack.enter_context(limited_server.begin_post(f"Content-Length: {4 * MIB}")) for _ in "ab"
        ]
        for connection in connections:
            connection.sendall(bytes(5 * MIB // 2))
        wait_until(lambda: limited_server.read_metric("radvqa_upload_bytes") == 5 * MIB)

        while (response := limited_server.ask(bytes(2 * MIB))).status_code == 429:
            for connection in connections:
                connection.sendall(bytes(2500))  # 10 kB/s, above the minimum without contention.
            select.select(connections, [], [], 0.25)

        assert_problem(response, 415, "unsupported_format")
        assert_problem(
            read_response(select.select(connections, [], [], TIMEOUT_S)[0][0]), 408, "upload_stalled"
        )


def test_upload_expanding_past_limit_returns_413(limited_server):
    bomb = gzip.compress(bytes(64 * MIB), compresslevel=1)

    response = limited_server.http.post("/v1/answer", content=bomb, headers={"Content-Encoding": "gzip"})

    assert_problem(response, 413, "body_too_large")


def test_upload_limit_flag_alone_raises_limit(ct_dicom):
    dataset = pydicom.dcmread(io.BytesIO(ct_dicom))
    dataset.NumberOfFrames = 9000
    del dataset.PixelData, dataset.DataSetTrailingPadding
    dataset.save_as(header := io.BytesIO())
    frame = pydicom.dcmread(io.BytesIO(ct_dicom)).PixelData
    pixel_tag = struct.pack("<HH2sHI", 0x7FE0, 0x0010, b"OW", 0, 9000 * len(frame))
    chunks = chain([header.getvalue() + pixel_tag], repeat(frame * 100, 90))  # 281 MiB

    with run_server("--max-upload-mib", 1000) as server:
        response = server.http.post("/v1/answer", content=chunks, params={"question": QUESTION, "frame": 3})

    assert response.json()["image"]["frames"] == 9000


def test_server_at_request_limit_refuses_before_body(limited_server):
    with ExitStack() as stack:
        for _ in range(6):
            stack.enter_context(limited_server.begin_post("Content-Length: 10"))
        wait_until(lambda: limited_server.read_metric("radvqa_requests_in_flight") == 6)

        with limited_server.begin_post("Content-Length: 10") as connection:
            assert_problem(read_response(connection), 429, "overloaded")


def test_admission_wait_expired_returns_429_with_retry_after(limited_server, radiology_png):
    admitted = limited_server.count_admitted()
    with ThreadPoolExecutor(2) as clients, limited_server.suspend_decoders():
        working = [clients.submit(limited_server.ask, radiology_png) for _ in range(2)]
        wait_until(lambda: limited_server.count_admitted() == admitted + 2)
        refused = limited_server.ask(radiology_png)
        probes = [limited_server.http.get(path).status_code for path in ("/healthz", "/readyz")]

    assert_problem(refused, 429, "overloaded")
    assert refused.headers["retry-after"] == "1"
    assert probes == [200, 200]
    assert [request.result().status_code for request in working] == [200, 200]


def test_disconnect_during_decode_drops_work(limited_server, radiology_png):
    admitted = limited_server.count_admitted()
    images_run = limited_server.read_metric("radvqa_batch_size_sum")
    left = limited_server.read_metric("radvqa_http_requests_total", status="499")

    with limited_server.suspend_decoders():
        with limited_server.connect() as connection:
            connection.sendall(build_answer_request(radiology_png))
            wait_until(lambda: limited_server.count_admitted() > admitted)
        wait_until(lambda: limited_server.read_metric("radvqa_http_requests_total", status="499") == left + 1)

    assert limited_server.ask(radiology_png).status_code == 200
    assert limited_server.read_metric("radvqa_batch_size_sum") == images_run + 1


def test_decoder_killed_during_request_is_retried(limited_server, radiology_png):
    assert limited_server.ask(radiology_png).status_code == 200
    admitted = limited_server.count_admitted()
    with ThreadPoolExecutor(1) as client, limited_server.suspend_decoders():
        pending = client.submit(limited_server.ask, radiology_png)
        wait_until(lambda: limited_server.count_admitted() > admitted)
        select.select([], [], [], 0.5)  # for the call to reach its decoder
        for decoder in limited_server.list_decoders():
            decoder.kill()
        assert pending.result(TIMEOUT_S).status_code == 200

    assert limited_server.ask(radiology_png).status_code == 200
    assert limited_server.http.get("/healthz").status_code == 200


def test_hung_decoder_returns_504_and_is_replaced(radiology_png):
    with run_server("--deadline-s", 1, "--decode-timeout-s", 3) as server:
        wait_until(lambda: server.ask(radiology_png).status_code == 200)
        with server.suspend_decoders():
            assert_problem(server.ask(radiology_png), 504, "deadline_exceeded")
            wait_until(lambda: server.ask(radiology_png).status_code == 200)


def test_overload_returns_only_200_or_429_and_probes_answer(radiology_png):
    with run_server("--max-requests", 16) as server:
        with generate_load(server.port, radiology_png, clients=400) as load:
            wait_until(lambda: load.count_statuses()[429] and load.count_statuses()[200] > 30)
            probes = [server.http.get(path).status_code for path in ("/healthz", "/readyz", "/metrics")]

        assert load.count_statuses().keys() == {200, 429}
        assert all(outcome.has_retry_after for outcome in load.outcomes if outcome.status == 429)
        assert probes == [200, 200, 200]
