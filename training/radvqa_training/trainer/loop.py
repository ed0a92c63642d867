"""The one training loop: the same for every network, alone or under torchrun, on a CPU or a GPU."""

import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from timm.utils.model_ema import ModelEmaV3
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.tensorboard import SummaryWriter

from radvqa.errors import InvalidInputError
from radvqa.utils.atomic_files import write_atomically
from radvqa_training.config.networks import OptimizerConfig
from radvqa_training.progress import console, track_progress
from radvqa_training.trainer import distributed
from radvqa_training.trainer.gradient_centralization import centralize_gradients
from radvqa_training.trainer.optimizer import create_optimizer, create_scheduler

CHECKPOINT_FILE = "checkpoint.pt"
# A checkpoint is saved once the training time since the last one is this many times the duration of a save.
TRAINING_TIME_PER_SAVE = 20

Stateful = nn.Module | torch.optim.Optimizer | torch.amp.GradScaler


@dataclass(frozen=True)
class Batch:
    indices: Tensor  # This process's examples, on the training device.
    host_indices: Tensor  # The same on the CPU, to read files without synchronizing.
    epoch: int  # From 1 to `epoch_count`.
    epoch_count: int


class Objective(ABC):
    """A model and its loss. It takes randomness only from torch's global generators, which `train` seeds."""

    model: nn.Module
    example_count: int
    backbone_layers: Sequence[nn.Module] = ()  # From the input up, for layer-wise learning rates.

    @abstractmethod
    def compute_metrics(self, model: nn.Module, batch: Batch) -> Mapping[str, Tensor]:
        """Return scalars to log, of which `loss` is minimized. Call `model` once, using every parameter."""

    def validate(self, model: nn.Module) -> Mapping[str, float]:
        """Return metrics on held-out examples, to log after each epoch. They never select a checkpoint."""
        return {}


def train(objective: Objective, config: OptimizerConfig, directory: Path, seed: int) -> float:
    """Fit `objective.model` in place, resuming from the checkpoint in `directory`.

    The model ends on the training device in eval mode, with the averaged weights if `ema_decay` is set.

    Returns:
        The training time in seconds, including that of interrupted runs.
    """
    device = distributed.get_device()
    model = objective.model.to(device)
    optimizer = create_optimizer(config, model, objective.backbone_layers)
    step_count = len(_shuffle_batches(objective.example_count, config.batch_size, seed))
    scheduler = create_scheduler(config, optimizer, step_count)
    scaler = torch.amp.GradScaler(enabled=distributed.get_autocast_dtype() == torch.float16)
    ema = ModelEmaV3(model, config.ema_decay, use_warmup=True, warmup_power=1) if config.ema_decay else None
    checkpoint = _Checkpoint(directory / CHECKPOINT_FILE, [model, optimizer, scaler, *([ema] if ema else [])])
    completed_epochs, elapsed_s = checkpoint.restore()
    start_time = time.monotonic() - elapsed_s
    parallel_model = DistributedDataParallel(model) if distributed.get_world_size() > 1 else model
    parameters = list(model.parameters())
    is_main = distributed.is_main_process()
    writer = SummaryWriter(str(directory), purge_step=completed_epochs + 1) if is_main else None

    for epoch in range(completed_epochs + 1, config.epochs + 1):
        host_batches = _shuffle_batches(objective.example_count, config.batch_size, _mix_seeds(seed, epoch))
        batches = host_batches.to(device)
        # Each epoch's randomness follows from its number, so a resumed run repeats it exactly.
        torch.manual_seed(_mix_seeds(seed, epoch, distributed.get_rank() + 1))
        history = defaultdict(list)
        model.train()
        title = f"{directory.name} epoch {epoch}/{config.epochs}"
        for step in track_progress(range(step_count), title) if is_main else range(step_count):
            global_step = (epoch - 1) * step_count + step
            scheduler.step_update(global_step)
            with distributed.enable_mixed_precision():
                batch = Batch(batches[step], host_batches[step], epoch, config.epochs)
                metrics = objective.compute_metrics(parallel_model, batch)
            scaler.scale(metrics["loss"]).backward()
            scaler.unscale_(optimizer)
            if config.gradient_centralisation:
                centralize_gradients(parameters)
            if config.clip_norm:
                nn.utils.clip_grad_norm_(parameters, config.clip_norm)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            if ema:
                ema.update(model, global_step)
            for name, value in metrics.items():
                history[name].append(value.detach())  # Read once an epoch, so no step synchronizes.

        if not history["loss"][-1].isfinite():
            raise InvalidInputError("diverged", f"The loss of {title} is not finite. Lower `learning_rate`.")
        if writer:
            training = {name: torch.stack(values).nanmean().item() for name, values in history.items()}
            held_out = objective.validate(ema.module if ema else model.eval())
            _log_epoch(writer, title, epoch, training, held_out)
            checkpoint.save_if_due(epoch, time.monotonic() - start_time)
    if writer:
        writer.close()
    if ema:
        model.load_state_dict(ema.module.state_dict())
    model.eval()
    distributed.synchronize()
    return time.monotonic() - start_time


def _mix_seeds(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


def _shuffle_batches(example_count: int, batch_size: int, seed: int) -> Tensor:
    """Return [steps, this process's part of a batch]. The last batch wraps around the shuffled order."""
    world_size = distributed.get_world_size()
    local_size = max(2, math.ceil(min(batch_size, example_count) / world_size))  # Batch norm needs two.
    step_count = math.ceil(example_count / (local_size * world_size))
    order = torch.randperm(example_count, generator=torch.Generator().manual_seed(seed))
    padded = order[torch.arange(step_count * world_size * local_size) % example_count]
    return padded.view(step_count, world_size, local_size)[:, distributed.get_rank()]


def _log_epoch(
    writer: SummaryWriter,
    title: str,
    epoch: int,
    training: Mapping[str, float],
    held_out: Mapping[str, float],
) -> None:
    for group, metrics in (("train", training), ("held_out", held_out)):
        for name, value in metrics.items():
            writer.add_scalar(f"{group}/{name}", value, epoch)
    writer.flush()
    summary = ", ".join(f"{name} {value:.3f}" for name, value in held_out.items())
    console.print(f"{title}: loss {training['loss']:.3f}{f'; held out: {summary}' if summary else ''}")


class _Checkpoint:
    def __init__(self, path: Path, components: Sequence[Stateful]) -> None:
        self._path = path
        self._components = components
        self._next_save_time = 0.0

    def restore(self) -> tuple[int, float]:
        """Load the checkpoint, if there is one. Returns the completed epochs and their seconds."""
        if not self._path.exists():
            return 0, 0.0
        checkpoint = torch.load(self._path, map_location="cpu", weights_only=True)
        for component, state in zip(self._components, checkpoint["states"], strict=True):
            component.load_state_dict(state)
        if distributed.is_main_process():
            console.print(f"{self._path.parent.name} resumes after epoch {checkpoint['epoch']}")
        return checkpoint["epoch"], checkpoint["seconds"]

    def save_if_due(self, epoch: int, elapsed_s: float) -> None:
        start_time = time.monotonic()
        if start_time >= self._next_save_time:
            states = [component.state_dict() for component in self._components]
            with write_atomically(self._path) as temporary_path:
                torch.save({"states": states, "epoch": epoch, "seconds": elapsed_s}, temporary_path)
            self._next_save_time = start_time + (time.monotonic() - start_time) * (TRAINING_TIME_PER_SAVE + 1)
