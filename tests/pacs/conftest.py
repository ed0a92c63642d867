import pytest
from pydicom.uid import generate_uid

from support.archive import run_mock_archive
from support.orthanc import run_orthanc


@pytest.fixture(autouse=True)
def _use_cpu(monkeypatch):
    monkeypatch.setenv("RADVQA_DEVICE", "cpu")


@pytest.fixture
def study_uid():
    return generate_uid()


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    """A real archive, which `radvqa pacs` is configured to use."""
    with run_orthanc(tmp_path_factory.mktemp("orthanc")) as orthanc, pytest.MonkeyPatch.context() as patch:
        for name, value in orthanc.environment.items():
            patch.setenv(name, value)
        yield orthanc


@pytest.fixture
def archive(monkeypatch):
    """An empty mock archive, which `radvqa pacs` is configured to use."""
    with run_mock_archive() as archive:
        monkeypatch.setenv("RADVQA_PACS_URL", archive.url)
        yield archive
