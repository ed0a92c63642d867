"""Fitting one image network, and loading it again."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from radvqa.errors import NotFoundError
from radvqa.utils.atomic_files import write_atomically
from radvqa_training.config.networks import NetworkSettings
from radvqa_training.config.tasks import TaskDefinition
from radvqa_training.data.records import Sample
from radvqa_training.models.image_network import ImageNetwork
from radvqa_training.trainer import distributed
from radvqa_training.trainer.image_cache import ImageCache
from radvqa_training.trainer.image_objective import ImageObjective
from radvqa_training.trainer.loop import CHECKPOINT_FILE, train

WEIGHTS_FILE = "weights.safetensors"


def fit_network(
    settings: NetworkSettings,
    cache: ImageCache,
    tasks: Sequence[TaskDefinition],
    samples: Sequence[Sample],
    directory: Path,
    seed: int,
    held_out: Sequence[Sample] = (),
    teacher: ImageNetwork | None = None,
) -> ImageNetwork:
    """Return the network fitted on `samples`, on the training device. Work in `directory` is not repeated.

    The `held_out` samples only give the metrics that are logged after each epoch.
    """
    size = cache.get_preprocessing(settings.size).size
    if (directory / WEIGHTS_FILE).exists():
        return load_network(settings, size, tasks, directory).to(distributed.get_device())
    torch.manual_seed(seed)
    network = ImageNetwork(settings, size, tasks)
    objective = ImageObjective(network, cache, samples, held_out, teacher)
    elapsed_s = train(objective, settings.schedule, directory, seed)
    if distributed.is_main_process():
        weights = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
        metadata = {"seconds": f"{elapsed_s:.1f}", "device": distributed.describe_device()}
        with write_atomically(directory / WEIGHTS_FILE) as temporary_path:
            save_file(weights, temporary_path, metadata)
        for checkpoint in directory.glob(f"*{CHECKPOINT_FILE}"):
            checkpoint.unlink()
    distributed.synchronize()
    return network


def load_network(
    settings: NetworkSettings, size: int, tasks: Sequence[TaskDefinition], directory: Path
) -> ImageNetwork:
    if not (directory / WEIGHTS_FILE).exists():
        raise NotFoundError("stage_missing", f"{directory} holds no fitted network. Run the fit stage first.")
    network = ImageNetwork(settings, size, tasks, load_pretrained=False)
    network.load_state_dict(load_file(directory / WEIGHTS_FILE))
    return network.eval()


def read_training_cost(directory: Path) -> tuple[float, str]:
    """Return the training time in seconds of the network in `directory`, and the device's name."""
    with safe_open(directory / WEIGHTS_FILE, "pt") as file:
        metadata = file.metadata() or {}
    return float(metadata.get("seconds", 0)), metadata.get("device", "")
