"""One server is traced through good and bad requests that are full of marked patient data."""

import base64
import io
import re
import socket
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
import tritonclient.grpc as triton

from support.programs import require_program
from support.server import run_server, wait_until

MARK = "Zq7Patient"
UID = "1.2.826.0.1.77077077"
# Every call by which a process can open a file or reach another.
TRACED = "connect,sendmsg,sendmmsg,?open,openat,?creat"


def build_marked_dicom(ct_dicom):
    dataset = pydicom.dcmread(io.BytesIO(ct_dicom))
    dataset.PatientName = dataset.PatientID = MARK
    dataset.SOPInstanceUID = dataset.StudyInstanceUID = UID
    dataset.WindowCenter, dataset.WindowWidth = "7777777777", "400"
    dataset.add_new(
        0x7FE10010, "OB", bytes(3 * 2**20)
    )  # Past the size at which Starlette's own parser spools.
    dataset.save_as(file := io.BytesIO())
    return file.getvalue()


def build_chat(question, url):
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": question}]
    return {"model": "production", "user": MARK, "messages": [{"role": "user", "content": content}]}


def send_marked_grpc_calls(server, dicom):
    """Return the details of the calls that are refused."""
    errors = []
    with triton.InferenceServerClient(server.grpc_address) as client:
        for model, image in [("production", dicom), ("production", MARK.encode()), (MARK, dicom)]:
            inputs = [
                triton.InferInput(name, [1], "BYTES").set_data_from_numpy(np.array([value], object))
                for name, value in {"image": image, "question": f"is {MARK} normal?"}.items()
            ]
            try:
                client.infer(model, inputs, request_id=MARK, headers={"x-request-id": MARK})
            except triton.InferenceServerException as error:
                errors.append(error.message())
    return errors


def read_study_spool(server, dicom, directory):
    """Return the contents of the temporary file while a large study is being uploaded."""

    def find_spools():
        descriptors = Path(f"/proc/{server.process.pid}/fd").iterdir()
        return [
            path for path in descriptors if path.resolve().parent == directory and path.stat().st_size > 2**25
        ]

    with server.begin_post(f"Content-Length: {2**30}", path="/v1/studies/answer") as connection:
        connection.sendall(dicom * 12)
        return wait_until(find_spools)[0].read_bytes()


def send_marked_requests(server, dicom):
    question, named = f"what is abnormal in the ct of {MARK}?", {"image": (f"{MARK}.dcm", dicom)}
    as_json = {"image": base64.b64encode(dicom).decode(), "question": question}
    not_a_number = dicom.replace(b"7777777777", MARK.encode())  # pydicom quotes it in a warning or an error
    post = server.http.post
    answered = [
        post(
            "/v1/answer",
            files=named,
            data={"question": [question, "what organ is this?"], "min_confidence": 0},
        ),
        post("/v1/answer", json=as_json, headers={"X-Request-ID": UID, "User-Agent": MARK}),
        post("/v1/answer", content=dicom, params={"question": question}),
        post("/v1/preview", files=named),
        server.ask(dicom, question, headers={"Accept": "application/dicom"}),
    ]
    answered += [
        post("/v1/studies/answer", files=named, data={"question": question}),
        post("/v1/studies/series", files=named),
        server.ask(dicom, question, headers={"Accept": "application/fhir+json"}),
        post("/v1/chat/completions", json=build_chat(question, f"data:{MARK};base64,{as_json['image']}")),
    ]
    server.ask(not_a_number, question)
    refused = [
        server.ask(not_a_number[:9000], question),
        server.ask(MARK.encode(), question),
        server.ask(dicom, question * 50),
        *(server.ask(dicom, **{field: MARK}) for field in ("frame", "model", "heat_map", MARK)),
        post("/v1/answer", json=as_json | {"question": {MARK: MARK}}),
        post("/v1/answer", json=as_json | {"image": f"{MARK}.dcm"}),
        post("/v1/answer", content=f'{{"image": {MARK}', headers={"Content-Type": "application/json"}),
        post("/v1/answer", content=MARK, headers={"Content-Type": f"multipart/form-data; boundary={MARK}"}),
        post("/v1/answer", content=MARK, headers={"Content-Type": f"text/{MARK}"}),
        post(f"/v2/models/{MARK}/infer", json={"inputs": [{"name": MARK, "data": [MARK]}]}),
        post("/v1/chat/completions", json=build_chat(question, f"http://127.0.0.1/{MARK}")),
        post("/v1/chat/completions", json={"messages": [{"role": MARK, "content": [{"type": MARK}]}]}),
        post("/v1/studies/answer", files={"image": (MARK, MARK.encode())}, data={"question": question}),
        post("/v1/studies/answer", files=named, data={"question": question, MARK: MARK}),
        server.http.get(f"/v2/models/{MARK}"),
        server.http.get(f"/{MARK}/{UID}?name={MARK}"),
    ]
    return answered, refused


