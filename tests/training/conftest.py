import logging

import pytest
import torch

from support.training import RECIPE, write_data

# pytest's log capture would turn on the exporter's trace, thousands of empty records.
logging.getLogger("torch.__trace").disabled = True


@pytest.fixture(scope="package", autouse=True)
def _use_one_thread():
    """Tiny networks gain nothing from more, and on a busy machine threads wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shapes_table(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(scope="session")
def shapes_recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "shapes.toml"
    path.write_text(RECIPE)
    return path
