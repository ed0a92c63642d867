"""A linear head on fixed features, fitted to convergence with its task's own loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from radvqa.errors import InvalidInputError
from radvqa.retrieval.vector_index import Vectors
from radvqa_training.config.networks import LossSettings
from radvqa_training.config.tasks import TaskDefinition
from radvqa_training.data.records import Sample
from radvqa_training.losses.mixup import Mixtures
from radvqa_training.progress import track_progress
from radvqa_training.tasks import create_task

# On the squared weights of standardized features, against the loss summed over the samples.
PENALTY = 100.0
MAX_ITERATIONS = 100


@dataclass(frozen=True)
class LinearProbe:
    weights: Vectors  # [dimensions, labels]
    bias: Vectors  # [labels]

    def predict_logits(self, features: Vectors) -> Vectors:
        return np.asarray(features @ self.weights + self.bias)


def cross_fit_probe(
    definition: TaskDefinition, samples: Sequence[Sample], features: Vectors, folds: Sequence[str]
) -> tuple[LinearProbe, Vectors]:
    """Fit a probe without each fold. Return their mean, and each sample's out-of-fold logits.

    A probe fitted on all samples would have larger logits than those that its thresholds are set on.
    """
    if len(set(folds)) < 2:
        raise InvalidInputError(
            "too_few_images", "All images are of one case, so none can be held out. Add other patients."
        )
    probes, logits = [], np.zeros((len(samples), len(definition.labels)), np.float32)
    for fold in track_progress(sorted(set(folds)), f"Cross-validating {definition.name}"):
        is_training = np.array(folds) != fold
        probe = fit_linear_probe(definition, list(compress(samples, is_training)), features[is_training])
        logits[~is_training] = probe.predict_logits(features[~is_training])
        probes.append(probe)
    weights = np.mean([probe.weights for probe in probes], axis=0)
    return LinearProbe(weights, np.mean([probe.bias for probe in probes], axis=0)), logits


def fit_linear_probe(definition: TaskDefinition, samples: Sequence[Sample], features: Vectors) -> LinearProbe:
    """Fit on `features`, [samples, dimensions]."""
    task = create_task(definition, samples)
    mixtures = Mixtures(torch.arange(len(samples))[:, None], torch.ones(len(samples), 1))
    mean, deviation = features.mean(0), features.std(0) + 1e-6
    inputs = torch.from_numpy((features - mean) / deviation)
    weights = torch.zeros(features.shape[1], len(definition.labels), requires_grad=True)
    bias = torch.zeros(len(definition.labels), requires_grad=True)
    optimizer = torch.optim.LBFGS([weights, bias], max_iter=MAX_ITERATIONS, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        losses = task.compute_losses(inputs @ weights + bias, mixtures, LossSettings())
        loss = losses.sum() + PENALTY / 2 * weights.square().sum()
        torch.autograd.backward(loss)
        return loss.detach()

    optimizer.step(compute_loss)
    raw_weights = weights.detach().numpy() / deviation[:, None]
    return LinearProbe(raw_weights, bias.detach().numpy() - mean @ raw_weights)