@pytest.fixture(scope="module")
def run(tmp_path_factory, ct_dicom):
    directory = tmp_path_factory.mktemp("privacy")
    trace, audit, home = directory / "trace", directory / "audit", directory / "home"
    home.mkdir()
    tracer = [
        require_program("strace"),
        "-D",
        "-f",
        "--seccomp-bpf",
        "-e",
        f"trace={TRACED}",
        "-o",
        str(trace),
    ]
    collector = socket.create_server(("127.0.0.1", 0))
    environment = {
        **dict.fromkeys(("HOME", "TMPDIR"), str(home)),
        "PYTHONDONTWRITEBYTECODE": "1",
        "RADVQA_AUDIT_KEY": "audit key",
        # What a cluster may set for all its pods.
        "ORT_DISABLE_TELEMETRY": "0",
        "FASTAPI_OTEL_AUTO_CONFIGURE": "true",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.getsockname()[1]}",
    }
    flags = ["--audit-file", audit, "--log-level", "debug", "--grpc-port", 0]
    with collector, run_server(*flags, env=environment, wrapper=tracer, cwd=home) as server:
        answered, refused = send_marked_requests(server, build_marked_dicom(ct_dicom))
        grpc_errors = send_marked_grpc_calls(server, build_marked_dicom(ct_dicom))
        spool = read_study_spool(server, build_marked_dicom(ct_dicom), home)
        metrics = server.http.get("/metrics").text
        server.process.terminate()
        wait_until(
            lambda: re.search(rf"^{server.process.pid} +\+\+\+ exited", trace.read_text(), re.MULTILINE)
        )
        written = {
            "log": server.log_path.read_text(),
            "audit": audit.read_text(),
            "metrics": metrics,
            "grpc": "".join(grpc_errors),
        }
        return SimpleNamespace(
            answered=answered,
            grpc_errors=grpc_errors,
            spool=spool,
            refused=refused,
            log=server.read_log(),
            calls=trace.read_text().splitlines(),
            home=home,
            audit=audit,
            written=written
            | {"errors": "".join(f"{response.headers}{response.text}" for response in refused)},
        )


def test_traced_requests_have_expected_statuses(run):
    assert {response.status_code for response in run.answered} == {200}
    assert all(400 <= response.status_code < 500 for response in run.refused)
    assert len(run.grpc_errors) == 2


@pytest.mark.parametrize("output_name", ["log", "audit", "metrics", "errors", "grpc"])
def test_outputs_contain_no_patient_data(run, output_name):
    answers = [answer["answer"] for answer in run.answered[0].json()["answers"] if answer["answer"]]

    assert answers
    for private in (MARK, UID, "what organ", *answers):
        assert private.lower() not in run.written[output_name].lower()


def test_logs_contain_no_pixels(run):
    assert max(map(len, (run.written["log"] + run.written["audit"]).splitlines())) < 500


def test_server_writes_only_audit_file_and_encrypted_spool(run):
    opened_to_write = {
        call.split('"')[1] for call in run.calls if re.search("O_WRONLY|O_RDWR|creat\\(", call)
    }

    # Python's tempfile tests the directory once with a file of its own, then opens the spool with O_TMPFILE.
    temporary_paths = {path for path in opened_to_write if Path(path).is_relative_to(run.home)}
    assert opened_to_write - temporary_paths == {"/dev/null", str(run.audit)}
    assert len(temporary_paths) == 2 and MARK.encode() not in run.spool
    assert not list(run.home.iterdir())


def test_server_makes_no_outbound_connection(run):
    assert any("onnxruntime" in call for call in run.calls)
    assert not [call for call in run.calls if "AF_INET" in call]


def test_log_has_one_line_per_request(run):
    logged = [(line["request_id"], line["status"]) for line in run.log if line["event"] == "request"]

    for response in run.answered + run.refused:
        assert logged.count((response.headers["x-request-id"], response.status_code)) == 1


def test_request_id_from_caller_is_kept_when_uuid(server):
    request_id = "3f2b8c1e-5d47-4a09-9c3e-7b1a2d4e6f80"

    assert (
        server.http.get("/v1/models", headers={"X-Request-ID": request_id}).headers["x-request-id"]
        == request_id
    )
