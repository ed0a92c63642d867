"""One softmax over the labels. A sample gives the set of labels that contains the true one."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from radvqa_training.config.networks import LossSettings
from radvqa_training.config.tasks import TaskDefinition
from radvqa_training.data.records import Sample
from radvqa_training.losses.label_smoothing import compute_smoothed_loss
from radvqa_training.losses.mixup import Mixtures
from radvqa_training.losses.super_loss import compute_super_loss
from radvqa_training.tasks.base import Task


class MulticlassTask(Task):
    """`allowed`, [samples, labels], masks the possible labels: all of them where the task is unknown."""

    metric_name = "accuracy"

    def __init__(
        self, definition: TaskDefinition, samples: Sequence[Sample], device: torch.device | None = None
    ) -> None:
        super().__init__(definition, samples, device)
        label_sets = [sample.labels.get(definition.name) for sample in samples]
        allowed = np.zeros((len(samples), len(definition.labels)), bool)
        for row, labels in zip(allowed, label_sets, strict=True):
            row[[self.label_to_index[label] for label in labels] if labels else slice(None)] = True
        self.allowed = torch.from_numpy(allowed).to(device)
        self.is_known = torch.tensor(list(map(bool, label_sets)), dtype=torch.bool, device=device)
        exact = [
            (index, min(labels))
            for index, labels in enumerate(label_sets)
            if len(labels or ()) == 1 and labels
        ]
        # The samples that have exactly one possible label, and that label.
        self.exact_indices = torch.tensor([index for index, _ in exact], dtype=torch.long)
        self.exact_classes = torch.tensor(
            [self.label_to_index[label] for _, label in exact], dtype=torch.long
        )

    @cached_property
    def balancing_weights(self) -> Tensor:
        """A weight for each sample, under which every label that occurs has the same total."""
        counts = self.exact_classes.bincount()
        weights = self.is_known.float().cpu()
        weights[self.exact_indices] = counts.sum() / (counts.count_nonzero() * counts[self.exact_classes])
        return weights.to(self.is_known.device)

    def compute_losses(self, logits: Tensor, mixtures: Mixtures, settings: LossSettings) -> Tensor:
        allowed = self.allowed[mixtures.indices]
        losses = compute_smoothed_loss(logits[:, None], allowed, settings.label_smoothing)
        if settings.super_loss:
            # An example is hard while its loss is above that of a uniform prediction.
            losses = compute_super_loss(losses, math.log(logits.shape[1]), settings.super_loss)
        weights = self.balancing_weights if self._is_balanced(settings) else self.is_known
        return (losses * mixtures.weights * weights[mixtures.indices]).sum(1)

    def compute_distillation_losses(self, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        return functional.cross_entropy(logits.float(), teacher_logits.float().softmax(1), reduction="none")

    def compute_metric(self, logits: Tensor) -> float:
        return self.mark_correct(logits).float().mean().item()

    def predict_labels(self, logits: Tensor) -> Tensor:
        return logits.argmax(1)[self.is_known]

    def mark_correct(self, logits: Tensor) -> Tensor:
        is_allowed = self.allowed.gather(1, logits.argmax(1, keepdim=True))[:, 0]
        return (is_allowed & logits.isfinite().all(1))[self.is_known]

    def _is_balanced(self, settings: LossSettings) -> bool:
        if settings.balanced is None:
            return self.definition.settings.positive_label is not None
        return self.definition.name in settings.balanced
