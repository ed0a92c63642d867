import pytest

from support.release import copy_released_registry
from support.server import run_server


@pytest.fixture
def released_registry(tmp_path):
    return copy_released_registry(tmp_path)


@pytest.fixture(scope="package")
def released_server(tmp_path_factory):
    """Today's server on a registry that the release wrote."""
    with run_server("--registry", copy_released_registry(tmp_path_factory.mktemp("served"))) as server:
        yield server
