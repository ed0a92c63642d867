"""The Open Inference Protocol over gRPC, through tritonclient and its own message definitions."""

import hmac
import json
import random
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from radvqa.server.grpc import messages
from support.server import QUESTION, TIMEOUT_S, run_server, wait_until
from support.starter import STARTER, STARTER_VERSION

PLANE = "what plane is this?"
INFER_ROUTE = "/inference.GRPCInferenceService/ModelInfer"
AUTHORIZATION = {"authorization": "Bearer s3cret"}


@pytest.fixture(scope="module")
def client(server):
    with triton.InferenceServerClient(server.grpc_address) as client:
        yield client


@pytest.fixture(scope="module")
def restricted_client(restricted_server):
    with triton.InferenceServerClient(restricted_server.grpc_address) as client:
        yield client


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.grpc_address) as channel:
        yield channel


def build_inputs(images, questions, shape=(-1,)):
    arrays = {
        "question": np.array(questions, object).reshape(shape),
        "image": np.array(images, object).reshape(shape),
    }
    return [
        triton.InferInput(name, list(array.shape), "BYTES").set_data_from_numpy(array)
        for name, array in arrays.items()
    ]


def build_typed_request(image, question, **image_fields):
    def build_tensor(name, element):
        return {"name": name, "datatype": "BYTES", "shape": [1], "contents": {"bytes_contents": [element]}}

    inputs = [build_tensor("image", image) | image_fields, build_tensor("question", question)]
    return service_pb2.ModelInferRequest(model_name="production", inputs=inputs)


def test_descriptor_set_matches_proto_source(tmp_path):
    directory = Path(messages.__file__).parent
    command = [
        "-m",
        "grpc_tools.protoc",
        "-I.",
        f"--descriptor_set_out={tmp_path / 'out'}",
        "inference.proto",
    ]

    subprocess.run([sys.executable, *command], cwd=directory, check=True)

    assert (tmp_path / "out").read_bytes() == (directory / "inference.binpb").read_bytes()


def test_messages_coexist_with_tritonclient_and_match_its_fields():
    def compare_fields(ours, theirs):
        for field in ours.fields:
            expected = theirs.fields_by_name[field.name]
            assert (field.number, field.type, field.is_repeated) == (
                expected.number,
                expected.type,
                expected.is_repeated,
            )
            if field.message_type:
                compare_fields(field.message_type, expected.message_type)

    descriptors = messages.get_message_class("ModelInferRequest").DESCRIPTOR.file.message_types_by_name
    assert len(descriptors) == 16
    for name, descriptor in descriptors.items():
        compare_fields(descriptor, getattr(service_pb2, name).DESCRIPTOR)


def test_health_and_metadata_match_protocol(client):
    metadata = client.get_model_metadata("starter", str(STARTER_VERSION))

    assert client.is_server_live() and client.is_server_ready()
    assert client.get_server_metadata().name == "radvqa"
    assert client.is_model_ready("production") and client.is_model_ready("radvqa")
    assert not client.is_model_ready("starter", "99") and not client.is_model_ready("other")
    assert (metadata.versions, [tensor.name for tensor in metadata.inputs]) == (
        [str(STARTER_VERSION)],
        ["image", "question"],
    )
    assert client.get_model_config("production").config.max_batch_size == 32


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_infer_raw_contents_match_v1_answers(client, server, ct_dicom, shape):
    parameters = {"min_confidence": 0.0, "use_metadata": False, "window_center": 40, "window_width": 400.0}
    inputs = build_inputs([ct_dicom], [QUESTION, PLANE], shape)

    result = client.infer(
        "radvqa", inputs, request_id="7", parameters=parameters, compression_algorithm="gzip"
    )

    expected = server.ask(ct_dicom, QUESTION, PLANE, **parameters).json()["answers"]
    assert result.as_numpy("answer").shape == (2, 1)[: len(shape)]
    assert [json.loads(text) for text in result.as_numpy("details").flat] == expected
    assert [*result.as_numpy("confidence").flat] == pytest.approx(
        [answer["confidence"] for answer in expected]
    )
    assert (result.get_response().id, result.get_response().parameters["model"].string_param) == (
        "7",
        STARTER,
    )


def test_infer_typed_contents_get_typed_outputs(channel, ct_dicom):
    request = build_typed_request(ct_dicom, PLANE.encode())
    request.outputs.add(name="answer"), request.outputs.add(name="confidence")

    response = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)

    answer, confidence = (output.contents for output in response.outputs)
    assert (answer.bytes_contents, confidence.fp32_contents, response.raw_output_contents) == (
        [b"axial"],
        [1],
        [],
    )


@pytest.mark.parametrize(
    ("image_fields", "question", "code"),
    [
        ({}, b"what?", "unsupported_format"),
        ({}, b"\xff", "invalid_tensor"),
        ({}, b"?" * 501, "question_too_long"),
        ({"name": "Zq7Patient"}, b"what?", "invalid_tensor"),
        ({"datatype": "FP32"}, b"what?", "invalid_tensor"),
        ({"shape": [-1, -1]}, b"what?", "invalid_tensor"),
        ({"shape": [2]}, b"what?", "invalid_tensor"),
        ({"shape": [2**62]}, b"what?", "too_many_rows"),
    ],
)
def test_infer_invalid_input_returns_invalid_argument(channel, image_fields, question, code):
    with pytest.raises(grpc.RpcError) as raised:
        service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(
            build_typed_request(b"text", question, **image_fields)
        )

    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert raised.value.details().startswith(code) and "Zq7Patient" not in raised.value.details()
    assert "x-request-id" in dict(raised.value.trailing_metadata())


