"""An image network as a bundle's graph presents it: pixels in; logits, features and heat maps out."""

from pathlib import Path

import torch
from torch import Tensor, nn

from radvqa.bundle.manifest import FEATURES_OUTPUT, PIXELS_INPUT, get_heat_map_output_name
from radvqa_training.export.attention import fuse_attention
from radvqa_training.export.graphs import export_graph
from radvqa_training.models.image_network import ImageNetwork, NetworkOutput
from radvqa_training.models.patch_pooling import arrange_in_grid


class _ServedNetwork(nn.Module):
    """A heat map holds the patch logits, or else the class activation map (Zhou et al., 2016).

    A multilabel task has one for each label, and a softmax task one for its best label.
    """

    def __init__(self, network: ImageNetwork) -> None:
        super().__init__()
        self.network = network
        self.map_weights = nn.ModuleList(
            nn.ParameterList(network.get_activation_map_weights(name)) for name in network.tasks
        )

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        output: NetworkOutput = self.network(pixels.float().permute(0, 3, 1, 2))
        patch_features = [
            self.network.backbone.get_patch_features(hidden) for hidden in output.branch_outputs
        ]
        heat_maps = []
        for (name, logits), weights in zip(output.logits.items(), self.map_weights, strict=True):
            is_multilabel = self.network.tasks[name].type == "multilabel"
            if name in output.patch_logits:
                maps = output.patch_logits[name]
                selection = (logits >= logits.amax(1, keepdim=True)).float()
                heat_maps.append(maps if is_multilabel else (maps * selection[:, :, None, None]).sum(1))
            elif is_multilabel:
                (matrix,) = weights.parameters()
                heat_maps.append(arrange_in_grid((patch_features[0] @ matrix.T).transpose(1, 2)))
            else:
                first, *others = (
                    (features * matrix.index_select(0, logits.argmax(1))[:, None]).sum(-1)
                    for features, matrix in zip(patch_features, weights.parameters(), strict=False)
                )
                heat_maps.append(arrange_in_grid(sum(others, first)))
        return *output.logits.values(), output.features, *heat_maps


def export_network(network: ImageNetwork, pixels: Tensor, path: Path) -> None:
    """Write the fp32 graph, and verify it against torch on the first of `pixels`."""
    export_graph(
        _ServedNetwork(network),
        lambda batch_size: {PIXELS_INPUT: pixels[torch.arange(batch_size) % len(pixels)]},
        [*network.tasks, FEATURES_OUTPUT, *map(get_heat_map_output_name, network.tasks)],
        path,
        traced=_ServedNetwork(fuse_attention(network)),
    )
