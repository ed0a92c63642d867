"""`radvqa pacs` against archives that misbehave."""

import json
import socket
import ssl
import subprocess
import time
import tracemalloc
import zlib
from dataclasses import replace
from email.utils import formatdate
from urllib.parse import urlsplit

import pytest
from pydicom.uid import DeflatedExplicitVRLittleEndian

from support.archive import (
    DICOM_JSON,
    MODALITY_QUESTION,
    Response,
    create_series,
    encode_dataset,
    encode_json,
    run_mock_archive,
)
from support.cli import run_radvqa
from support.programs import require_program

STUDY_UID = "1.2.3"
LOGIN_PAGE = Response(200, b"<html><form>Sign in</form></html>", {"Content-Type": "text/html"})
TRUNCATION_WARNING = {"Warning": "299 archive: There are 3 additional results that can be requested"}


@pytest.fixture
def archive(archive):
    archive.datasets += create_series(STUDY_UID, instance_count=5)
    return archive


def run_pacs(*arguments):
    return run_radvqa("pacs", STUDY_UID, MODALITY_QUESTION, "--json", *arguments)


def get_first_result(expected_outcome):
    process = run_pacs()
    assert process.stdout, process.stderr
    result = json.loads(process.stdout)[0]
    assert (result["outcome"], process.returncode) == (expected_outcome, int(expected_outcome == "failed")), (
        result
    )
    return result


def ignore_offset(archive, headers=None):
    def respond(request):
        return replace(
            archive.build_response(replace(request, query={})), headers=DICOM_JSON | (headers or {})
        )

    return respond


@pytest.mark.parametrize(
    "response",
    [
        LOGIN_PAGE,
        Response(200),
        Response.from_json({"status": "ok"}, headers={"Content-Type": "application/json"}),
        Response.from_json(encode_json(ReferencedSOPSequence=encode_json(ReferencedSOPInstanceUID="9.9"))),
        Response.from_json(
            encode_json(FailedSOPSequence=encode_json(FailureReason=0xA700)),
            status=202,
            headers={"Content-Type": "application/dicom+json; charset=utf-8"},
        ),
    ],
    ids=["login page", "empty", "other JSON", "other UID", "failure with charset"],
)
def test_store_without_report_uid_in_receipt_fails(archive, response):
    archive.overrides["store"] = lambda _: response
    assert "store the report" in get_first_result("failed")["reason"]


def test_store_with_xml_receipt_succeeds(archive):
    def respond(request):
        archive.build_response(request)
        receipt = f"""<NativeDicomModel xmlns="http://dicom.nema.org/PS3.19/models/NativeDICOM">
            <DicomAttribute tag="00081199" vr="SQ"><Item number="1"><DicomAttribute tag="00081155" vr="UI">
            <Value number="1">{archive.datasets[-1].SOPInstanceUID}</Value>
            </DicomAttribute></Item></DicomAttribute></NativeDicomModel>"""
        return Response(200, receipt.encode(), {"Content-Type": "application/dicom+xml; charset=utf-8"})

    archive.overrides["store"] = respond
    get_first_result("stored")


def test_search_follows_pages(archive):
    archive.page_size = 2
    assert get_first_result("stored")["reply"]["frame_count"] == 5


def test_search_ends_when_offset_is_ignored(archive):
    respond = ignore_offset(archive)
    # The error status ends the test if the client does not stop.
    archive.overrides["series"] = lambda request: (
        respond(request) if len(archive.requests) < 50 else Response(400)
    )
    get_first_result("stored")
    assert archive.count_requests("series") == 2


@pytest.mark.parametrize("evidence", ["count", "warning"])
@pytest.mark.parametrize("kind", ["series", "instances"])
def test_search_truncated_by_archive_fails(archive, kind, evidence):
    archive.datasets += [*create_series(STUDY_UID, 2), *create_series(STUDY_UID, 3)]
    archive.has_counts = evidence == "count"

    def respond(request):
        if int(request.query.get("offset", 0)):
            return Response(204)
        matches = json.loads(archive.build_response(request).body)
        has_warning = evidence == "warning" and len(matches) > 2
        return Response.from_json(
            matches[:2], headers=DICOM_JSON | (TRUNCATION_WARNING if has_warning else {})
        )

    archive.overrides[kind] = respond
    process = run_pacs()
    assert process.returncode == 1
    assert "truncated a search at 2 matches" in process.stdout + process.stderr


