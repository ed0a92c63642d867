import json
import socket
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from radvqa.client import Client, ServiceError
from radvqa.errors import InvalidInputError, Unavailable
from radvqa.imaging import ReadOptions
from radvqa.studies import answer_study
from support.cli import assert_fails, assert_succeeds
from support.server import run_server
from support.starter import STARTER
from support.studies import encode_slices, encode_zip

PLANE = "what plane is this?"
KEY = "a-long-enough-test-key"
REPLY = {
    "request_id": "r",
    "model": {"name": "blue", "version": 1},
    "image": {"format": "png", "width": 1, "height": 1},
    "answers": [],
    "field_of_a_later_release": 1,
}
BUSY = {"code": "overloaded", "detail": "Busy."}


@pytest.fixture(scope="module")
def url():
    with run_server(env={"RADVQA_API_KEYS": f"test:{KEY}"}) as server:
        yield server.url


@pytest.fixture
def scripted_server():
    """A server that gives the replies in `.script`, since a real one cannot be made busy on cue."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.requests.append((time.monotonic(), self.rfile.read(int(self.headers["Content-Length"]))))
            status, retry_after, body = server.script.pop(0)
            self.send_response(status)
            if retry_after:
                self.send_header("Retry-After", retry_after)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_client_reply_equals_engine_reply(url, engine, ct_dicom):
    arguments = (ct_dicom, PLANE, "is this a ct?")
    choices = {"min_confidence": 0, "heat_map": True, "options": ReadOptions(0, 40, 400)}
    with Client(url, KEY) as client:
        reply = client.ask(*arguments, model=STARTER, **choices)
        assert client.preview(ct_dicom).startswith(b"\x89PNG")
        assert "starter" in json.dumps(client.models())
    expected = engine.ask(*arguments, **choices)
    assert (reply.model, reply.image) == (expected.model, expected.image)
    assert [answer.answer for answer in reply.answers] == [answer.answer for answer in expected.answers]
    assert reply.answers[0].heat_map


def test_client_error_has_code_and_status(url):
    with Client(url, KEY) as client, pytest.raises(ServiceError, match="not DICOM") as raised:
        client.ask(b"not an image", PLANE)
    assert (raised.value.code, raised.value.status) == ("unsupported_format", 415)


def test_ask_with_url_uses_server_and_key(url, scans, monkeypatch):
    assert "key" in assert_fails("ask", scans / "a.png", PLANE, "--url", url)
    monkeypatch.setenv("RADVQA_API_KEY", KEY)
    reply = json.loads(assert_succeeds("ask", scans / "a.png", PLANE, "--url", url + "/", "--json"))
    assert reply["answers"][0]["topic"] == "plane"


def test_client_retry_after_resends_image_without_name(scripted_server, tmp_path):
    scripted_server.script = [(429, "1", BUSY), (503, formatdate(usegmt=True), BUSY), (200, None, REPLY)]
    (tmp_path / "Doe.png").write_bytes(b"pixels")
    with Client(scripted_server.url) as client:
        assert client.ask(tmp_path / "Doe.png", PLANE).model.name == "blue"
    times, bodies = zip(*scripted_server.requests, strict=True)
    assert times[1] - times[0] >= 1
    assert all(b"pixels" in body and b"Doe" not in body for body in bodies)


@pytest.mark.parametrize(
    ("reply", "code", "retry_after_s"),
    [
        ((429, "3600", BUSY), "overloaded", 3600),
        ((503, "soon", BUSY), "overloaded", None),
        ((502, None, "<html>"), "http_502", None),
    ],
)
def test_client_without_usable_retry_after_raises_at_once(scripted_server, reply, code, retry_after_s):
    scripted_server.script = [reply]
    with Client(scripted_server.url) as client, pytest.raises(ServiceError) as raised:
        client.ask(b"pixels", PLANE)
    assert (raised.value.code, raised.value.retry_after_s) == (code, retry_after_s)


def test_client_absent_or_foreign_server_is_named(scripted_server):
    scripted_server.script = [(200, None, {})]
    with Client(scripted_server.url) as client, pytest.raises(Unavailable, match="not a radvqa server"):
        client.ask(b"pixels", PLANE)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with (
            Client(f"http://me:secret@{address}") as client,
            pytest.raises(Unavailable, match=f"//{address}"),
        ):
            client.ask(b"pixels", PLANE)


@pytest.mark.parametrize(
    ("url", "key"), [("localhost:8000", None), ("http://a:port", None), ("http://a", "k\n")]
)
def test_client_malformed_url_or_key_is_refused(url, key):
    with pytest.raises(InvalidInputError):
        Client(url, key)


def test_client_study_from_directory_equals_local_answer(url, engine, tmp_path):
    for index, data in enumerate([*encode_slices(2), encode_zip(encode_slices(2, series_number=2))]):
        (tmp_path / str(index)).write_bytes(data)
    with Client(url, KEY) as client:
        reply = client.ask_study(tmp_path, PLANE)
    assert [series.answers[0].answer for series in reply.series] == ["axial", "axial"]
    assert reply.series == answer_study(engine, tmp_path, PLANE).series
    assert assert_succeeds("ask", tmp_path, PLANE, "--url", url, "--api-key", KEY).count("  axial  (") == 2


def test_client_use_metadata_false_answers_from_pixels(url, ct_dicom):
    with Client(url, KEY) as client:
        replies = [client.ask(ct_dicom, PLANE, use_metadata=value) for value in (True, False)]
    assert [reply.answers[0].source for reply in replies] == ["metadata", "image"]
