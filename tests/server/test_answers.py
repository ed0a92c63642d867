import base64
import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pydicom
import pytest
from fhir.resources.R4B.bundle import Bundle
from PIL import Image

from radvqa.imaging import ReadOptions, read_picture
from support.server import QUESTION, assert_problem
from support.starter import STARTER_VERSION

QUESTIONS = [QUESTION, "what plane is this?", "what is abnormal in the image?"]


def test_answer_form_matches_engine_reply(server, engine, ct_dicom):
    response = server.ask(ct_dicom, *QUESTIONS, min_confidence=0)

    expected = engine.ask(ct_dicom, *QUESTIONS, min_confidence=0).model_dump()
    assert response.json() == expected | {"request_id": response.headers["x-request-id"]}
    assert [answer["status"] for answer in response.json()["answers"]] == ["answered"] * 3
    assert response.headers["cache-control"] == "no-store"


@pytest.mark.parametrize(
    "question_fields",
    [{"question": QUESTION}, {"question": [QUESTION]}, {"questions": [QUESTION], "frame": None}],
)
@pytest.mark.parametrize(
    "encode",
    [
        base64.b64encode,
        base64.encodebytes,
        base64.urlsafe_b64encode,
        lambda image: base64.b64encode(image + bytes((1 - len(image)) % 3)).rstrip(b"="),
        lambda image: b"data:image/png;base64," + base64.b64encode(image),
    ],
)
def test_answer_json_matches_form(server, radiology_png, question_fields, encode):
    response = server.http.post(
        "/v1/answer", json={"image": encode(radiology_png).decode(), **question_fields}
    )

    assert response.json()["answers"] == server.ask(radiology_png).json()["answers"]


@pytest.mark.parametrize(
    "content_type", ["application/dicom", "image/jpeg", "application/octet-stream", None]
)
def test_answer_raw_body_ignores_content_type(server, ct_dicom, content_type):
    headers = {"Content-Type": content_type} if content_type else {}
    response = server.http.post(
        "/v1/answer", content=ct_dicom, params={"question": QUESTIONS}, headers=headers
    )

    assert response.json()["image"]["format"] == "dicom"
    assert response.json()["answers"] == server.ask(ct_dicom, *QUESTIONS).json()["answers"]


def test_answer_chunked_upload_succeeds(server, ct_dicom):
    chunks = (ct_dicom[start : start + 1000] for start in range(0, len(ct_dicom), 1000))

    assert server.http.post("/v1/answer", content=chunks, params={"question": QUESTION}).status_code == 200


def test_answer_question_is_echoed_verbatim(server, radiology_png):
    question = 'qué "plano" <b>是</b>?\r\n--'

    assert server.ask(radiology_png, question).json()["answers"][0]["question"] == question


def test_answer_empty_form_fields_use_defaults(server, radiology_png):
    assert server.ask(radiology_png, model="", frame="", min_confidence="").status_code == 200


def test_answer_withheld_returns_200(server, ct_dicom):
    response = server.ask(ct_dicom, "what is abnormal in the image?", "who won the match?", min_confidence=1)

    assert response.status_code == 200
    assert [answer["status"] for answer in response.json()["answers"]] == [
        "uncertain",
        "unsupported_question",
    ]


def test_answer_heat_map_only_on_request(server, ct_dicom):
    heat_map = np.array(server.ask(ct_dicom, heat_map="true").json()["answers"][0]["heat_map"])

    assert heat_map.ndim == 2 and heat_map.min() >= 0 and heat_map.max() <= 1
    assert server.ask(ct_dicom).json()["answers"][0]["heat_map"] is None


def test_answer_frame_and_window_are_applied(server, ct_dicom):
    dataset = pydicom.dcmread(io.BytesIO(ct_dicom))
    dataset.NumberOfFrames, dataset.PixelData = 5, dataset.PixelData * 5
    dataset.save_as(file := io.BytesIO())

    default = server.ask(file.getvalue()).json()["image"]
    chosen = server.ask(file.getvalue(), frame=4, window_center=-600, window_width=1500).json()["image"]

    assert (default["frame"], default["frames"], chosen["frame"]) == (2, 5, 4)
    assert chosen["window"] == {"source": "requested", "center": -600, "width": 1500, "note": None}


def test_preview_matches_rendered_image(server, ct_dicom):
    window = {"window_center": 40, "window_width": 80}
    response = server.http.post("/v1/preview", files={"image": ct_dicom}, data=window)

    rendered = read_picture(ct_dicom, ReadOptions(**window))
    assert response.headers["content-type"] == "image/png"
    assert np.array_equal(Image.open(io.BytesIO(response.content)), rendered.image)
    assert json.loads(response.headers["radvqa-image"]) == rendered.info.model_dump()


