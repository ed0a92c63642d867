import base64
import io
import random
import struct
import subprocess
import sys
import zlib

import pytest
from PIL import Image

from radvqa.limits import MAX_QUESTION_CHARACTERS, MAX_QUESTIONS
from support.load import build_answer_request
from support.server import QUESTION, assert_problem, read_response


def encode_image(image, format):
    image.save(file := io.BytesIO(), format)
    return file.getvalue()


def test_answer_invalid_image_returns_specific_code(server, radiology_png, ct_dicom):
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + radiology_png[24:29]
    bomb = radiology_png[:12] + header + struct.pack(">I", zlib.crc32(header)) + radiology_png[33:]

    assert_problem(server.ask(b""), 400, "empty_image")
    assert_problem(server.ask(b"a letter, not an image"), 415, "unsupported_format")
    assert_problem(server.ask(radiology_png[:2000]), 400, "damaged_image")
    assert_problem(server.ask(ct_dicom[:20_000]), 400, "damaged_image")
    assert_problem(server.ask(encode_image(Image.new("L", (64, 64)), "PNG")), 400, "blank_image")
    assert_problem(server.ask(bomb), 413, "too_many_pixels")


@pytest.mark.parametrize(
    ("fields", "status", "code"),
    [
        ({}, 400, "missing_question"),
        ({"question": ""}, 400, "empty_question"),
        ({"question": [QUESTION, " "]}, 400, "empty_question"),
        ({"question": "?" * (MAX_QUESTION_CHARACTERS + 1)}, 413, "question_too_long"),
        ({"question": "?" * 100_000}, 413, "field_too_long"),
        ({"question": [QUESTION] * (MAX_QUESTIONS + 1)}, 413, "too_many_questions"),
        ({"question": [QUESTION] * 1000}, 413, "too_many_fields"),
        ({"question": b"\xff\xfe"}, 400, "invalid_field"),
        ({"question": QUESTION, "min_confidence": "1.5"}, 400, "invalid_field"),
        ({"question": QUESTION, "min_confidence": "nan"}, 400, "invalid_field"),
        ({"question": QUESTION, "min_confidance": "0.5"}, 400, "unknown_field"),
        ({"question": QUESTION, "frame": "last"}, 400, "invalid_field"),
        ({"question": QUESTION, "frame": "-1"}, 400, "invalid_field"),
        ({"question": QUESTION, "window_center": "40", "window_width": "0"}, 400, "invalid_field"),
        ({"question": QUESTION, "frame": "7"}, 400, "bad_frame"),
        ({"question": QUESTION, "window_center": "40"}, 400, "bad_window"),
        ({"question": QUESTION, "model": "../starter:1"}, 404, "model_not_found"),
        ({"question": QUESTION, "model": "canary"}, 404, "model_not_found"),
        ({"question": QUESTION, "image": "another"}, 400, "several_images"),
    ],
)
def test_answer_invalid_field_returns_specific_code(server, ct_dicom, fields, status, code):
    assert_problem(server.http.post("/v1/answer", files={"image": ct_dicom}, data=fields), status, code)


@pytest.mark.parametrize(
    ("content_type", "body", "status", "code"),
    [
        ("application/x-www-form-urlencoded", b"question=what", 400, "missing_image"),
        ("application/json", b'{"question": "what?"}', 400, "missing_image"),
        ("application/json", b'{"image": "scan.png"}', 400, "invalid_base64"),
        ("application/json", b'{"image": 7}', 400, "invalid_base64"),
        ("application/json", b'{"image": "", "question": [7]}', 400, "invalid_field"),
        ("application/json", b'{"image": "", "question": "\\ud800"}', 400, "malformed_json"),
        ("application/json", b'{"image": ', 400, "malformed_json"),
        ("application/json", b"[]", 400, "malformed_json"),
        pytest.param("application/json", b"[" * 100_000, 400, "malformed_json", id="deep"),
        pytest.param("application/json", b"[" + b"0," * 100_000 + b"0]", 413, "too_many_fields", id="wide"),
        ("multipart/form-data", b"--x\r\n", 400, "malformed_form"),
        ("multipart/form-data; boundary=x", b"--y\r\n", 400, "malformed_form"),
        ("multipart/form-data; boundary=x", b"--x\r\nA: b\r\n\r\ncut short", 400, "malformed_form"),
        ("text/csv", b"image,question", 415, "unsupported_content_type"),
    ],
)
def test_answer_invalid_body_returns_specific_code(server, content_type, body, status, code):
    response = server.http.post("/v1/answer", content=body, headers={"Content-Type": content_type})

    assert_problem(response, status, code)


def test_answer_json_with_byte_order_mark_succeeds(server, radiology_png):
    text = f'{{"image": "{base64.b64encode(radiology_png).decode()}",\r\n"question": "{QUESTION}"}}'
    headers = {"Content-Type": "Application/JSON; charset=utf-8"}

    assert (
        server.http.post("/v1/answer", content=text.encode("utf-8-sig"), headers=headers).status_code == 200
    )


def test_answer_unknown_content_encoding_returns_415(server):
    response = server.http.post("/v1/answer", content=b"...", headers={"Content-Encoding": "br"})

    assert_problem(response, 415, "compressed_body")


def test_routing_error_returns_problem_details(server):
    wrong_method = server.http.get("/v1/answer")

    assert_problem(wrong_method, 405, "wrong_method")
    assert wrong_method.headers["allow"] == "POST"
    assert_problem(server.http.get("/v1/answers"), 404, "route_not_found")
    assert_problem(server.http.get("/static/nothing.js"), 404, "route_not_found")


def mutate_bytes(data, generator, start=0):
    changed = bytearray(data)
    for _ in range(generator.randint(1, 6)):
        # Mostly in the headers, where a change does more than alter a pixel.
        changed[start + min(int(generator.expovariate(1 / 300)), len(data) - start - 1)] = (
            generator.randrange(256)
        )
    return bytes(changed)


@pytest.mark.parametrize("format", ["DICOM", "JPEG", "PNG", "TIFF", "WEBP", "BMP"])
def test_answer_mutated_file_never_returns_5xx(server, ct_dicom, radiology_png, format):
    original = ct_dicom if format == "DICOM" else encode_image(Image.open(io.BytesIO(radiology_png)), format)
    generator = random.Random(format)

    for _ in range(12):
        assert server.ask(mutate_bytes(original, generator)).status_code in (200, 400, 413, 415)
        assert server.ask(original[: generator.randrange(len(original) // 2)]).status_code in (400, 415)


def test_answer_mutated_form_never_returns_5xx(server):
    request, generator = build_answer_request(b"not an image"), random.Random(0)

    for _ in range(200):
        with server.connect() as connection:
            connection.sendall(mutate_bytes(request, generator, start=request.index(b"\r\n\r\n") + 4))
            assert read_response(connection).status_code in (400, 415)


def test_openapi_fuzzing_finds_no_5xx_or_undocumented_response(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    options = [
        "--checks",
        checks,
        "--max-examples",
        "10",
        "--seed",
        "1",
        "--phases",
        "examples,coverage,fuzzing",
    ]
    timeout_options = ["--suppress-health-check", "all", "--request-timeout", "120"]

    run = subprocess.run([*command, *options, *timeout_options], cwd=tmp_path, capture_output=True, text=True)

    assert run.returncode == 0, run.stdout + run.stderr
    assert server.read_metric("radvqa_http_requests_total", route="/v2/models/{name}/infer") > 10
