import pytest

import radvqa
from radvqa.registry import Registry
from support.batch import write_scans
from support.release import RELEASED_BUNDLE


@pytest.fixture(autouse=True)
def registry(tmp_path_factory, monkeypatch):
    """The default registry, whose production is the small model `shapes:1`."""
    registry = Registry(tmp_path_factory.mktemp("registry"))
    registry.promote(str(registry.publish(RELEASED_BUNDLE, "shapes").id))
    monkeypatch.setenv("RADVQA_REGISTRY", str(registry.root))
    return registry


@pytest.fixture
def small_engine(registry):
    return radvqa.load(device="cpu")


@pytest.fixture
def scans(tmp_path, radiology_png, ct_dicom):
    return write_scans(tmp_path / "scans", radiology_png, ct_dicom)
