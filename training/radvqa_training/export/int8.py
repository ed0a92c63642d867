"""Static int8 for the CPU. Every range is fixed here, so that a reply cannot depend on its batch."""

import copy
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from radvqa.bundle.manifest import FEATURES_OUTPUT, PIXELS_INPUT
from radvqa.imaging.preprocessing import Pixels
from radvqa_training.export.compact import make_dequantization_nodes
from radvqa_training.export.graph_editing import (
    MIN_QUANTIZED_SIZE,
    RUNTIME_DOMAIN,
    add_initializers,
    find_ancestors,
    get_initializers,
    make_node,
    replace_nodes,
)
from radvqa_training.export.graphs import create_cpu_session
from radvqa_training.export.weight_quantization import ChannelStatistics, QuantizedLinear, quantize_linear
from radvqa_training.progress import track_progress

# With the operators between them in int8 too, convolutions pass integers along without conversion.
CONVOLUTIONAL_OPS = ("Conv", "Relu", "Add", "Mul", "Split", "MaxPool", "AveragePool", "GlobalAveragePool")

QuantizedLayers = Mapping[str, QuantizedLinear]  # By the name of the layer's output.


def quantize_linear_layers(model: onnx.ModelProto, batches: Sequence[Pixels]) -> QuantizedLayers:
    """Quantize each product with a large weight matrix: the heads, and nearly all of a transformer."""
    initializers = get_initializers(model)
    nodes = [
        node
        for node in model.graph.node
        if node.op_type in ("MatMul", "Gemm")
        and node.input[1] in initializers
        and initializers[node.input[1]].size >= MIN_QUANTIZED_SIZE
    ]
    statistics = (
        _collect_statistics(model, sorted({node.input[0] for node in nodes}), batches) if nodes else {}
    )
    norms = _find_unshared_norms(model)
    layers = {}
    for node in track_progress(nodes, "Quantizing weights"):
        is_transposed = any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
        weights = initializers[node.input[1]].T if is_transposed else initializers[node.input[1]]
        bias = initializers[node.input[2]] if len(node.input) > 2 else np.zeros(weights.shape[1], np.float32)
        layers[node.output[0]] = quantize_linear(
            weights, bias, statistics[node.input[0]], node.input[0] in norms
        )
    return layers


def replace_linear_layers(model: onnx.ModelProto, layers: QuantizedLayers, integer: bool) -> onnx.ModelProto:
    """Return a copy with the quantized weights: in integer arithmetic with float outputs, or all in float."""
    model = copy.deepcopy(model)
    initializers, norms = get_initializers(model), _find_unshared_norms(model)
    make_product = _make_integer_product if integer else _make_float_product
    replacements = {}
    for node in model.graph.node:
        name = node.output[0]
        if not (layer := layers.get(name)):
            continue
        if norm := norms.get(node.input[0]):  # Its own scale and shift smooth the channels at no cost.
            scale, shift = initializers[norm.input[1]], initializers[norm.input[2]] - layer.centers
            norm.input[1:] = add_initializers(
                model, name, scale=scale / layer.divisors, shift=shift / layer.divisors
            )
            smoothed, nodes = node.input[0], []
        else:
            smoothed = f"{name}/smoothed"
            factors = add_initializers(model, name, factors=1 / layer.divisors)
            nodes = [make_node("Mul", [node.input[0], *factors], smoothed)]
        replacements[name] = nodes + make_product(model, smoothed, layer, name)
    replace_nodes(model, replacements)
    return model


def quantize_convolutions(
    model: onnx.ModelProto, batches: Sequence[Pixels], skip_count: int
) -> onnx.ModelProto:
    """Quantize all convolutions but the first `skip_count`, whose rounding errors cost the most."""
    nodes = find_ancestors(model, FEATURES_OUTPUT)
    counts = accumulate(node.op_type == "Conv" for node in nodes)
    node_names = [node.name for node, count in zip(nodes, counts, strict=True) if count > skip_count]
    if not node_names:
        return model
    logging.disable(logging.WARNING)  # The quantizer advises steps that the exporter has already taken.
    try:
        with TemporaryDirectory() as directory:
            path = Path(directory, "int8.onnx")
            quantize_static(
                model,
                path,
                _BatchReader(batches),
                op_types_to_quantize=list(CONVOLUTIONAL_OPS),
                nodes_to_quantize=node_names,
                per_channel=True,
                reduce_range=True,
                activation_type=QuantType.QUInt8,
                extra_options={"CalibMovingAverage": True},
            )
            return onnx.load(path)
    finally:
        logging.disable(logging.NOTSET)


class _BatchReader(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: Sequence[Pixels]) -> None:
        self._feeds = ({PIXELS_INPUT: batch} for batch in batches)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._feeds, None)


def _collect_statistics(
    model: onnx.ModelProto, tensor_names: Sequence[str], batches: Sequence[Pixels]
) -> dict[str, ChannelStatistics]:
    instrumented = copy.deepcopy(model)
    outputs = instrumented.graph.output
    output_names = {output.name for output in outputs}
    outputs.extend(onnx.ValueInfoProto(name=name) for name in tensor_names if name not in output_names)
    session = create_cpu_session(instrumented.SerializeToString())
    statistics: dict[str, ChannelStatistics] = {}
    for batch in track_progress(batches, "Measuring activations"):
        for name, tensor in zip(tensor_names, session.run(tensor_names, {PIXELS_INPUT: batch}), strict=True):
            if name not in statistics:
                statistics[name] = ChannelStatistics(tensor.shape[-1])
            statistics[name].add_batch(tensor)
    return statistics


def _find_unshared_norms(model: onnx.ModelProto) -> dict[str, onnx.NodeProto]:
    """Return the layer norms that only one node reads, by the name of their output."""
    reader_counts = Counter(name for node in model.graph.node for name in node.input)
    return {
        node.output[0]: node
        for node in model.graph.node
        if node.op_type == "LayerNormalization"
        and len(node.input) == 3
        and reader_counts[node.output[0]] == 1
    }


def _make_integer_product(
    model: onnx.ModelProto, input_name: str, layer: QuantizedLinear, name: str
) -> list[onnx.NodeProto]:
    input_scale, zero_point, weights, weight_scales, bias = add_initializers(
        model,
        name,
        input_scale=np.float32(layer.input_scale),
        zero_point=np.uint8(layer.input_zero_point),
        weights=layer.weights,
        weight_scales=layer.weight_scales,
        bias=layer.bias,
    )
    operands = [f"{name}/quantized", weights, input_scale, weight_scales, zero_point, "", bias]
    return [
        make_node("QuantizeLinear", [input_name, input_scale, zero_point], f"{name}/quantized"),
        make_node("MatMulIntegerToFloat", operands, name, domain=RUNTIME_DOMAIN),
    ]


def _make_float_product(
    model: onnx.ModelProto, input_name: str, layer: QuantizedLinear, name: str
) -> list[onnx.NodeProto]:
    return [
        *make_dequantization_nodes(model, f"{name}/matrix", layer.weights, layer.weight_scales),
        make_node("MatMul", [input_name, f"{name}/matrix"], f"{name}/product"),
        make_node("Add", [f"{name}/product", *add_initializers(model, name, bias=layer.bias)], name),
    ]
