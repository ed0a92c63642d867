"""A timm model split into a stem and a sequence of blocks, without its classifier."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models.resnet import ResNet
from timm.models.vgg import VGG
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from radvqa.errors import InvalidInputError, NotFoundError, Unavailable
from radvqa_training.config.networks import NetworkSettings

Stages = Sequence[Sequence[nn.Module]]


class Backbone(nn.Module, ABC):
    """The interface that `ImageNetwork` needs. `hidden` is the output of any block.

    Attributes:
        stage_ends: The number of each stage's last block, counted from 1.
        stage_widths: The width of each stage's output after `global_pool`.
        channel_count: The channels of the last stage's feature map.
    """

    mean: Tensor
    std: Tensor
    num_prefix_tokens = 0

    def __init__(self, model: Any, stem: nn.Module, stages: Stages, stage_widths: Sequence[int]) -> None:
        super().__init__()
        self.stem = stem
        self.blocks = nn.ModuleList(block for stage in stages for block in stage)
        self.stage_ends = list(accumulate(map(len, stages)))
        self.stage_widths = list(stage_widths[: len(stages)])
        self.channel_count = self.stage_widths[-1]
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(model.pretrained_cfg[name]).view(3, 1, 1))

    def forward_stem(self, images: Tensor) -> Tensor:
        """Return the first block's input for `images`, [batch, 3, size, size] with values from 0 to 255."""
        hidden: Tensor = self.stem((images - self.mean) / self.std)
        return hidden

    def downsample(self, hidden: Tensor) -> Tensor:
        """Return the last block's input, given the output of the block before it."""
        return hidden

    @abstractmethod
    def global_pool(self, hidden: Tensor) -> Tensor:
        """Return [batch, width]. The last `channel_count` values are the mean of the feature map."""

    @abstractmethod
    def get_patch_features(self, hidden: Tensor) -> Tensor:
        """Return the last block's feature map as [batch, patches, channels], in row-major order."""


class ConvolutionalBackbone(Backbone):
    def global_pool(self, hidden: Tensor) -> Tensor:
        return hidden.mean((2, 3))

    def get_patch_features(self, hidden: Tensor) -> Tensor:
        return hidden.flatten(2).transpose(1, 2)


