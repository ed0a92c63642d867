"""Generates the small ONNX graphs that ship inside the service package, which has no `onnx` dependency.

After a change here, run `python -m radvqa_training.export.service_graphs`.
"""

from pathlib import Path

import onnx
import onnx.parser

from radvqa.engine.cpu_backend import FLOAT_PROBE_FILE, INT8_PROBE_FILE
from radvqa.retrieval.cases import NEIGHBOR_COUNT
from radvqa.retrieval.graph import GRAPH_FILE, WHITENED_GRAPH_FILE

_HEADER = '<ir_version: 10, opset_import: ["": 18]>'

# No node computes on shapes, since such a node would run on the CPU and prevent CUDA graph capture.
# Instead, adding a column of zeros repeats an input for each row of the batch.
_RETRIEVAL = """
retrieval (
    float[batch, feature_count] features,
    float[detector_count, feature_count] detector_weights,
    float[detector_count] detector_biases,
    float[dimensions, case_count] case_matrix,
    int64[member_count] member_cases,
    int64[member_count] member_labels,
    float[label_count] label_floors
    {inputs}
) => (
    float[batch, detector_count] detector_logits,
    float[batch, dimensions] embeddings,
    int64[batch, {k}] neighbor_indices,
    float[batch, {k}] neighbor_similarities,
    float[batch, label_count] label_similarities
)
<int64[1] last_axis = {{1}}, int64[1] k = {{{k}}}, float epsilon = {{1e-24}}>
{{
    detector_logits = Gemm<transB = 1>(features, detector_weights, detector_biases)

    {whitening}
    squares = Mul({vectors}, {vectors})
    squared_norms = ReduceSum(squares, last_axis)
    positive_squared_norms = Add(squared_norms, epsilon)
    norms = Sqrt(positive_squared_norms)
    embeddings = Div({vectors}, norms)

    similarities = MatMul(embeddings, case_matrix)
    neighbor_similarities, neighbor_indices = TopK<axis = 1>(similarities, k)

    column = Cast<to = 7>(norms)
    integer_zeros = Sub(column, column)
    float_zeros = Cast<to = 1>(integer_zeros)
    floors = Add(float_zeros, label_floors)
    label_indices = Add(integer_zeros, member_labels)
    members = Gather<axis = 1>(similarities, member_cases)
    label_similarities = ScatterElements<axis = 1, reduction = "max">(floors, label_indices, members)
}}
"""
_WHITENING_INPUTS = ", float[feature_count] mean, float[dimensions, feature_count] projection"
_WHITENING = """
    centered = Sub(features, mean)
    whitened = Gemm<transB = 1>(centered, projection)
"""

# One matrix product of a small vision transformer. The weights fold into a constant at load.
_FLOAT_PROBE = """
probe (float[144, 384] tokens) => (float[144, 384] product)
<int64[2] shape = {384, 384}>
{
    weights = ConstantOfShape<value = float[1] {1}>(shape)
    product = MatMul(tokens, weights)
}
"""
_INT8_PROBE = """
probe (float[144, 384] tokens) => (int32[144, 384] product)
<int64[2] shape = {384, 384}, float scale = {1}, uint8 zero_point = {128}>
{
    weights = ConstantOfShape<value = int8[1] {1}>(shape)
    quantized = QuantizeLinear(tokens, scale, zero_point)
    product = MatMulInteger(quantized, weights, zero_point)
}
"""


def build_service_graphs() -> dict[Path, onnx.ModelProto]:
    """Return each graph by the path of its file in the service package."""
    sources = {
        GRAPH_FILE: _RETRIEVAL.format(k=NEIGHBOR_COUNT, inputs="", whitening="", vectors="features"),
        WHITENED_GRAPH_FILE: _RETRIEVAL.format(
            k=NEIGHBOR_COUNT, inputs=_WHITENING_INPUTS, whitening=_WHITENING, vectors="whitened"
        ),
        FLOAT_PROBE_FILE: _FLOAT_PROBE,
        INT8_PROBE_FILE: _INT8_PROBE,
    }
    return {path: onnx.parser.parse_model(_HEADER + source) for path, source in sources.items()}


if __name__ == "__main__":
    for graph_file, model in build_service_graphs().items():
        onnx.checker.check_model(model, full_check=True)
        onnx.save(model, graph_file)
