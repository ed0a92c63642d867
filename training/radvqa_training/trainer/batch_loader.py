"""Training batches: read from the image cache, moved to the device, and augmented there."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

from radvqa.imaging.preprocessing import Preprocessing
from radvqa_training.data.records import Sample
from radvqa_training.models.image_network import ImageNetwork
from radvqa_training.trainer.augmentation import augment_images, sample_transforms
from radvqa_training.trainer.image_cache import ImageCache
from radvqa_training.trainer.prediction import get_batch_size, move_to_device
from radvqa_training.trainer.row_cache import CachedRows

SIDE_PATTERN = re.compile(r"\b(left|right|lt|rt|situs|dextro\w*|levo\w*)\b", re.IGNORECASE)
# Crops are cut from an image this much larger than the input, so that most are not upsampled.
SOURCE_SCALE = 1.25
# The inputs are copied to the GPU once if they take at most this fraction of its free memory.
GPU_MEMORY_FRACTION = 0.25


def load_training_inputs(cache: ImageCache, samples: Sequence[Sample], network: ImageNetwork) -> CachedRows:
    """Return a frozen network's encodings, or else the whole images that crops are cut from."""
    if network.settings.frozen:
        return cache.load_inputs(samples, network)
    return cache.load_pixels(samples, Preprocessing(size=round(network.size * SOURCE_SCALE)))


class BatchLoader:
    """Loads batches for a network that is on its training device. No call waits for the GPU."""

    def __init__(self, cache: ImageCache, samples: Sequence[Sample], network: ImageNetwork) -> None:
        self._settings, self._size, self._device = network.settings, network.size, network.device
        self._inputs = load_training_inputs(cache, samples, network)
        self._resident_inputs = _copy_to_gpu_if_small(self._inputs, self._device)
        self._aspect_ratios = torch.ones(len(samples), device=self._device)
        if not self._settings.frozen and cache.preprocessing.resize != "stretch":
            self._aspect_ratios[:] = torch.from_numpy(self._inputs.select_field("aspect_ratio")[:])
        may_flip = self._settings.augmentation.flip and all(
            task.settings.mirroring != "forbidden" for task in network.tasks.values()
        )
        self._may_flip = torch.tensor(
            [may_flip and not _has_sided_label(sample) for sample in samples], device=self._device
        )

    def load_batch(self, indices: Tensor, host_indices: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the network's input and, unless it is frozen, the transform of each image."""
        resident = self._resident_inputs
        batch = self._inputs[host_indices.numpy()] if resident is None else resident[indices]
        inputs = move_to_device(batch, self._device)
        if self._settings.frozen:
            return inputs, None
        augmentation = self._settings.augmentation
        transforms = sample_transforms(augmentation, self._aspect_ratios[indices], self._may_flip[indices])
        return augment_images(augmentation, inputs, transforms, self._size), transforms


def _copy_to_gpu_if_small(inputs: CachedRows, device: torch.device) -> Tensor | None:
    if device.type != "cuda" or inputs.nbytes > GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]:
        return None
    batches = inputs.iterate_batches(get_batch_size(device))
    return torch.cat([torch.from_numpy(batch).to(device) for batch in batches])


def _has_sided_label(sample: Sample) -> bool:
    labels = [label for labels in sample.labels.values() for label in labels]
    blended = [sample.image.blend.diagnosis] if sample.image.blend else []
    return any(map(SIDE_PATTERN.search, labels + blended))