class _PatchEmbedding(nn.Module):
    """A vision transformer without the layers that follow its patch and position embeddings."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        model.blocks = model.norm = model.fc_norm = model.attn_pool = nn.Identity()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        tokens: Tensor = self.model.forward_features(images)
        return tokens


class TransformerBackbone(Backbone):
    def __init__(self, model: Any, stages: Stages, class_token: bool, pool_size: int) -> None:
        self._use_class_token = class_token and model.has_class_token
        width = model.embed_dim * (2 if self._use_class_token else 1)
        norm = model.fc_norm if isinstance(model.norm, nn.Identity) else model.norm
        super().__init__(model, _PatchEmbedding(model), stages, [width] * len(stages))
        self.norm = norm
        self.channel_count = model.embed_dim
        self.num_prefix_tokens = model.num_prefix_tokens
        self._pool_size = pool_size
        self._grid_side = model.patch_embed.grid_size[0] // pool_size

    def downsample(self, hidden: Tensor) -> Tensor:
        if self._pool_size == 1:
            return hidden
        # A mean over a reshape, as ONNX Runtime's CUDA provider lacks AveragePool in some opsets.
        window_shape = (self._grid_side, self._pool_size) * 2
        windows = torch.unflatten(hidden[:, self.num_prefix_tokens :], 1, window_shape)
        return torch.cat([hidden[:, : self.num_prefix_tokens], windows.mean((2, 4)).flatten(1, 2)], dim=1)

    def global_pool(self, hidden: Tensor) -> Tensor:
        tokens: Tensor = self.norm(hidden)
        mean_token = tokens[:, self.num_prefix_tokens :].mean(1)
        return torch.cat([tokens[:, 0], mean_token], dim=1) if self._use_class_token else mean_token

    def get_patch_features(self, hidden: Tensor) -> Tensor:
        tokens: Tensor = self.norm(hidden)
        return tokens[:, self.num_prefix_tokens :]


def create_backbone(settings: NetworkSettings, size: int, load_pretrained: bool) -> Backbone:
    """Create the backbone for inputs of `size` pixels. Without `load_pretrained`, no weights are read."""
    model = _create_timm_model(settings, size, load_pretrained)
    if isinstance(model, VisionTransformer):
        stride = model.patch_embed.patch_size[0] * settings.branch_pooling
        if size % stride:
            raise _build_error(settings, f"needs a `size` that is a multiple of {stride}, not {size}")
        stages = _truncate_stages([[block] for block in model.blocks], settings)
        return TransformerBackbone(model, stages, settings.class_token, settings.branch_pooling)
    if settings.frozen or settings.branch_pooling > 1 or settings.patch_dropout:
        raise _build_error(
            settings, "is no transformer: remove `frozen`, `branch_pooling` and `patch_dropout`"
        )
    widths = [stage["num_chs"] for stage in model.feature_info]
    if isinstance(model, ResNet):
        stem = nn.Sequential(model.conv1, model.bn1, model.act1, model.maxpool)
        layers = [list(model.get_submodule(f"layer{number}").children()) for number in range(1, 5)]
        return ConvolutionalBackbone(model, stem, _truncate_stages(layers, settings), widths[1:])
    if isinstance(model, VGG):
        ends = [index + 1 for index, layer in enumerate(model.features) if isinstance(layer, nn.MaxPool2d)]
        groups = [[model.features[start:end]] for start, end in pairwise([0, *ends])]
        return ConvolutionalBackbone(model, nn.Identity(), _truncate_stages(groups, settings), widths)
    raise _build_error(settings, "is not a ResNet, ResNeSt, VGG or vision transformer")


def _create_timm_model(settings: NetworkSettings, size: int, load_pretrained: bool) -> Any:
    name = settings.backbone.removeprefix("timm/")
    weights_file = settings.weights if load_pretrained else None
    download = load_pretrained and settings.pretrained
    if not timm.is_model(name):
        raise _build_error(settings, "is not a model that timm knows; timm.list_models() names them")
    if weights_file and not weights_file.is_file():
        raise NotFoundError("no_weights", f"The backbone's weights file {weights_file} does not exist.")
    try:
        if name.startswith("vgg"):
            return _create_vgg(name, download, weights_file)
        return timm.create_model(
            name,
            pretrained=download or bool(weights_file),
            pretrained_cfg_overlay={"file": str(weights_file), "custom_load": False}
            if weights_file
            else None,
            num_classes=0,
            drop_path_rate=settings.drop_path,
            img_size=size if timm.get_pretrained_cfg_value(name, "fixed_input_size") else None,
        )
    except Exception as error:  # timm propagates whatever its hub client or file reader raised.
        cause = str(error).partition("\n")[0]
        raise Unavailable(
            "no_weights",
            f"Cannot load the backbone {name}: {cause}\n"
            "Set the network's `weights` to a file of this backbone, or `pretrained` to false.",
        ) from error


def _create_vgg(name: str, download: bool, weights_file: Path | None) -> nn.Module:
    model = timm.create_model(name, pretrained=download and not weights_file, num_classes=0)
    if weights_file:  # The dense layers hold 90% of the weights and are unused, so the file may lack them.
        weights = timm.models.load_state_dict(str(weights_file))
        model.pre_logits = nn.Identity()
        model.load_state_dict({key: value for key, value in weights.items() if key.startswith("features.")})
    return model


def _truncate_stages(stages: Stages, settings: NetworkSettings) -> Stages:
    stages = stages[: settings.depth]
    if max(settings.depth or 0, *settings.pooled_stages, 0) > len(stages):
        raise _build_error(
            settings, f"has {len(stages)} stages here; `depth` and `pooled_stages` cannot exceed that"
        )
    return stages


def _build_error(settings: NetworkSettings, cause: str) -> InvalidInputError:
    return InvalidInputError("bad_recipe", f"The backbone '{settings.backbone}' {cause}.")
