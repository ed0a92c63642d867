import base64
import json
import random

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from support.server import QUESTION
from support.starter import STARTER, STARTER_VERSION

PLANE = "what plane is this?"
VERSION = str(STARTER_VERSION)
INFER = "/v2/models/production/infer"


@pytest.fixture(scope="module")
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def build_tensor(name, elements, *, column=False, binary=True):
    array = np.array(elements, dtype=object).reshape([-1, 1] if column else [-1])
    return triton.InferInput(name, list(array.shape), "BYTES").set_data_from_numpy(array, binary_data=binary)


def build_json_input(name, *data, **changes):
    return {"name": name, "datatype": "BYTES", "shape": [len(data)], "data": list(data)} | changes


def test_health_and_metadata_match_protocol(client):
    metadata = client.get_model_metadata("starter", VERSION)

    assert client.is_server_live() and client.is_server_ready()
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert client.is_model_ready("production") and client.is_model_ready("starter", VERSION)
    assert not client.is_model_ready("starter", "99") and not client.is_model_ready("other")
    assert (metadata["name"], metadata["versions"]) == ("starter", [VERSION])
    assert [tensor["name"] for tensor in metadata["inputs"]] == ["image", "question"]
    assert client.get_model_config("production").keys() >= {"name", "platform", "max_batch_size"}


@pytest.mark.parametrize("column", [False, True])
@pytest.mark.parametrize(
    ("model", "version"), [("production", ""), ("production", VERSION), ("starter", VERSION)]
)
def test_infer_binary_tensors_match_v1_answers(client, server, ct_dicom, column, model, version):
    inputs = [
        build_tensor("question", [QUESTION, PLANE], column=column),
        build_tensor("image", [ct_dicom], column=column),
    ]

    result = client.infer(model, inputs, version, request_id="7", parameters={"min_confidence": 0.0})

    expected = server.ask(ct_dicom, QUESTION, PLANE, min_confidence=0).json()["answers"]
    assert result.as_numpy("answer").shape == ((2, 1) if column else (2,))
    assert [text.decode() for text in result.as_numpy("answer").flat] == [
        entry["answer"] for entry in expected
    ]
    assert [*result.as_numpy("confidence").flat] == pytest.approx([entry["confidence"] for entry in expected])
    assert [text.decode() for text in result.as_numpy("interpreted_as").flat] == [
        answer["interpreted_as"] for answer in expected
    ]
    assert [json.loads(text) for text in result.as_numpy("details").flat] == expected
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("7", VERSION)


def test_infer_mixed_binary_and_json_tensors_succeed(client, radiology_png):
    inputs = [
        build_tensor("image", [radiology_png]),
        build_tensor("question", ["who won the match?"], binary=False),
    ]
    outputs = [
        triton.InferRequestedOutput("status", binary_data=False),
        triton.InferRequestedOutput("answer"),
    ]

    result = client.infer("production", inputs, outputs=outputs)

    assert result.get_output("status") == build_json_input("status", "unsupported_question")
    assert result.as_numpy("answer").tolist() == [b""]
    assert result.get_output("confidence") is None


@pytest.mark.parametrize(
    ("questions", "topics"), [([QUESTION, PLANE], [b"modality", b"plane"]), ([PLANE], [b"plane", b"plane"])]
)
def test_infer_several_images_pair_or_share_questions(client, ct_dicom, radiology_png, questions, topics):
    result = client.infer(
        "production", [build_tensor("image", [ct_dicom, radiology_png]), build_tensor("question", questions)]
    )

    assert result.as_numpy("topic").tolist() == topics


def test_infer_json_with_base64_and_unknown_fields_succeeds(server, radiology_png):
    image = build_json_input("image", [base64.b64encode(radiology_png).decode()], shape=[1, 1], extra=1)
    body = {"inputs": [image, build_json_input("question", PLANE)], "parameters": {"priority": 3}, "extra": 1}

    outputs = server.http.post(INFER, json=body).json()["outputs"]

    assert build_json_input("topic", "plane") in outputs
    assert not any("parameters" in output for output in outputs)


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_infer_compressed_request_succeeds(client, ct_dicom, algorithm):
    inputs = [build_tensor("image", [ct_dicom]), build_tensor("question", [PLANE])]

    result = client.infer(
        "production",
        inputs,
        request_compression_algorithm=algorithm,
        response_compression_algorithm=algorithm,
    )

    assert result.as_numpy("topic").tolist() == [b"plane"]


def test_infer_service_name_is_answered_by_production(client, ct_dicom):
    result = client.infer("radvqa", [build_tensor("image", [ct_dicom]), build_tensor("question", [PLANE])])

    assert client.is_model_ready("radvqa") and client.is_model_ready("radvqa", VERSION)
    assert result.get_response()["parameters"]["model"] == STARTER


def test_infer_error_reaches_client_with_code(client, radiology_png):
    question = build_tensor("question", [PLANE])

    with pytest.raises(InferenceServerException, match=r"\[400\] damaged_image: Image at index 1:"):
        client.infer("production", [build_tensor("image", [radiology_png, radiology_png[:999]]), question])
    with pytest.raises(InferenceServerException, match=r"\[404\] model_not_found"):
        client.infer("other", [build_tensor("image", [radiology_png]), question])


@pytest.mark.parametrize(
    ("inputs", "code"),
    [
        ([build_json_input("question", PLANE)], "invalid_tensor"),
        (
            [
                build_json_input("image", ""),
                build_json_input("image", ""),
                build_json_input("question", PLANE),
            ],
            "invalid_tensor",
        ),
        ([build_json_input("image", "", shape=[2]), build_json_input("question", PLANE)], "invalid_tensor"),
        (
            [build_json_input("image", "", ""), build_json_input("question", PLANE, PLANE, PLANE)],
            "invalid_tensor",
        ),
        ([build_json_input("image", "", parameters={"binary_data_size": 9})], "invalid_tensor"),
        ([build_json_input("image", "", datatype="FP32")], "invalid_field"),
        ([build_json_input("image", "", shape=[10**30])], "too_many_rows"),
        ([build_json_input("image", "?"), build_json_input("question", PLANE)], "invalid_base64"),
    ],
)
def test_infer_invalid_tensors_return_protocol_error(server, inputs, code):
    response = server.http.post(INFER, json={"inputs": inputs})

    assert response.status_code in (400, 413)
    assert response.json().keys() == {"error"} and response.json()["error"].startswith(code)


def test_routing_error_returns_protocol_error(server):
    assert server.http.get("/v2/models/production/stats").json().keys() == {"error"}
    assert server.http.get(INFER).json().keys() == {"error"}


def test_infer_mutated_binary_body_never_returns_5xx(server):
    inputs = [build_tensor("image", [b"no image"]), build_tensor("question", [PLANE, QUESTION])]
    body, json_length = triton.InferenceServerClient.generate_request_body(inputs)
    generator = random.Random(0)

    for _ in range(200):
        changed = bytearray(body[: generator.choice([len(body), generator.randrange(1, len(body))])])
        changed[generator.randrange(len(changed))] = generator.randrange(256)
        length = generator.choice([json_length, json_length, generator.randrange(-9, 999), "many"])
        headers = {"Inference-Header-Content-Length": str(length)}
        assert server.http.post(INFER, content=bytes(changed), headers=headers).status_code in (400, 413, 415)
