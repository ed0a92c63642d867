"""One backbone with a linear head for each task. A bilateral network has its last block twice.

The feature vector is [earlier stages; conventional branch; re-balancing branch]. The head of a
`retrieval_ranked` task reads all of it, and the other heads stop before the re-balancing branch.
With `patch_pooling`, each other task also has a linear map of each patch, pooled and added to its logits.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from radvqa_training.config.networks import NetworkSettings
from radvqa_training.config.tasks import TaskDefinition
from radvqa_training.models.backbones import create_backbone
from radvqa_training.models.bilateral_branch import join_branches
from radvqa_training.models.hierarchical_pooling import forward_intermediates
from radvqa_training.models.patch_dropout import drop_patches, restore_patches
from radvqa_training.models.patch_pooling import PATCH_POOLING, arrange_in_grid

INITIAL_BIAS = -1.0  # Most labels of a multilabel task are negative.


@dataclass
class NetworkOutput:
    logits: dict[str, Tensor]  # By task: [batch, labels].
    features: Tensor  # [batch, dimensions]
    branch_outputs: list[Tensor]  # Before pooling.
    patch_logits: dict[str, Tensor]  # By task: [batch, labels, rows, columns]; -inf at dropped patches.


class ImageNetwork(nn.Module):
    def __init__(
        self,
        settings: NetworkSettings,
        size: int,
        tasks: Sequence[TaskDefinition],
        load_pretrained: bool = True,
    ) -> None:
        super().__init__()
        self.settings, self.size = settings, size
        self.tasks = {task.name: task for task in tasks}
        self.backbone = backbone = create_backbone(settings, size, load_pretrained)
        self._ranked_tasks = {task.name for task in tasks if task.type == "retrieval_ranked"}
        self.is_bilateral = settings.bilateral and bool(self._ranked_tasks)
        self.rebalancing_block = copy.deepcopy(backbone.blocks[-1]) if self.is_bilateral else None
        if settings.frozen:
            backbone.requires_grad_(False).blocks[-1].requires_grad_(True)
        if settings.frozen_blocks:
            nn.ModuleList([backbone.stem, *backbone.blocks[: settings.frozen_blocks]]).requires_grad_(False)

        earlier_stages = sorted(set(settings.pooled_stages) - {len(backbone.stage_widths)})
        self._pooled_blocks = {backbone.stage_ends[stage - 1] for stage in earlier_stages}
        self._earlier_widths = [backbone.stage_widths[stage - 1] for stage in earlier_stages]
        widths = self._earlier_widths + backbone.stage_widths[-1:] * len(self._get_branches())
        self._conventional_width = sum(self._earlier_widths) + backbone.stage_widths[-1]
        self.scalers = nn.ModuleList(
            nn.BatchNorm1d(width, affine=False) if settings.standardise else nn.Identity() for width in widths
        )
        self.dropout = nn.Dropout(settings.dropout)
        # Keyed by position: a task's name may be an attribute of `nn.Module`, such as "type".
        self.heads = nn.ModuleList(
            nn.Linear(
                sum(widths) if task.name in self._ranked_tasks else self._conventional_width, len(task.labels)
            )
            for task in tasks
        )
        self._patch_tasks = [
            name for name in self.tasks if name not in self._ranked_tasks and settings.patch_pooling
        ]
        self.patch_heads = nn.ModuleList(
            nn.Linear(backbone.channel_count, len(self.tasks[name].labels)) for name in self._patch_tasks
        )
        if settings.patch_pooling:  # Random heads would send noise into the pretrained backbone.
            for parameter in nn.ModuleList([self.heads, self.patch_heads]).parameters():
                nn.init.constant_(parameter, 0 if parameter.dim() > 1 else INITIAL_BIAS)

    @property
    def device(self) -> torch.device:
        return self.backbone.mean.device

    def list_layers(self) -> list[nn.Module]:
        """Return the backbone's layers from the input up, for layer-wise learning rates."""
        backbone = self.backbone
        norms = [child for child in backbone.children() if child not in (backbone.stem, backbone.blocks)]
        return [backbone.stem, *backbone.blocks[:-1], nn.ModuleList([*self._get_branches(), *norms])]

    def forward(
        self,
        inputs: Tensor,
        rebalancing_inputs: Tensor | None = None,
        alpha: float = 0.5,
        patch_dropout: float = 0.0,
    ) -> NetworkOutput:
        """Run the network.

        Args:
            inputs: Images, [batch, 3, size, size] from 0 to 255, or their encodings from `encode_images`.
            rebalancing_inputs: In training, the re-balancing branch's own batch.
            alpha: With `rebalancing_inputs`, the conventional branch's weight.
            patch_dropout: In training, the fraction of each image's patches to drop.
        """
        if rebalancing_inputs is not None:
            inputs = torch.cat([inputs, rebalancing_inputs])
        patch_order = None
        if inputs.dim() == 2:
            hidden, earlier = self._split_encodings(inputs)
        else:
            hidden = self.backbone.forward_stem(inputs)
            if patch_dropout:
                hidden, patch_order = drop_patches(hidden, self.backbone.num_prefix_tokens, patch_dropout)
            hidden, earlier = self._forward_shared(hidden)
        branch_inputs = [hidden, hidden] if rebalancing_inputs is None else hidden.chunk(2)
        branch_outputs = [
            branch(tensor) for branch, tensor in zip(self._get_branches(), branch_inputs, strict=False)
        ]
        pooled = [*earlier, *map(self.backbone.global_pool, branch_outputs)]
        parts = [scaler(part) for scaler, part in zip(self.scalers, pooled, strict=True)]

        if rebalancing_inputs is None:
            features = torch.cat(parts, dim=1)
            conventional = features[:, : self._conventional_width]
        else:
            halves = [part.chunk(2) for part in parts[:-2]]
            mixed = [alpha * first + (1 - alpha) * second for first, second in halves]
            features = torch.cat([*mixed, join_branches(parts[-2], parts[-1], alpha)], dim=1)
            conventional = torch.cat([*(first for first, _ in halves), parts[-2]], dim=1)
        logits = {
            name: head(self.dropout(features if name in self._ranked_tasks else conventional))
            for name, head in zip(self.tasks, self.heads, strict=True)
        }
        patch_logits = {}
        for name, head in zip(self._patch_tasks, self.patch_heads, strict=True):
            values = head(self.backbone.get_patch_features(branch_outputs[0])).transpose(1, 2).float()
            logits[name] = logits[name] + PATCH_POOLING[str(self.settings.patch_pooling)](values)
            patch_logits[name] = arrange_in_grid(
                values if patch_order is None else restore_patches(values, patch_order)
            )
        return NetworkOutput(logits, features, branch_outputs, patch_logits)

    def encode_images(self, images: Tensor) -> Tensor:
        """Return the output of the blocks that `frozen` freezes, as [batch, width]."""
        hidden, earlier = self._forward_shared(self.backbone.forward_stem(images))
        return torch.cat([*earlier, hidden.flatten(1)], dim=1)

    @torch.no_grad()
    def get_activation_map_weights(self, task_name: str) -> list[Tensor]:
        """Return the head's weights on the feature map, [labels, channels], for each branch that it reads."""
        weights = self.heads[list(self.tasks).index(task_name)].get_parameter("weight")
        channel_count, branch_width = self.backbone.channel_count, self.backbone.stage_widths[-1]
        ends = range(self._conventional_width, weights.shape[1] + 1, branch_width)
        branch_weights = []
        for end, scaler in zip(ends, self.scalers[len(self._earlier_widths) :], strict=False):
            columns = weights[:, end - channel_count : end].clone()
            if isinstance(scaler, nn.BatchNorm1d):
                columns /= (scaler.get_buffer("running_var")[-channel_count:] + scaler.eps).sqrt()
            branch_weights.append(columns)
        return branch_weights

    def _forward_shared(self, hidden: Tensor) -> tuple[Tensor, list[Tensor]]:
        backbone = self.backbone
        hidden, earlier = forward_intermediates(
            list(backbone.blocks)[:-1], hidden, self._pooled_blocks, backbone.global_pool
        )
        return backbone.downsample(hidden), earlier

    def _split_encodings(self, encodings: Tensor) -> tuple[Tensor, list[Tensor]]:
        widths = [*self._earlier_widths, encodings.shape[1] - sum(self._earlier_widths)]
        *earlier, hidden = torch.split(encodings, widths, dim=1)
        return torch.unflatten(hidden, 1, (-1, self.backbone.channel_count)), earlier

    def _get_branches(self) -> list[nn.Module]:
        rebalancing = [] if self.rebalancing_block is None else [self.rebalancing_block]
        return [self.backbone.blocks[-1], *rebalancing]
