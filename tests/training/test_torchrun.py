"""Two CPU processes under torchrun, on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from support.server import find_free_port

WEIGHTS = "networks/image/image-0/weights.safetensors"
OVERRIDES = [
    "networks.image.schedule.epochs=3",
    "networks.image.loss.mixup=0.2",
    "networks.image.schedule.ema_decay=0.5",
    'export.precisions=["fp32"]',
]


def run_torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={find_free_port()}"]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    environment["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    command = [*launcher, *address, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)


@pytest.fixture(scope="module")
def directory(shapes_recipe, shapes_table, tmp_path_factory):
    """Holds a complete run, and one that was killed."""
    directory = tmp_path_factory.mktemp("torchrun")
    killed = run_torchrun(
        Path(__file__).with_name("killed_worker.py"), shapes_recipe, shapes_table, directory, *OVERRIDES
    )
    assert "SIGKILL" in killed.stderr, killed.stderr
    assert not (directory / "killed" / WEIGHTS).exists()
    return directory


@pytest.fixture(scope="module")
def resumed(directory, shapes_recipe, shapes_table):
    paths = ["--data", shapes_table, "--run", directory / "killed", "--registry", directory / "registry"]
    settings = [f"--set={override}" for override in OVERRIDES]
    result = run_torchrun("-m", "--", "radvqa", "train", shapes_recipe, *paths, *settings)
    assert result.returncode == 0, result.stderr
    return result


def test_torchrun_processes_end_with_identical_weights(directory):
    first, second = (load_file(directory / f"process-{rank}.safetensors") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_torchrun_killed_run_resumes_to_identical_weights(directory, resumed):
    assert "image-0 resumes after epoch" in resumed.stderr
    complete, killed = (load_file(directory / run / WEIGHTS) for run in ("complete", "killed"))
    torch.testing.assert_close(killed, complete, rtol=0, atol=0)


def test_torchrun_publishes_from_one_process_only(directory, resumed):
    assert resumed.stdout.count("Published") == 1
    assert [path.name for path in (directory / "registry" / "shapes").iterdir()] == ["1"]
