"""The GPU's graph: half precision inside, with the same input and float32 outputs."""

import copy
import warnings

import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from radvqa_training.export.compact import DEQUANTIZATION_SUFFIX


def convert_to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    # A weight's scale can underflow in half precision, although the weight does not.
    blocked = [node.name for node in model.graph.node if node.name.endswith(DEQUANTIZATION_SUFFIX)]
    with warnings.catch_warnings(action="ignore"):
        converted: onnx.ModelProto = convert_float_to_float16(
            copy.deepcopy(model), keep_io_types=True, node_block_list=blocked
        )
    OnnxModel(converted).topological_sort()
    return converted
