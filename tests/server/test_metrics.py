import subprocess

from prometheus_client.parser import text_string_to_metric_families

from radvqa.server.metrics import STAGES
from support.programs import require_program
from support.server import QUESTION, sum_metric
from support.starter import STARTER


def list_series(exposition):
    families = text_string_to_metric_families(exposition)
    return {(sample.name, *sample.labels.items()) for family in families for sample in family.samples}


def test_request_increments_its_metrics(server, ct_dicom):
    before = server.http.get("/metrics").text
    server.ask(ct_dicom, QUESTION, "who won the match?", min_confidence=0, use_metadata=False)
    server.http.post("/v1/answer", json={})
    after = server.http.get("/metrics").text

    def get_increase(name, **labels):
        return sum_metric(after, f"radvqa_{name}", **labels) - sum_metric(before, f"radvqa_{name}", **labels)

    assert get_increase("http_requests_total", route="/v1/answer", status="200") == 1
    assert get_increase("http_requests_total", route="/v1/answer", status="400") == 1
    assert get_increase("errors_total", kind="bad_input") == 1
    assert get_increase("http_request_duration_seconds_count", route="/v1/answer") == 2
    assert all(get_increase("stage_duration_seconds_sum", stage=stage) > 0 for stage in STAGES)
    assert get_increase("batch_size_sum") == 1
    assert get_increase("answers_total", model=STARTER, topic="modality", status="answered") == 1
    assert get_increase("answers_total", topic="none", status="unsupported_question") == 1
    assert get_increase("answer_confidence_count", topic="modality") == 1


def test_series_exist_at_zero_and_requests_add_none(server, ct_dicom):
    before = server.http.get("/metrics").text

    server.http.request("PURGE", "/v1/models")
    server.http.get("/a/new/path")
    server.http.get("/v2/models/new/versions/9/ready")
    server.ask(ct_dicom, "what organ is this?", model="new:1")

    assert list_series(server.http.get("/metrics").text) == list_series(before)
    assert 'radvqa_http_requests_total{route="/v1/answer",status="504"} 0.0' in before


def test_exposition_passes_promtool(server):
    exposition = server.http.get("/metrics").text

    lint = subprocess.run(
        [require_program("promtool"), "check", "metrics"], input=exposition, capture_output=True, text=True
    )

    assert lint.returncode == 0, lint.stderr
