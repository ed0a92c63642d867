"""One sigmoid for each label. A label is positive, negative or unknown, and may have boxes."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn import functional

from radvqa_training.config.networks import LossSettings
from radvqa_training.config.tasks import TaskDefinition
from radvqa_training.data.records import Sample
from radvqa_training.losses.box_supervision import compute_box_loss, rasterize_boxes
from radvqa_training.losses.mixup import Mixtures
from radvqa_training.tasks.base import Task


class MultilabelTask(Task):
    """`is_labeled` and `is_positive` are [samples, labels]."""

    metric_name = "auroc"

    def __init__(
        self, definition: TaskDefinition, samples: Sequence[Sample], device: torch.device | None = None
    ) -> None:
        super().__init__(definition, samples, device)
        is_labeled, is_positive = np.zeros((2, len(samples), len(definition.labels)), bool)
        for index, sample in enumerate(samples):
            for label, state in sample.states.get(definition.name, {}).items():
                is_labeled[index, self.label_to_index[label]] = True
                is_positive[index, self.label_to_index[label]] = state
        self.is_labeled = torch.from_numpy(is_labeled).to(device)
        self.is_positive = torch.from_numpy(is_positive).to(device)
        self.is_known = self.is_labeled.any(1)
        self._boxes, self._box_labels = (tensor.to(device) for tensor in self._stack_boxes(samples))

    def compute_losses(self, logits: Tensor, mixtures: Mixtures, settings: LossSettings) -> Tensor:
        targets = self.is_positive[mixtures.indices].float()
        losses = functional.binary_cross_entropy_with_logits(
            logits.float()[:, None].expand_as(targets), targets, reduction="none"
        )
        return ((losses * self.is_labeled[mixtures.indices]).sum(2) * mixtures.weights).sum(1)

    def compute_box_losses(self, patch_logits: Tensor, indices: Tensor, transforms: Tensor) -> Tensor:
        """Return each example's loss on its boxes. `transforms` are those of its augmentation."""
        rows, columns = patch_logits.shape[2:]
        overlaps = rasterize_boxes(self._boxes[indices], transforms, (rows, columns))
        masks = (overlaps[:, :, None] & self._box_labels[indices][..., None, None]).any(1)
        return compute_box_loss(patch_logits, masks)

    def compute_distillation_losses(self, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(
            logits.float(), teacher_logits.float().sigmoid(), reduction="none"
        ).sum(1)

    def compute_metric(self, logits: Tensor) -> float:
        aurocs = [
            roc_auc_score(is_positive[is_labeled], scores[is_labeled])
            for scores, is_labeled, is_positive in zip(
                logits.T.nan_to_num(), self.is_labeled.T, self.is_positive.T, strict=True
            )
            if 0 < is_positive.sum() < is_labeled.sum()
        ]
        return float(np.mean(aurocs)) if aurocs else math.nan

    def predict_labels(self, logits: Tensor) -> Tensor:
        return (logits > 0)[self.is_labeled].long()

    def mark_correct(self, logits: Tensor) -> Tensor:
        return (((logits > 0) == self.is_positive) & logits.isfinite())[self.is_labeled]

    def _stack_boxes(self, samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
        """Return the boxes as `rasterize_boxes` takes them, and one-hot labels, all false for padding."""
        by_sample = [
            [
                (label, box)
                for label, boxes in sample.boxes.get(self.definition.name, {}).items()
                for box in boxes
            ]
            for sample in samples
        ]
        shape = (len(samples), max([1, *map(len, by_sample)]))
        geometry, labels = (
            np.zeros((*shape, 4), np.float32),
            np.zeros((*shape, len(self.label_to_index)), bool),
        )
        for index, boxes in enumerate(by_sample):
            for slot, (label, (x, y, width, height)) in enumerate(boxes):
                geometry[index, slot] = 2 * x + width - 1, 2 * y + height - 1, width, height
                labels[index, slot, self.label_to_index[label]] = True
        return torch.from_numpy(geometry), torch.from_numpy(labels)
