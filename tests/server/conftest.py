import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
from PIL import Image

from radvqa.registry import Registry
from support.server import run_server, wait_until

GRAY_LEVELS = {"block": 50, "block-shadow": 100, "raise Zq7Patient": 150, "exit": 200, "fail-device": 250}


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """A server with default settings, and gRPC. Tests that share it must not change its registry."""
    with run_server("--registry", tmp_path_factory.mktemp("registry"), "--grpc-port", 0) as server:
        yield server


@pytest.fixture(scope="package")
def restricted_server(tmp_path_factory):
    """A server with the key `s3cret`, an audit file, gRPC, and room for one request of up to 8 MiB."""
    audit_file = tmp_path_factory.mktemp("audit") / "audit.jsonl"
    limits = [
        "--max-requests",
        1,
        "--max-waiting",
        1,
        "--max-wait-s",
        0.1,
        "--max-upload-mib",
        8,
        "--max-study-mib",
        8,
    ]
    variables = {"RADVQA_API_KEYS": "ward:s3cret", "RADVQA_AUDIT_KEY": "audit key"}
    with run_server(
        "--grpc-port", 0, "--audit-file", audit_file, "--deadline-s", 600, *limits, env=variables
    ) as server:
        server.http.headers["Authorization"] = "Bearer s3cret"
        server.read_audit = lambda: [json.loads(line) for line in audit_file.read_text().splitlines()]
        yield server


@pytest.fixture
def occupy_slot(restricted_server, radiology_png):
    """Keeps the only slot of `restricted_server` in use during a `with` block."""

    @contextmanager
    def occupy():
        admitted_count = restricted_server.count_admitted()
        with ThreadPoolExecutor(1) as client, restricted_server.suspend_decoders():
            client.submit(restricted_server.ask, radiology_png)
            wait_until(lambda: restricted_server.count_admitted() > admitted_count)
            yield

    return occupy


@pytest.fixture(scope="module")
def registry(tmp_path_factory, starter):
    """Holds blue:1 and green:1, both copies of the starter."""
    registry = Registry(tmp_path_factory.mktemp("registry"))
    registry.publish(starter, "blue")
    registry.publish(starter, "green")
    return registry


@pytest.fixture(scope="session")
def build_png(radiology_png):
    """Builds PNG files that a reply tells apart by their width."""

    def resize_png(width):
        file = io.BytesIO()
        Image.open(io.BytesIO(radiology_png)).resize((width, 128)).save(file, "PNG")
        return file.getvalue()

    return resize_png


@pytest.fixture(scope="module")
def fault_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("faults")


@pytest.fixture(scope="module")
def run_faulty_server(fault_directory):
    """Like `run_server`, for a server in which `inject_fault` works."""
    program = [str(Path(__file__).with_name("faulty_engine.py"))]
    return partial(run_server, program=program, env={"RADVQA_TEST_FAULT_DIRECTORY": str(fault_directory)})


@pytest.fixture
def inject_fault(fault_directory):
    @contextmanager
    def inject(fault):
        """Yield an image that causes `fault` during the `with` block."""
        image = Image.new("L", (128, 128))
        image.paste(GRAY_LEVELS[fault], (16, 16, 112, 112))
        image.save(file := io.BytesIO(), "PNG")
        (path := fault_directory / str(GRAY_LEVELS[fault])).write_text(fault)
        try:
            yield file.getvalue()
        finally:
            path.unlink()

    return inject
