"""The loss of an image network on one batch, summed over its tasks."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from radvqa.errors import InvalidInputError
from radvqa_training.data.records import Sample
from radvqa_training.losses.mixup import Mixtures, mix_batch
from radvqa_training.models.bilateral_branch import compute_cumulative_alpha
from radvqa_training.models.image_network import ImageNetwork, NetworkOutput
from radvqa_training.tasks import MultilabelTask, RetrievalRankedTask, create_task
from radvqa_training.trainer import distributed
from radvqa_training.trainer.batch_loader import BatchLoader
from radvqa_training.trainer.image_cache import ImageCache
from radvqa_training.trainer.loop import Batch, Objective
from radvqa_training.trainer.prediction import predict


def select_labeled(samples: Sequence[Sample], network: ImageNetwork) -> list[Sample]:
    """Return the samples that have a label for one of the network's tasks."""
    return [
        sample
        for sample in samples
        if any(sample.labels.get(name) or sample.states.get(name) for name in network.tasks)
    ]


def expand_blends(
    samples: Sequence[Sample], network: ImageNetwork, device: torch.device | None = None
) -> tuple[list[Sample], Mixtures]:
    """Return the samples followed by each blend's minor component, and each sample as a mixture of those."""
    ranked_tasks = [name for name, task in network.tasks.items() if task.type == "retrieval_ranked"]
    components, indices, weights = list(samples), [], []
    for index, sample in enumerate(samples):
        blend = sample.image.blend
        indices.append((index, len(components) if blend else index))
        weights.append((1 - blend.fraction, blend.fraction) if blend else (1.0, 0.0))
        if blend:
            minor_labels = dict.fromkeys(ranked_tasks, frozenset([blend.diagnosis]))
            components.append(replace(sample, labels={**sample.labels, **minor_labels}))
    return components, Mixtures(torch.tensor(indices, device=device), torch.tensor(weights, device=device))


class ImageObjective(Objective):
    model: ImageNetwork

    def __init__(
        self,
        network: ImageNetwork,
        cache: ImageCache,
        samples: Sequence[Sample],
        held_out: Sequence[Sample] = (),
        teacher: ImageNetwork | None = None,
    ) -> None:
        device = distributed.get_device()
        samples, held_out = select_labeled(samples, network), select_labeled(held_out, network)
        self.model, self.backbone_layers = network.to(device), network.list_layers()
        self.example_count = len(samples)
        self._settings = network.settings.loss
        self._teacher = teacher

        components, self._mixtures = expand_blends(samples, network, device)
        self._tasks = {name: create_task(task, components, device) for name, task in network.tasks.items()}
        for name, task in self._tasks.items():
            if not task.is_known.any():
                raise InvalidInputError(
                    "too_few_images",
                    f"No image with a label for '{name}' is left to train on once a fold is held out. "
                    "Add images from other cases, or remove the task from the network's `topics`.",
                )
        self._ranked_tasks = {
            name: task for name, task in self._tasks.items() if isinstance(task, RetrievalRankedTask)
        }
        self._sampler = None
        if network.is_bilateral:
            self._sampler = next(iter(self._ranked_tasks.values())).create_reversed_sampler(len(samples))
        self._loader = BatchLoader(cache, samples, network)
        self._held_out_inputs = cache.load_inputs(held_out, network)
        self._held_out_tasks = [create_task(task, held_out) for task in network.tasks.values()]

    def compute_metrics(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        inputs, mixtures, transforms = self._load_batch(batch.indices, batch.host_indices)
        targets = dict.fromkeys(self._tasks, mixtures)
        output: NetworkOutput
        if self._sampler:
            alpha = compute_cumulative_alpha(batch.epoch, batch.epoch_count)
            rare_indices = self._sampler.sample_indices(len(inputs))
            rare_inputs, rare_mixtures, _ = self._load_batch(
                rare_indices.to(inputs.device, non_blocking=True), rare_indices
            )
            output = model(inputs, rare_inputs, alpha)
            targets |= dict.fromkeys(self._ranked_tasks, mixtures.mix_with(rare_mixtures, alpha))
        else:
            settings = self.model.settings
            is_masked = batch.epoch <= batch.epoch_count - settings.unmasked_epochs
            output = model(inputs, patch_dropout=settings.patch_dropout if is_masked else 0.0)

        teacher_logits = self._run_teacher(inputs)
        metrics = {}
        for name, task in self._tasks.items():
            losses = task.compute_losses(output.logits[name], targets[name], self._settings)
            if self._settings.boxes and isinstance(task, MultilabelTask) and transforms is not None:
                box_losses = task.compute_box_losses(output.patch_logits[name], batch.indices, transforms)
                losses = losses + self._settings.boxes * box_losses
            if name in teacher_logits:
                soft_losses = task.compute_distillation_losses(output.logits[name], teacher_logits[name])
                losses = losses + self._settings.distillation * soft_losses
            metrics[f"{name}_loss"] = self._settings.weights.get(name, 1.0) * losses.mean()
        return {"loss": torch.stack(list(metrics.values())).sum(), **metrics}

    def validate(self, model: nn.Module) -> dict[str, float]:
        assert isinstance(model, ImageNetwork)
        if not len(self._held_out_inputs):
            return {}
        with distributed.enable_mixed_precision():
            logits = predict(model, self._held_out_inputs).logits
        return {
            f"{task.definition.name}_{task.metric_name}": task.compute_metric(
                logits[task.definition.name].float()
            )
            for task in self._held_out_tasks
        }

    def _load_batch(self, indices: Tensor, host_indices: Tensor) -> tuple[Tensor, Mixtures, Tensor | None]:
        inputs, transforms = self._loader.load_batch(indices, host_indices)
        return *mix_batch(inputs, self._mixtures[indices], self._settings.mixup), transforms

    @torch.no_grad()
    def _run_teacher(self, images: Tensor) -> dict[str, Tensor]:
        if self._teacher is None:
            return {}
        output: NetworkOutput = self._teacher(
            functional.interpolate(images, self._teacher.size, mode="bilinear")
        )
        return output.logits