def test_answer_concurrent_requests_get_own_replies(server, build_png):
    requests = [(build_png(100 + number), QUESTIONS[number % 3]) for number in range(12)]
    requests[5] = (b"\x89PNG\r\n\x1a\n damaged", QUESTION)
    sequential = [server.ask(*request) for request in requests]

    with ThreadPoolExecutor(len(requests)) as clients:
        concurrent = list(clients.map(lambda request: server.ask(*request), requests))

    assert [response.status_code for response in concurrent] == [200] * 5 + [400] + [200] * 6
    for one, other in zip(sequential, concurrent, strict=True):
        assert one.json() | {"request_id": ""} == other.json() | {"request_id": ""}


def test_answer_accept_dicom_returns_structured_report(server, ct_dicom):
    response = server.ask(ct_dicom, min_confidence=0, headers={"Accept": "application/dicom"})

    report = pydicom.dcmread(io.BytesIO(response.content))
    assert response.headers["content-type"] == "application/dicom"
    assert report.Modality == "SR"
    assert report.StudyInstanceUID == pydicom.dcmread(io.BytesIO(ct_dicom)).StudyInstanceUID
    assert QUESTION.encode() in response.content


def test_answer_accept_dicom_for_raster_returns_406(server, radiology_png):
    assert_problem(server.ask(radiology_png, headers={"Accept": "application/dicom"}), 406, "not_dicom")


@pytest.mark.parametrize(
    ("is_dicom", "accept"),
    [
        (True, "application/dicom;q=0.5, application/json"),
        (True, "application/dicom;q=0, */*"),
        (True, "application/*"),
        (True, "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2"),
        (False, "application/dicom, */*;q=0.1"),
    ],
)
def test_answer_accept_preferring_json_returns_json(server, ct_dicom, radiology_png, is_dicom, accept):
    response = server.ask(ct_dicom if is_dicom else radiology_png, headers={"Accept": accept})

    assert (response.status_code, response.headers["content-type"]) == (200, "application/json")


@pytest.mark.parametrize(
    "accept", ["text/html", "application/dicom+json", "application/json;q=0, image/*;q=0"]
)
def test_unsatisfiable_accept_returns_406(server, ct_dicom, accept):
    headers = {"Accept": accept}

    assert_problem(server.ask(ct_dicom, headers=headers), 406, "not_acceptable")
    assert_problem(server.http.post("/v1/preview", content=ct_dicom, headers=headers), 406, "not_acceptable")
    assert_problem(server.http.get("/v1/models", headers=headers), 406, "not_acceptable")
    assert server.http.post("/v2/models/production/infer", json={}, headers=headers).status_code == 406


def test_model_list_example_questions_route_to_their_task(server, engine, ct_dicom):
    model_list = server.http.get("/v1/models").json()

    [starter] = model_list["models"]
    assert model_list["aliases"] == {"production": {"name": "starter", "version": STARTER_VERSION}}
    assert (starter["aliases"], starter["device"]) == (["production"], "cpu")
    assert starter["scores"] == engine.manifest.scores
    assert starter["questions"].keys() == engine.vocabulary.labels.keys()
    for topic, questions in starter["questions"].items():
        assert {answer["topic"] for answer in server.ask(ct_dicom, *questions).json()["answers"]} == {topic}


def test_model_list_describes_each_task(server, engine):
    [starter] = server.http.get("/v1/models").json()["models"]

    assert {name: tuple(task["labels"]) for name, task in starter["tasks"].items()} == {
        name: tuple(labels) for name, labels in engine.vocabulary.labels.items()
    }
    for task in starter["tasks"].values():
        assert task["domains"] and isinstance(task["scores"], dict)
        assert all(
            set(domain["labels_without_threshold"]) <= set(task["labels"]) for domain in task["domains"]
        )


def test_answer_uses_metadata_unless_disabled(server, ct_dicom):
    [default] = server.ask(ct_dicom, "is this a CT?").json()["answers"]
    [from_pixels] = server.ask(ct_dicom, "is this a CT?", use_metadata="false").json()["answers"]

    assert (default["answer"], default["source"], from_pixels["source"]) == ("yes", "metadata", "image")
    assert default["interpreted_as"] == from_pixels["interpreted_as"] and "CT" in default["interpreted_as"]


def test_answer_accept_fhir_returns_valid_bundle(server, ct_dicom, radiology_png):
    for image in (ct_dicom, radiology_png):
        response = server.ask(
            image, *QUESTIONS, min_confidence=0, headers={"Accept": "application/fhir+json"}
        )

        resource_types = [entry.resource.get_resource_type() for entry in Bundle(**response.json()).entry]
        assert response.headers["content-type"] == "application/fhir+json"
        assert resource_types.count("DiagnosticReport") == 1
        assert resource_types.count("Observation") == len(QUESTIONS)


def test_readiness_reports_model_and_device(server):
    ready = server.http.get("/readyz").json()

    assert (ready["model"], ready["device"]) == ({"name": "starter", "version": STARTER_VERSION}, "cpu")
    assert server.http.get("/healthz").status_code == 200
