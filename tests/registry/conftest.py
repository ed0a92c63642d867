import random

import pytest

from radvqa.registry import Registry
from support.bundles import write_stub_bundle


@pytest.fixture
def bundle(tmp_path):
    weights = random.Random(0).randbytes(50_000)
    return write_stub_bundle(
        tmp_path / "bundle", weights, description="[bold]ours[/]", scores={"accuracy": 0.625}
    )


@pytest.fixture
def registry(tmp_path):
    return Registry(tmp_path / "registry", create=True)


@pytest.fixture
def blue_registry(registry, bundle):
    """A registry that holds blue:1 and blue:2."""
    registry.publish(bundle, "blue")
    registry.publish(bundle, "blue")
    return registry
