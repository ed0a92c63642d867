"""The optimizer and the learning-rate scheduler that an `OptimizerConfig` describes."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from timm.scheduler.cosine_lr import CosineLRScheduler
from timm.scheduler.multistep_lr import MultiStepLRScheduler
from timm.scheduler.scheduler import Scheduler
from torch import nn

from radvqa_training.config.networks import OptimizerConfig


def create_optimizer(
    config: OptimizerConfig, model: nn.Module, backbone_layers: Sequence[nn.Module]
) -> torch.optim.Optimizer:
    """Create the optimizer, and freeze parameters whose rate is zero. Layers are from the input up."""
    rate_scales = {
        parameter: config.trunk_rate * config.layer_decay**depth
        for depth, layer in enumerate(reversed(backbone_layers))
        for parameter in layer.parameters()
    }
    parameters_by_options: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for parameter in model.parameters():
        # AdamW's recipes exempt biases and norms; the papers' optimizers decay everything.
        decay = 0.0 if config.optimiser == "adamw" and parameter.dim() < 2 else config.weight_decay
        rate = config.learning_rate * rate_scales.get(parameter, 1.0)
        if not rate:
            parameter.requires_grad_(False)
        if parameter.requires_grad:
            parameters_by_options[rate, decay].append(parameter)
    groups = [
        {"params": parameters, "lr": rate, "weight_decay": decay}
        for (rate, decay), parameters in parameters_by_options.items()
    ]
    if config.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=config.momentum, nesterov=True)
    if config.optimiser == "rmsprop":
        return torch.optim.RMSprop(groups, alpha=0.9)  # Keras's default, as in the second paper.
    return torch.optim.AdamW(groups, fused=True)


def create_scheduler(
    config: OptimizerConfig, optimizer: torch.optim.Optimizer, steps_per_epoch: int
) -> Scheduler:
    """Create a scheduler whose `step_update` takes the number of steps done."""
    warmup_steps = round(config.warm_up_epochs * steps_per_epoch)
    if config.curve == "cosine":
        decay_steps = max(2, config.epochs * steps_per_epoch - warmup_steps)
        return CosineLRScheduler(
            optimizer, decay_steps, warmup_t=warmup_steps, warmup_prefix=True, t_in_epochs=False
        )
    # timm applies a milestone one step early.
    milestones = [
        epoch * steps_per_epoch + 1 for epoch in sorted(config.milestones) if config.curve == "step"
    ]
    return MultiStepLRScheduler(
        optimizer, milestones, 0.1, warmup_t=warmup_steps, warmup_prefix=False, t_in_epochs=False
    )