def test_infer_errors_name_image_index_and_model(client, radiology_png):
    with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*damaged_image: Image at index 1:"):
        client.infer("production", build_inputs([radiology_png, radiology_png[:999]], [PLANE]))
    with pytest.raises(InferenceServerException, match=r"NOT_FOUND.*model_not_found"):
        client.infer("other", build_inputs([radiology_png], [PLANE]))


def test_infer_mutated_message_never_returns_internal_error(channel):
    message, generator = build_typed_request(b"text", PLANE.encode()).SerializeToString(), random.Random(0)

    for _ in range(200):
        mutated = bytearray(message)
        mutated[generator.randrange(len(mutated))] = generator.randrange(256)
        with pytest.raises(grpc.RpcError) as raised:
            channel.unary_unary(INFER_ROUTE)(bytes(mutated))
        assert raised.value.code() in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.NOT_FOUND)


def test_grpc_with_keys_authenticates_and_audits(restricted_server, restricted_client, ct_dicom):
    inputs = build_inputs([ct_dicom], [PLANE])

    assert restricted_client.is_server_live() and restricted_client.is_server_ready()
    with pytest.raises(InferenceServerException, match=r"UNAUTHENTICATED.*missing_key"):
        restricted_client.get_model_metadata("production")
    with pytest.raises(InferenceServerException, match=r"UNAUTHENTICATED.*invalid_key"):
        restricted_client.infer("production", inputs, headers={"authorization": "Bearer wrong"})
    restricted_client.infer("production", inputs, headers=AUTHORIZATION)

    refusal, record = restricted_server.read_audit()[-2:]
    assert (refusal["status"], record["route"], record["key_name"], record["model"]) == (
        401,
        INFER_ROUTE,
        "ward",
        STARTER,
    )
    assert record["image_hmac"] == hmac.new(b"audit key", ct_dicom, "sha256").hexdigest()
    assert restricted_server.read_metric("radvqa_http_requests_total", route=INFER_ROUTE, status="401") >= 1


def test_message_limit_follows_upload_limit(restricted_server, restricted_client):
    with pytest.raises(InferenceServerException, match="unsupported_format"):  # Past gRPC's default of 4 MiB.
        restricted_client.infer(
            "production", build_inputs([b"?" * 7 * 2**20], [PLANE]), headers=AUTHORIZATION
        )
    with pytest.raises(InferenceServerException, match=r"RESOURCE_EXHAUSTED.*larger than max"):
        restricted_client.infer(
            "production", build_inputs([b"?" * 9 * 2**20], [PLANE]), headers=AUTHORIZATION
        )

    wait_until(lambda: restricted_server.read_metric("radvqa_requests_in_flight") == 0)


def test_infer_under_overload_returns_resource_exhausted(restricted_client, occupy_slot, ct_dicom):
    with occupy_slot():
        with pytest.raises(InferenceServerException, match=r"RESOURCE_EXHAUSTED.*overloaded"):
            restricted_client.infer("production", build_inputs([ct_dicom], [PLANE]), headers=AUTHORIZATION)
        assert restricted_client.is_server_ready()


@pytest.mark.parametrize("client_timeout_s", [None, 2])
def test_infer_cancelled_or_past_deadline_drops_work(restricted_server, radiology_png, client_timeout_s):
    def count_disconnects():
        return restricted_server.read_metric("radvqa_http_requests_total", route=INFER_ROUTE, status="499")

    request = build_typed_request(radiology_png, PLANE.encode())
    admitted_count, disconnect_count = restricted_server.count_admitted(), count_disconnects()
    with (
        grpc.insecure_channel(restricted_server.grpc_address) as channel,
        restricted_server.suspend_decoders(),
    ):
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        call = stub.ModelInfer.future(request, client_timeout_s, [*AUTHORIZATION.items()])
        wait_until(lambda: restricted_server.count_admitted() > admitted_count)
        if client_timeout_s is None:
            call.cancel()

        wait_until(lambda: count_disconnects() == disconnect_count + 1, timeout_s=15)
        assert restricted_server.read_metric("radvqa_requests_in_flight") == 0


def test_sigterm_fails_health_first_and_finishes_calls(ct_dicom):
    statuses = health_pb2.HealthCheckResponse
    with (
        run_server("--grpc-port", 0, "--deadline-s", 600) as server,
        grpc.insecure_channel(server.grpc_address) as channel,
    ):
        updates = health_pb2_grpc.HealthStub(channel).Watch(
            health_pb2.HealthCheckRequest(), timeout=TIMEOUT_S
        )
        assert next(updates).status == statuses.SERVING
        with server.suspend_decoders():
            request = build_typed_request(ct_dicom, PLANE.encode())
            call = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer.future(request)
            wait_until(server.count_admitted)
            server.process.terminate()
            assert next(updates).status == statuses.NOT_SERVING

        assert call.result().outputs[0].contents.bytes_contents == [b"axial"]
        assert server.process.wait(60) == 0
        assert server.read_log()[-1]["event"] == "stopped"
