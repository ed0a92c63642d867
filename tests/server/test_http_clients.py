"""What real HTTP clients, client generators and Swagger UI send."""

import gzip
import json
import os
import random
import subprocess
import sys
import zlib
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlencode

import pytest

from radvqa.limits import MAX_QUESTION_CHARACTERS, MAX_QUESTIONS
from support.browser import launch_chromium, open_page
from support.programs import require_program
from support.server import QUESTION, assert_problem, read_response

ANSWER_PATH = "/v1/answer?" + urlencode({"question": QUESTION})


@pytest.fixture
def dicom_path(tmp_path, ct_dicom):
    (path := tmp_path / "scan.dcm").write_bytes(ct_dicom)
    return path


def run_program(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options)


def test_java_default_client_is_answered(server, dicom_path):
    source = Path(__file__).with_name("PostImage.java")

    output = run_program(require_program("java"), source, server.url + ANSWER_PATH, dicom_path).stdout

    assert [json.loads(line)["image"]["format"] for line in output.splitlines()] == ["dicom"] * 2


@pytest.mark.parametrize("header", ["Expect:", "Expect: 100-continue", "Transfer-Encoding: chunked"])
def test_curl_http2_upgrade_offer_is_answered(server, dicom_path, header):
    options = ["--http2", "--noproxy", "*", "-H", header, "-F", f"image=@{dicom_path}"]

    output = run_program(require_program("curl"), *options, server.url + ANSWER_PATH).stdout

    assert json.loads(output)["image"]["format"] == "dicom"


def test_longest_questions_in_query_string_are_answered(server, ct_dicom):
    questions = ["\N{LUNGS}" * MAX_QUESTION_CHARACTERS] * MAX_QUESTIONS
    path = "/v1/answer?" + urlencode({"question": questions}, doseq=True)

    with server.begin_post(f"Content-Length: {len(ct_dicom)}", path=path) as connection:
        connection.sendall(ct_dicom)
        reply = read_response(connection).json()

    assert [answer["question"] for answer in reply["answers"]] == questions


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("deflate", zlib.compress),
        ("GZIP", lambda body: gzip.compress(body[:999]) + gzip.compress(body[999:])),
    ],
)
def test_compressed_body_in_any_chunking_is_answered(server, ct_dicom, encoding, compress):
    padded = ct_dicom + b"\xfc\xff\xfc\xffOB\0\0" + (2**20).to_bytes(4, "little") + bytes(2**20)
    body, generator = compress(padded), random.Random(0)
    offsets = [0, *sorted(generator.sample(range(1, len(body)), 5)), len(body)]
    chunks = (body[start:end] for start, end in pairwise(offsets))

    response = server.http.post(ANSWER_PATH, content=chunks, headers={"Content-Encoding": encoding})

    assert response.json()["answers"] == server.ask(ct_dicom).json()["answers"]


@pytest.mark.parametrize("damage", [lambda body: body[:-5], lambda body: body + b"junk", lambda body: b""])
def test_compressed_body_damaged_returns_400(server, ct_dicom, damage):
    body = damage(gzip.compress(ct_dicom))

    response = server.http.post(ANSWER_PATH, content=body, headers={"Content-Encoding": "gzip"})

    assert_problem(response, 400, "malformed_encoding")


def test_generated_client_has_no_warnings_and_is_answered(server, dicom_path, tmp_path):
    (tmp_path / "openapi.json").write_bytes(server.http.get("/openapi.json").content)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    options = ["--path", "openapi.json", "--meta", "none", "--output-path", "client", "--fail-on-warning"]
    program = f"""
from client import Client
from client.api.answers import answer_v1_answer_post as answer
from client.models import AnswerV1AnswerPostFilesBody as Form
from client.types import File
form = Form(image=File(open("scan.dcm", "rb")), question=["what plane is this?", "what organ is this?"])
print(*(item.topic for item in answer.sync(client=Client({server.url!r}), body=form).answers))
"""

    run_program(
        sys.executable, "-m", "openapi_python_client", "generate", *options, cwd=tmp_path, env=environment
    )

    assert (
        "500 <= response.status_code"
        in (tmp_path / "client/api/answers/answer_v1_answer_post.py").read_text()
    )
    assert run_program(sys.executable, "-c", program, cwd=tmp_path).stdout.split() == ["plane", "organ"]


def test_swagger_form_as_it_comes_is_answered(server, dicom_path):
    with (
        launch_chromium() as browser,
        open_page(browser, server.url, "/docs#/Answers/answer_v1_answer_post") as page,
    ):
        page.get_by_role("button", name="Try it out").click()
        page.locator("input[type=file]").set_input_files(dicom_path)
        page.get_by_role("button", name="Add string item").click()
        page.locator("[data-property-name=question] input").nth(1).fill("what plane is this?")
        field_names = page.locator(".opblock.is-open .parameter__name").all_inner_texts()
        with page.expect_response("**/v1/answer") as response:
            page.get_by_role("button", name="Execute").click()
        reply = response.value.json()

    assert len(field_names) == len({name.split()[0] for name in field_names})
    assert [answer["topic"] for answer in reply["answers"]] == ["modality", "plane"]
    assert (
        reply["answers"]
        == server.ask(dicom_path.read_bytes(), QUESTION, "what plane is this?").json()["answers"]
    )
