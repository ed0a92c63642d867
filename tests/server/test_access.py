import hmac
import json
import stat

import psutil
import pytest

from support.server import QUESTION, assert_problem, read_response, run_server
from support.starter import STARTER

WARD = {"Authorization": "Bearer w4rd:s3cret"}


@pytest.fixture(scope="module")
def audit_file(tmp_path_factory):
    return tmp_path_factory.mktemp("audit") / "audit.jsonl"


@pytest.fixture(scope="module")
def config_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("config")


@pytest.fixture(scope="module")
def keyed_server(audit_file, config_directory):
    variables = {
        "RADVQA_API_KEYS": "ward:w4rd:s3cret, lab:l4b-s3cret\n",
        "RADVQA_AUDIT_FIEL": "typo",
        "RADVQA_API_KEY": "read by `ask`",
        "RADVQA_URL": "read by nothing",
        "XDG_CONFIG_HOME": str(config_directory),
    }
    with run_server("--audit-file", audit_file, env=variables) as server:
        yield server


def find_audit_record(audit_file, response):
    lines = map(json.loads, audit_file.read_text().splitlines())
    [line] = [line for line in lines if line["request_id"] == response.headers["x-request-id"]]
    return line


@pytest.mark.parametrize(
    ("authorization", "code"),
    [
        (None, "missing_key"),
        ("Basic l4b-s3cret", "missing_key"),
        ("Bearer", "invalid_key"),
        ("Bearer l4b-s3cre", "invalid_key"),
        ("Bearer lab", "invalid_key"),
        (b"Bearer l\xe4b", "invalid_key"),
    ],
)
def test_auth_invalid_key_returns_401(keyed_server, radiology_png, authorization, code):
    response = keyed_server.ask(
        radiology_png, headers={"Authorization": authorization} if authorization else {}
    )

    assert_problem(response, 401, code)
    assert response.headers["www-authenticate"] == "Bearer"


def test_auth_missing_key_is_refused_before_body(keyed_server):
    with keyed_server.begin_post("Content-Length: 1000000") as connection:
        assert_problem(read_response(connection), 401, "missing_key")


def test_auth_documented_routes_need_key_except_probes(keyed_server):
    open_paths = set()
    for template, operations in keyed_server.http.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            status = keyed_server.http.request(method, template.format(name="starter", version=1)).status_code
            assert status == (401 if operation["security"] else 200)
            open_paths |= {template} if status == 200 else set()

    assert open_paths == {"/healthz", "/readyz", "/metrics", "/v2/health/live", "/v2/health/ready"}
    assert [keyed_server.http.get(path).status_code for path in ("/", "/docs")] == [200, 200]


def test_audit_answered_request_records_key_name_model_and_hashes(
    keyed_server, audit_file, config_directory, ct_dicom
):
    line = find_audit_record(
        audit_file, keyed_server.ask(ct_dicom, headers={"Authorization": "bearer l4b-s3cret"})
    )

    key_path = config_directory / "radvqa" / "audit.key"
    key = key_path.read_bytes()
    assert (line["key_name"], line["status"], line["outcome"], line["model"]) == (
        "lab",
        200,
        "ok",
        STARTER,
    )
    assert line["image_hmac"] == hmac.new(key, ct_dicom, "sha256").hexdigest()
    assert line["questions_hmac"] == hmac.new(key, QUESTION.encode(), "sha256").hexdigest()
    assert line["time"].endswith("+00:00")
    assert {stat.S_IMODE(path.stat().st_mode) for path in (audit_file, key_path)} == {0o600}
    assert list(audit_file.parent.iterdir()) == [audit_file]


def test_audit_refused_request_is_recorded(keyed_server, audit_file):
    keyless = find_audit_record(audit_file, keyed_server.ask(b"?"))
    unreadable = find_audit_record(audit_file, keyed_server.ask(b"?", headers=WARD))

    assert (keyless["route"], keyless["key_name"], keyless["outcome"]) == ("/v1/answer", None, "missing_key")
    assert (unreadable["key_name"], unreadable["outcome"]) == ("ward", "unsupported_format")
    assert unreadable["image_hmac"] and not keyless["image_hmac"]
    assert "s3cret" not in audit_file.read_text() + keyed_server.log_path.read_text()


def test_audit_unwritable_file_refuses_requests_until_rotated(keyed_server, audit_file):
    audit_file.unlink()
    audit_file.mkdir()
    assert keyed_server.http.get("/v1/models", headers=WARD).json()["code"] == "audit_failed"
    assert keyed_server.http.get("/healthz").status_code == 200
    audit_file.rmdir()

    assert keyed_server.read_metric("radvqa_audit_failures_total") == 1
    assert keyed_server.read_metric("radvqa_http_requests_total", route="/v1/models", status="503") == 1
    assert find_audit_record(audit_file, keyed_server.http.get("/v1/models", headers=WARD))["status"] == 200


def test_audit_partial_write_refuses_request_and_leaves_whole_lines(keyed_server, audit_file, radiology_png):
    keyed_server.ask(radiology_png, headers=WARD)
    before = audit_file.read_bytes()
    process = psutil.Process(keyed_server.process.pid)
    limits = process.rlimit(psutil.RLIMIT_FSIZE)

    process.rlimit(psutil.RLIMIT_FSIZE, (len(before) + 50, limits[1]))
    response = keyed_server.ask(radiology_png, headers=WARD)
    process.rlimit(psutil.RLIMIT_FSIZE, limits)

    assert_problem(response, 503, "audit_failed")
    assert audit_file.read_bytes() == before
    assert find_audit_record(audit_file, keyed_server.ask(radiology_png, headers=WARD))["status"] == 200


def test_audit_record_after_torn_line_starts_new_line(keyed_server, audit_file):
    audit_file.write_text('{"time": "2027-')

    response = keyed_server.http.get("/v1/models", headers=WARD)

    _, line = audit_file.read_text().splitlines()
    audit_file.unlink()
    assert json.loads(line)["request_id"] == response.headers["x-request-id"]


def test_settings_unknown_variable_is_logged(keyed_server):
    [warning] = [line for line in keyed_server.read_log() if line["event"] == "unknown_variables"]

    assert warning["names"] == ["RADVQA_AUDIT_FIEL", "RADVQA_URL"]


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:80", "radvqa", "app.localhost"])
def test_keyless_server_local_host_name_is_served(server, host):
    assert server.http.get("/v1/models", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize("host", ["rebound.example:8000", "localhost.example", "127.0.0.1.example"])
def test_rebindable_host_name_is_served_only_with_keys(server, keyed_server, host):
    assert_problem(server.http.get("/v1/models", headers={"Host": host}), 403, "foreign_host")
    assert keyed_server.http.get("/v1/models", headers={"Host": host, **WARD}).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "https://site.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}],
)
def test_keyless_server_cross_site_post_returns_403(server, radiology_png, headers):
    assert_problem(server.ask(radiology_png, headers=headers), 403, "foreign_origin")


def test_keyless_server_same_origin_post_is_served(server, radiology_png):
    assert server.ask(radiology_png, headers={"Origin": server.url}).status_code == 200
    assert server.ask(radiology_png, headers={"Sec-Fetch-Site": "same-origin"}).status_code == 200
