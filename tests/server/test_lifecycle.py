import dataclasses
import os
import signal
import socket
import subprocess
import sys

import httpx
import psutil
import pytest

from radvqa.registry import Registry
from radvqa.server.logs import MAX_QUEUED_LINES
from radvqa.server.settings import Settings
from support.load import generate_load
from support.server import (
    TIMEOUT_S,
    assert_problem,
    find_free_port,
    read_response,
    run_server,
    sum_metric,
    wait_until,
)


def run_serve(*flags, **variables):
    command = [sys.executable, "-m", "radvqa", "serve", *map(str, flags)]
    environment = {**os.environ, "RADVQA_PORT": "0", **variables}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_S)


def get_startup_error(*flags, **variables):
    run = run_serve(*flags, **variables)
    assert run.returncode != 0 and "Traceback" not in run.stderr
    return run.stderr


def test_serve_help_lists_variable_of_every_flag():
    help_text = run_serve("--help").stdout

    for setting in dataclasses.fields(Settings):
        flag = setting.metadata["flag"]
        assert f"{flag} " in help_text
        assert f"RADVQA_{flag[2:].replace('-', '_').upper()}" in help_text


def test_server_by_default_listens_on_loopback_only(server):
    connections = psutil.Process(server.process.pid).net_connections()

    addresses = {entry.laddr.ip for entry in connections if entry.status == psutil.CONN_LISTEN}
    assert addresses - {"::ffff:127.0.0.1"} == {"127.0.0.1"}


def test_serve_public_address_without_keys_fails():
    assert "RADVQA_API_KEYS" in get_startup_error("--host", "0.0.0.0")
    assert "--no-auth" in get_startup_error(RADVQA_HOST="0.0.0.0", RADVQA_API_KEYS=" ")


@pytest.mark.parametrize("keys", ["s3cret", "ward:s3cret,lab:", "ward:s3cret,lab:s3cret"])
def test_serve_malformed_keys_fails_without_printing_them(keys):
    message = get_startup_error(RADVQA_API_KEYS=keys)

    assert "RADVQA_API_KEYS" in message and "s3cret" not in message


def test_serve_invalid_setting_fails_and_names_it(server, tmp_path):
    assert "RADVQA_DEVICE" in get_startup_error(RADVQA_DEVICE="tpu")
    assert "--port" in get_startup_error("--port", server.port)
    assert "--grpc-port" in get_startup_error("--grpc-port", server.grpc_address.rpartition(":")[2])
    assert "no registry" in get_startup_error("--registry", tmp_path / "mistyped")
    assert "--audit-file" in get_startup_error("--audit-file", tmp_path / "absent" / "audit")


def test_serve_corrupt_production_fails_and_names_file(tmp_path, starter):
    registry = Registry(tmp_path)
    version = registry.publish(starter, "blue")
    registry.promote("blue:1")
    (version.directory / "vocabulary.json").write_text("{}")

    assert "vocabulary.json does not match its checksum" in get_startup_error("--registry", tmp_path)


def test_serve_cuda_without_gpu_fails_and_names_cause():
    assert "CUDA cannot be used" in get_startup_error("--device", "cuda", CUDA_VISIBLE_DEVICES="")


def test_sigterm_fails_readiness_first_and_no_request(radiology_png):
    flags = ["--drain-s", 4, "--upload-stall-s", TIMEOUT_S, "--device", "auto", "--no-auth"]
    with run_server(*flags, env={"CUDA_VISIBLE_DEVICES": ""}) as server:
        ready = server.http.get("/readyz", headers={"Host": "vqa.hospital.example"}).json()
        assert ready["device"] == "cpu" and "CUDA" in ready["device_note"]
        decoders = server.list_decoders()
        uploading = server.begin_post(f"Content-Length: {len(radiology_png)}")

        with generate_load(server.port, radiology_png, clients=4) as load:
            load.wait_for_answers(4)
            for process in (server.process, *decoders):  # as systemd does
                process.send_signal(signal.SIGTERM)
            wait_until(lambda: server.http.get("/readyz").status_code != 200)
            assert_problem(server.http.get("/readyz"), 503, "draining")
            assert server.http.get("/healthz").status_code == 200
            load.wait_for_answers(1)
        wait_until(lambda: not is_listening(server))
        with uploading:
            uploading.sendall(radiology_png)
            assert read_response(uploading).status_code == 200

        assert load.count_statuses().keys() == {200}
        assert server.process.wait(TIMEOUT_S) == 0
        assert not any(decoder.is_running() for decoder in decoders)


def test_sigterm_with_unread_responses_exits_before_graceful_timeout():
    with run_server("--deadline-s", 600) as server, server.connect() as connection:
        connection.sendall(
            b"GET /static/swagger/swagger-ui-bundle.js HTTP/1.1\r\nHost: localhost\r\n\r\n" * 50
        )
        connection.recv(1)

        server.process.terminate()

        assert server.process.wait(60) == 0


def test_unread_stderr_drops_log_lines_and_keeps_serving():
    port = find_free_port()
    command = [
        sys.executable,
        "-m",
        "radvqa",
        "serve",
        "--port",
        str(port),
        "--device",
        "cpu",
        "--drain-s",
        "0",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            next(line for line in process.stderr if b'"ready"' in line)
            with socket.create_connection(("127.0.0.1", port), 30) as connection:
                for _ in range(MAX_QUEUED_LINES + 1000):
                    connection.sendall(b"GET /v2 HTTP/1.1\r\nHost: localhost\r\n\r\n")
                    assert b" 200 " in connection.recv(12, socket.MSG_WAITALL) + b" "
                    while not connection.recv(4096).endswith(b"}"):
                        pass
            exposition = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
            assert sum_metric(exposition, "radvqa_log_lines_dropped_total") > 0
            process.terminate()
            assert process.wait(TIMEOUT_S) == 0
        finally:
            process.kill()


def is_listening(server):
    return any(
        entry.status == psutil.CONN_LISTEN for entry in psutil.Process(server.process.pid).net_connections()
    )
