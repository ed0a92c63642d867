import httpx
import pytest

from radvqa.limits import MAX_QUESTION_CHARACTERS, MAX_QUESTIONS
from support.operations import run_nginx
from support.release import RELEASED_IMAGES, copy_released_registry
from support.server import TIMEOUT_S, run_server


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    directory = tmp_path_factory.mktemp("nginx")
    with (
        run_server("--registry", copy_released_registry(directory)) as server,
        run_nginx(server.port, server.port, directory) as port,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=TIMEOUT_S, trust_env=False) as client,
    ):
        yield client


def test_nginx_passes_longest_questions_in_query(proxy):
    response = proxy.post(
        "/v1/answer",
        params={"question": ["why " * (MAX_QUESTION_CHARACTERS // 4)] * MAX_QUESTIONS},
        content=(RELEASED_IMAGES / "bar.png").read_bytes(),
        headers={"Content-Type": "image/png"},
    )
    assert len(response.json()["answers"]) == MAX_QUESTIONS


def test_nginx_streams_study_to_replica(proxy, ct_dicom):
    response = proxy.post(
        "/v1/studies/answer", files={"image": ct_dicom}, data={"question": "what plane is this?"}
    )
    assert [series["frame_count"] for series in response.json()["series"]] == [1]
