"""Smaller files: weights stored in 8 bits, which ONNX Runtime dequantizes once, as it loads the graph."""

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto
from onnx.external_data_helper import set_external_data

from radvqa_training.export.graph_editing import (
    MIN_QUANTIZED_SIZE,
    add_initializers,
    get_initializers,
    make_node,
    replace_nodes,
)
from radvqa_training.export.weight_quantization import Floats, compute_column_scales

DEQUANTIZATION_SUFFIX = "/dequantization"  # In the name of each node that dequantizes a weight.


def compress_weights(model: onnx.ModelProto) -> None:
    """Store every large float weight in 8 bits, with a scale for each index of its first axis."""
    # In DINOv2, quantizing the first layer moves the features as much as quantizing all the others.
    stem = next(node.input[1] for node in model.graph.node if node.op_type == "Conv")
    replacements = {}
    for name, weights in get_initializers(model).items():
        is_large = weights.size >= MIN_QUANTIZED_SIZE and len(weights) > 1
        if weights.dtype == np.float32 and is_large and name != stem:
            scales = compute_column_scales(weights.reshape(len(weights), -1).T, 127)
            scales = scales.reshape(-1, *[1] * (weights.ndim - 1))
            quantized = np.rint(weights / scales).astype(np.int8)
            replacements[name] = make_dequantization_nodes(model, name, quantized, scales)
    replace_nodes(model, replacements)


def make_dequantization_nodes(
    model: onnx.ModelProto, name: str, quantized: NDArray[np.int8], scales: Floats
) -> list[onnx.NodeProto]:
    """Return nodes that compute `name` as `quantized * scales`. DequantizeLinear would not be folded."""
    quantized_name, scales_name = add_initializers(model, name, quantized=quantized, scales=scales)
    nodes = [
        make_node("Cast", [quantized_name], f"{name}/float", to=TensorProto.FLOAT),
        make_node("Mul", [f"{name}/float", scales_name], name),
    ]
    for node in nodes:
        node.name += DEQUANTIZATION_SUFFIX
    return nodes


def share_weights(model: onnx.ModelProto, other_graph: Path) -> None:
    """Read each large int8 weight that the other graph's file also holds from there, as external data."""
    other_bytes = other_graph.read_bytes()
    for tensor in model.graph.initializer:
        weights = tensor.raw_data
        is_candidate = len(weights) >= MIN_QUANTIZED_SIZE and tensor.data_type == TensorProto.INT8
        if is_candidate and (offset := other_bytes.find(weights)) >= 0:
            set_external_data(tensor, other_graph.name, offset, len(weights))
            tensor.ClearField("raw_data")
