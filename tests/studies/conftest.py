import pytest

from radvqa.imaging import DecoderPool


@pytest.fixture(scope="module")
def pool():
    with DecoderPool(1) as pool:
        yield pool
