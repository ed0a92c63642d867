"""Attention layers rewritten for export, in operators that ONNX Runtime has fast kernels for."""

import copy

import torch
from timm.layers.attention import Attention
from timm.layers.split_attn import SplitAttn
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from radvqa_training.models.image_network import ImageNetwork


def fuse_attention(network: ImageNetwork) -> ImageNetwork:
    """Return a copy that computes the same once exported. torch itself cannot run it."""
    network = copy.deepcopy(network).cpu().eval()
    for name, layer in list(network.named_modules()):
        if type(layer) is Attention and _is_fusable(layer):
            network.set_submodule(name, _SelfAttention(layer))
        elif type(layer) is SplitAttn and layer.radix > 1 and isinstance(layer.bn0, nn.BatchNorm2d):
            network.set_submodule(name, _SplitAttention(layer, layer.bn0))
    return network


def _is_fusable(layer: Attention) -> bool:
    return isinstance(layer.q_norm, nn.Identity) and getattr(layer, "gate", None) is None


class _SelfAttention(nn.Module):
    """One operator instead of about twenty."""

    def __init__(self, layer: Attention) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, tokens: Tensor, attn_mask: None = None, is_causal: bool = False) -> Tensor:
        query, key, value = self.layer.qkv(tokens).chunk(3, dim=-1)
        attended = torch.onnx.ops.symbolic(
            "com.microsoft::MultiHeadAttention",
            (query, key, value),
            {"num_heads": self.layer.num_heads},
            dtype=query.dtype,
            shape=query.shape,
            version=1,
        )
        projected: Tensor = self.layer.proj(self.layer.norm(attended))
        return projected


class _SplitAttention(nn.Module):
    """ResNeSt's, with a convolution for each split. Its five-dimensional tensors have no int8 kernels."""

    def __init__(self, layer: SplitAttn, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        self.layer = layer
        self.convs = nn.ModuleList()
        for split in range(layer.radix):
            conv = fuse_conv_bn_eval(layer.conv, norm)
            conv.groups //= layer.radix
            for parameter in conv.parameters():
                parameter.data = parameter.data.chunk(layer.radix)[split].clone()
            self.convs.append(conv)

    def forward(self, hidden: Tensor) -> Tensor:
        layer, radix = self.layer, self.layer.radix
        splits = [
            layer.act0(conv(part)) for conv, part in zip(self.convs, hidden.chunk(radix, dim=1), strict=True)
        ]
        pooled = _sum_tensors([_pool_globally(split) for split in splits])
        weights = layer.rsoftmax(layer.fc2(layer.act1(layer.bn1(layer.fc1(pooled)))))
        split_weights = weights[:, :, None, None].chunk(radix, dim=1)
        return _sum_tensors([split * weight for split, weight in zip(splits, split_weights, strict=True)])


def _pool_globally(hidden: Tensor) -> Tensor:
    return torch.onnx.ops.symbolic(
        "GlobalAveragePool", (hidden,), dtype=hidden.dtype, shape=(*hidden.shape[:2], 1, 1)
    )


def _sum_tensors(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])
