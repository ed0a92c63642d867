"""A torch network's outputs for cached inputs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from radvqa_training.models.image_network import ImageNetwork, NetworkOutput
from radvqa_training.progress import track_progress
from radvqa_training.trainer.row_cache import CachedRows


@dataclass(frozen=True)
class Prediction:
    """float32, on the CPU, with a row for each image."""

    logits: dict[str, Tensor]
    features: Tensor


def get_batch_size(device: torch.device) -> int:
    return 256 if device.type == "cuda" else 16


def move_to_device(batch: NDArray[Any] | Tensor, device: torch.device) -> Tensor:
    """Return pixels, [batch, size, size, 3], or encodings, [batch, width], as a network's float input."""
    tensor = torch.as_tensor(batch)
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.pin_memory().to(device, non_blocking=True)
    return (tensor.permute(0, 3, 1, 2) if tensor.dim() == 4 else tensor).float()


@torch.no_grad()
def iterate_outputs(
    network: ImageNetwork, inputs: CachedRows, description: str = "Predicting"
) -> Iterator[NetworkOutput]:
    """Yield the output for each batch of `inputs`, which come from `ImageCache.load_inputs`."""
    network.eval()
    batch_size = get_batch_size(network.device)
    for batch in track_progress(
        inputs.iterate_batches(batch_size), description, math.ceil(len(inputs) / batch_size)
    ):
        yield network(move_to_device(batch, network.device))


def predict(network: ImageNetwork, inputs: CachedRows) -> Prediction:
    """Return the outputs for all of `inputs`, which must not be empty."""
    batches = [(output.logits, output.features.cpu()) for output in iterate_outputs(network, inputs)]
    logits = {name: torch.cat([logits[name] for logits, _ in batches]).cpu() for name in network.tasks}
    return Prediction(logits, torch.cat([features for _, features in batches]))
