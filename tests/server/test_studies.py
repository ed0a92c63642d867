"""POST /v1/studies/answer and /v1/studies/series."""

import gzip
import hmac
import io
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from fhir.resources.R4B.bundle import Bundle

from radvqa.limits import MAX_SERIES_FRAMES_READ
from support.server import assert_problem, read_response, run_server, wait_until

MIB = 2**20
QUESTIONS = ["is this a CT?", "what plane is this?", "what organ is this?"]
SLICE_COUNT = 20


def generate_slices(ct_dicom, count, scale=1, series_uid="1.2.3"):
    dataset = pydicom.dcmread(io.BytesIO(ct_dicom))
    dataset.PixelData = np.kron(dataset.pixel_array, np.ones((scale, scale), np.int16)).tobytes()
    dataset.Rows = dataset.Columns = 128 * scale
    dataset.SeriesInstanceUID = series_uid
    for index in range(count):
        dataset.SOPInstanceUID, dataset.ImagePositionPatient = f"{series_uid}.{index + 1}", [0, 0, index]
        dataset.save_as(file := io.BytesIO())
        yield file.getvalue()


def generate_related_body(files):
    for data in files:
        yield b"\r\n--cut\r\nContent-Type: application/dicom\r\n\r\n" + data
    yield b"\r\n--cut--"


def post_related(server, files):
    headers = {"Content-Type": 'multipart/related; type="application/dicom"; boundary="cut"'}
    body = generate_related_body(files)
    return server.http.post(
        "/v1/studies/answer", content=body, headers=headers, params={"question": QUESTIONS}
    )


def post_form(server, files, path="/v1/studies/answer", headers=None, **fields):
    parts = [("image", data) for data in files]
    return server.http.post(path, files=parts, data={"question": QUESTIONS} | fields, headers=headers)


def build_zip(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for index, data in enumerate(files):
            archive.writestr(f"../study/{index}", data)
    return file.getvalue()


@pytest.fixture(scope="module")
def slices(ct_dicom):
    return list(generate_slices(ct_dicom, SLICE_COUNT))


def test_study_every_upload_format_and_order_gets_same_answers(server, slices):
    responses = [
        post_form(server, slices),
        post_form(server, [build_zip(slices[::-1])]),
        post_related(server, slices[::-1]),
        server.http.post(
            "/v1/studies/answer",
            content=build_zip(slices),
            params={"question": QUESTIONS},
            headers={"Content-Type": "application/zip"},
        ),
    ]

    expected, *others = [series for response in responses for series in response.json()["series"]]
    assert (expected["series_uid"], expected["status"]) == ("1.2.3", "answered")
    assert (expected["frame_count"], expected["frames_read"]) == (SLICE_COUNT, MAX_SERIES_FRAMES_READ)
    assert [answer["answer"] for answer in expected["answers"][:2]] == ["yes", "axial"]
    assert [series["answers"] for series in others] == [expected["answers"]] * 3


def test_study_nifti_volume_is_one_series(server, ct_dicom):
    pixels = pydicom.dcmread(io.BytesIO(ct_dicom)).pixel_array
    volume = nibabel.Nifti1Image(np.dstack([pixels.T] * 6), np.diag([-1.0, -1.0, 5.0, 1.0]))

    [series] = post_form(server, [gzip.compress(volume.to_bytes())]).json()["series"]

    assert (series["status"], series["frame_count"], series["answers"][1]["answer"]) == (
        "answered",
        6,
        "axial",
    )


def test_study_damaged_file_fails_only_its_series(server, slices, ct_dicom):
    [other] = generate_slices(ct_dicom, 1, series_uid="1.2.4")

    reply = post_form(server, [*slices[:3], other[:20_000]], use_metadata="false").json()

    series_by_uid = {series["series_uid"]: series for series in reply["series"]}
    assert (series_by_uid["1.2.3"]["status"], series_by_uid["1.2.4"]["status"]) == ("answered", "failed")
    assert {answer["source"] for answer in series_by_uid["1.2.3"]["answers"]} == {"image"}


def test_study_accept_fhir_returns_valid_bundle(server, slices):
    response = post_form(server, slices[:3], headers={"Accept": "application/fhir+json"})

    assert response.headers["content-type"] == "application/fhir+json"
    assert "DiagnosticReport" in {
        entry.resource.get_resource_type() for entry in Bundle(**response.json()).entry
    }


def test_series_list_gives_files_in_display_order(server, slices):
    [series] = post_form(server, [slices[1], slices[0], slices[2]], "/v1/studies/series").json()["series"]

    assert [instance["file_index"] for instance in series["instances"]] in ([1, 0, 2], [2, 0, 1])


def test_study_invalid_request_returns_specific_code(server, slices):
    truncated = b"".join(generate_related_body(slices[:2]))[:-9]
    related = {"Content-Type": "multipart/related; boundary=cut"}

    assert_problem(post_form(server, []), 400, "missing_image")
    assert_problem(post_form(server, slices[:1], question=[]), 400, "missing_question")
    assert_problem(post_form(server, slices[:1], frame=3), 400, "unknown_field")
    assert_problem(post_form(server, slices[:1], model="other"), 404, "model_not_found")
    assert_problem(post_form(server, [b"a letter"]), 415, "unsupported_format")
    assert_problem(
        post_form(server, slices[:1], headers={"Accept": "application/dicom"}), 406, "not_acceptable"
    )
    assert_problem(server.http.post("/v1/studies/answer", json={}), 415, "unsupported_content_type")
    assert_problem(
        server.http.post("/v1/studies/answer", content=truncated, headers=related), 400, "malformed_form"
    )


def test_study_over_limit_declared_or_expanded_returns_413(restricted_server, slices):
    headers = ["Authorization: Bearer s3cret", f"Content-Length: {9 * MIB}"]
    with restricted_server.begin_post(*headers, path="/v1/studies/answer") as connection:
        assert_problem(read_response(connection), 413, "study_too_large")

    assert_problem(
        post_form(restricted_server, [build_zip([slices[0] + bytes(9 * MIB)])]), 413, "study_too_large"
    )


def test_study_is_admitted_and_audited_like_an_image(restricted_server, occupy_slot, slices):
    with occupy_slot():
        assert_problem(post_form(restricted_server, slices), 429, "overloaded")
    assert post_form(restricted_server, slices).status_code == 200

    expected_hmac = hmac.new(b"audit key", b"".join(slices), "sha256").hexdigest()
    assert restricted_server.read_audit()[-1]["image_hmac"] == expected_hmac


def test_study_memory_does_not_grow_with_pixel_data(ct_dicom, tmp_path):
    def read_peak_mib(process_id):
        status = Path(f"/proc/{process_id}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    def measure_peak_mib(slice_count):
        [series] = post_related(server, generate_slices(ct_dicom, slice_count, scale=4)).json()["series"]
        assert (series["status"], series["frame_count"]) == ("answered", slice_count)
        return sum(read_peak_mib(process.pid) for process in [server.process, *server.list_decoders()])

    with run_server("--max-upload-mib", 64, env={"TMPDIR": str(tmp_path)}) as server:
        growth_mib = -measure_peak_mib(100) + measure_peak_mib(600)  # 250 MiB more pixel data.
        wait_until(lambda: server.read_metric("radvqa_upload_bytes") == 0)

    assert growth_mib < 60
    assert list(tmp_path.iterdir()) == []
