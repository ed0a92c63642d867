import os
from pathlib import Path

import pytest

import radvqa
from support.programs import report_missing
from support.starter import STARTER, STARTER_DIRECTORY

REPOSITORY = Path(__file__).parents[1]


@pytest.fixture(scope="session", autouse=True)
def _isolate_default_registry(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("RADVQA_") and "_TEST_" not in name]:
            patch.delenv(name)
        patch.setenv("RADVQA_REGISTRY", str(tmp_path_factory.mktemp("default-registry")))
        yield


@pytest.fixture(scope="session")
def shared_data():
    data_directory = REPOSITORY.parent / "shared" / "data"
    if not data_directory.is_dir():
        report_missing("the real data sets are not in ../shared/data")
    return data_directory


@pytest.fixture(scope="session")
def starter():
    return STARTER_DIRECTORY


@pytest.fixture(scope="session")
def engine():
    return radvqa.load(STARTER, device="cpu")


@pytest.fixture(scope="session")
def ct_dicom():
    from pydicom import examples

    return examples.get_path("ct").read_bytes()


@pytest.fixture(scope="session")
def radiology_png(ct_dicom):
    from radvqa.imaging import ReadOptions, render_preview_png

    return render_preview_png(ct_dicom, ReadOptions())[0]
