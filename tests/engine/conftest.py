import numpy as np
import pytest
from PIL import Image

from support.two_graph_bundle import write_two_graph_bundle


@pytest.fixture(scope="session")
def two_graph_bundle(tmp_path_factory):
    return write_two_graph_bundle(tmp_path_factory.mktemp("two-graphs"))


@pytest.fixture(scope="session")
def create_image_file(tmp_path_factory):
    """Return a function that writes noise around a mean gray level."""
    directory = tmp_path_factory.mktemp("images")

    def create(mean, seed=0):
        path = directory / f"{mean}-{seed}.png"
        Image.fromarray(np.random.default_rng(seed).integers(mean - 10, mean + 10, (32, 32), np.uint8)).save(
            path
        )
        return path

    return create