@pytest.mark.parametrize("kind", ["series", "retrieve"])
def test_login_page_in_place_of_dicomweb_is_named(archive, kind):
    archive.overrides[kind] = lambda _: LOGIN_PAGE
    process = run_pacs()
    assert process.returncode == 1
    assert "is not DICOMweb" in process.stdout + process.stderr


def test_retrieve_with_unterminated_multipart_fails(archive):
    def respond(request):
        response = archive.build_response(request)
        return replace(response, body=response.body[:-100])

    archive.overrides["retrieve"] = respond
    assert "is not DICOMweb" in get_first_result("failed")["reason"]


def test_retrieve_deflate_bomb_is_not_inflated_in_parent_process(archive):
    del archive.datasets[1:]
    archive.datasets[0].file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian
    content = encode_dataset(archive.datasets[0])
    body_offset = 144 + int.from_bytes(content[140:144], "little")
    header = zlib.decompress(content[body_offset:], -zlib.MAX_WBITS).partition(b"\xe0\x7f\x10\x00")[0]
    compressor = zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
    chunks = [header, b"\xe0\x7f\x10\x00OW\0\0", (300 * 2**20).to_bytes(4, "little"), *[bytes(2**20)] * 300]
    bomb = content[:body_offset] + b"".join(map(compressor.compress, chunks)) + compressor.flush()
    archive.overrides["retrieve"] = lambda _: Response.from_file(bomb)

    tracemalloc.start()
    try:
        run_pacs()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert archive.count_requests("retrieve") == 1
    assert peak_bytes < 200 * 2**20


def test_retrieve_after_406_asks_for_default_transfer_syntax(archive):
    archive.overrides["retrieve"] = lambda request: "*" in request.headers["Accept"] and Response(406)
    get_first_result("stored")


@pytest.mark.parametrize(
    ("status", "format_delay"),
    [(429, str), (503, lambda delay_s: formatdate(time.time() + delay_s + 1, usegmt=True))],
    ids=["seconds", "date"],
)
def test_retry_waits_for_retry_after(archive, status, format_delay):
    request_times = []

    def respond(_):
        request_times.append(time.monotonic())
        return len(request_times) == 1 and Response(status, headers={"Retry-After": format_delay(2)})

    archive.overrides["store"] = respond
    get_first_result("stored")
    assert request_times[1] - request_times[0] >= 1.9


def test_retry_after_of_an_hour_fails_without_retry(archive):
    archive.overrides["store"] = lambda _: Response(503, headers={"Retry-After": "3600"})
    assert "too busy" in get_first_result("failed")["reason"]
    assert archive.count_requests("store") == 1


def test_requests_carry_bearer_token_despite_netrc_and_port_in_host(archive, tmp_path, monkeypatch):
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login other password other\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RADVQA_PACS_TOKEN", "token\n")
    get_first_result("stored")
    headers = {(request.headers["Authorization"], request.headers["Host"]) for request in archive.requests}
    assert headers == {("Bearer token", urlsplit(archive.url).netloc)}


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_series_with_letters_in_uid_is_answered(archive):
    archive.datasets[:] = create_series(STUDY_UID, SeriesInstanceUID="1.2.abc")
    get_first_result("stored")


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize("series_uid", ["", "..", "1.2/3?x"])
def test_series_with_unusable_uid_fails_with_cause(archive, series_uid):
    archive.datasets[:] = create_series(STUDY_UID, SeriesInstanceUID=series_uid)
    assert "Series Instance UID is missing or invalid" in get_first_result("failed")["reason"]


def test_series_without_instances_is_skipped(archive):
    archive.has_counts = False
    archive.overrides["instances"] = lambda _: Response(204)
    assert "no instances" in get_first_result("skipped")["reason"]


def test_archive_that_is_down_is_named():
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        process = run_pacs("--url", f"http://127.0.0.1:{closed_port.getsockname()[1]}/dicom-web")
    assert process.returncode == 1
    assert "cannot be reached" in process.stderr


def test_https_needs_authority_in_ca_bundle(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    flags = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=archive"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    command = [require_program("openssl"), *flags.split(), *names, "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with run_mock_archive(context) as archive:
        archive.datasets += create_series(STUDY_UID)
        monkeypatch.setenv("RADVQA_PACS_URL", archive.url)
        assert "certificate is not trusted" in run_pacs().stderr
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        get_first_result("stored")
