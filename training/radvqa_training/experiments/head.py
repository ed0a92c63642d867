"""A classifier on frozen features, and its training."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from radvqa_training.experiments.design import HeadSettings
from radvqa_training.losses.label_smoothing import compute_smoothed_loss
from radvqa_training.models.bilateral_branch import ReversedSampler, compute_cumulative_alpha, join_branches
from radvqa_training.trainer.gradient_centralization import centralize_gradients
from radvqa_training.trainer.optimizer import create_optimizer, create_scheduler

BRANCH_WIDTH = 256


class Head(nn.Module):
    """Standardizes the features, passes them through each branch, and classifies the branches' outputs."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: HeadSettings, training_features: Tensor, label_count: int) -> None:
        super().__init__()
        width = training_features.shape[1]
        self.register_buffer("mean", training_features.mean(0))
        std = training_features.std(0)
        self.register_buffer("std", std + 0.1 * std.mean())  # A channel that is rarely active stays small.
        self.dropout = nn.Dropout(settings.dropout)
        self.branches = nn.ModuleList(
            nn.Sequential(nn.Linear(width, BRANCH_WIDTH), nn.ReLU()) for _ in range(settings.branch_count)
        )
        self.classifier = nn.Linear(BRANCH_WIDTH * settings.branch_count or width, label_count)

    def embed(self, features: Tensor) -> Tensor:
        """Return the classifier's input, which retrieval compares."""
        inputs = self._standardize(features)
        return torch.cat([branch(inputs) for branch in self.branches], dim=1) if self.branches else inputs

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.embed(features))
        return logits

    def forward_bilateral(self, conventional: Tensor, rebalancing: Tensor, alpha: float) -> Tensor:
        first, second = self.branches
        joined = join_branches(
            first(self._standardize(conventional)), second(self._standardize(rebalancing)), alpha
        )
        logits: Tensor = self.classifier(joined)
        return logits

    def _standardize(self, features: Tensor) -> Tensor:
        inputs: Tensor = self.dropout((features - self.mean) / self.std)
        return inputs


def fit_head(
    settings: HeadSettings, features: Tensor, classes: Tensor, weights: Tensor, label_count: int, seed: int
) -> Head:
    """Train a head on `features`, [samples, width], and return it after the last epoch.

    `classes` and `weights` are those of `build_blend_targets`. With two branches it trains as a BBN.
    """
    torch.manual_seed(seed)
    device, config = features.device, settings.schedule
    head = Head(settings, features, label_count).to(device)
    optimizer = create_optimizer(config, head, [])
    steps_per_epoch = math.ceil(len(features) / config.batch_size)
    scheduler = create_scheduler(config, optimizer, steps_per_epoch)
    sampler = ReversedSampler(torch.arange(len(features)), classes[:, 0])
    is_true_class, weights = functional.one_hot(classes, label_count).bool().to(device), weights.to(device)

    def compute_loss(logits: Tensor, indices: Tensor) -> Tensor:
        losses = compute_smoothed_loss(logits[:, None], is_true_class[indices], settings.label_smoothing)
        return (losses * weights[indices]).sum(1).mean()

    for epoch in range(config.epochs):
        alpha = compute_cumulative_alpha(epoch + 1, config.epochs)
        shuffled, resampled = (
            indices.to(device).tensor_split(steps_per_epoch)
            for indices in (torch.randperm(len(features)), sampler.sample_indices(len(features)))
        )
        for step, (first, second) in enumerate(zip(shuffled, resampled, strict=True)):
            scheduler.step_update(epoch * steps_per_epoch + step)
            if settings.branch_count == 2:
                logits = head.forward_bilateral(features[first], features[second], alpha)
                loss = alpha * compute_loss(logits, first) + (1 - alpha) * compute_loss(logits, second)
            else:
                loss = compute_loss(head(features[first]), first)
            optimizer.zero_grad()
            loss.backward()
            if config.gradient_centralisation:
                centralize_gradients(head.parameters())
            optimizer.step()
    return head.eval().requires_grad_(False)
