"""Small edits to an ONNX graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

MIN_QUANTIZED_SIZE = 16_384  # Initializers with fewer values stay in floating point.
RUNTIME_DOMAIN = "com.microsoft"


def get_initializers(model: onnx.ModelProto) -> dict[str, NDArray[Any]]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def add_initializers(model: onnx.ModelProto, prefix: str, **values: ArrayLike) -> list[str]:
    """Add each value under the name `prefix/keyword`, and return the names."""
    names = [f"{prefix}/{name}" for name in values]
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name)
        for name, value in zip(names, values.values(), strict=True)
    )
    return names


def make_node(op_type: str, inputs: Sequence[str], output: str, **attributes: Any) -> onnx.NodeProto:
    return helper.make_node(op_type, inputs, [output], name=output, **attributes)


def rename_tensor(model: onnx.ModelProto, name: str, new_name: str) -> None:
    """Rename a computed tensor, if the graph has it."""
    graph = model.graph
    for item in (*graph.node, *graph.initializer, *graph.value_info, *graph.output):
        if item.name == name:
            item.name = new_name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new_name if other == name else other for other in names]


def release_tensor_name(model: onnx.ModelProto, name: str) -> None:
    """Make `name` available to an output. The exporter names tensors after operators, such as `view`."""
    rename_tensor(model, name, f"{name}/intermediate")


def replace_nodes(model: onnx.ModelProto, replacements: Mapping[str, Sequence[onnx.NodeProto]]) -> None:
    """Replace the node or initializer that produces each name, and drop the initializers left unused."""
    graph = model.graph
    nodes = [new for tensor in graph.initializer for new in replacements.get(tensor.name, [])]
    nodes += [new for old in graph.node for new in replacements.get(old.output[0], [old])]
    graph.ClearField("node")
    graph.node.extend(nodes)
    used_names = {name for node in nodes for name in node.input} - replacements.keys()
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used_names:
            del graph.initializer[index]
    if all(opset.domain != RUNTIME_DOMAIN for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(RUNTIME_DOMAIN, 1))


def find_ancestors(model: onnx.ModelProto, tensor_name: str) -> list[onnx.NodeProto]:
    """Return the nodes that a tensor is computed from, in execution order."""
    required_names, ancestors = {tensor_name}, []
    for node in reversed(model.graph.node):
        if required_names.intersection(node.output):
            required_names.update(node.input)
            ancestors.append(node)
    return ancestors[::-1]
