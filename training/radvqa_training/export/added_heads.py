"""Adds linear heads to the graphs of an existing bundle, leaving every other output as it is."""

from collections.abc import Mapping
from pathlib import Path

import onnx
from onnx import TensorProto, helper
from onnx.external_data_helper import load_external_data_for_model, uses_external_data

from radvqa.bundle.manifest import FEATURES_OUTPUT, GraphSpec
from radvqa.errors import InvalidInputError
from radvqa_training.export.compact import share_weights
from radvqa_training.export.graph_editing import add_initializers, make_node, release_tensor_name
from radvqa_training.trainer.linear_probe import LinearProbe


def add_heads(bundle_directory: Path, graph: GraphSpec, heads: Mapping[str, LinearProbe]) -> None:
    """Give each of the graph's files one more output for each head, named by its key in `heads`."""
    models = {
        file: onnx.load(bundle_directory / file, load_external_data=False) for file in graph.files.values()
    }
    sharing_files = [
        file for file, model in models.items() if any(map(uses_external_data, model.graph.initializer))
    ]
    for model in models.values():
        load_external_data_for_model(model, str(bundle_directory))
        for name, head in heads.items():
            _add_head(model, name, head)
    # A compact fp16 graph holds offsets into the int8 graph's file, so that file is written first.
    for file in sorted(models, key=sharing_files.__contains__):
        if file in sharing_files:
            share_weights(models[file], bundle_directory / graph.files["int8"])
        (bundle_directory / file).write_bytes(models[file].SerializeToString())


def _add_head(model: onnx.ModelProto, name: str, head: LinearProbe) -> None:
    if any(tensor.name == name for tensor in (*model.graph.input, *model.graph.output)):
        raise InvalidInputError(
            "bad_data", f"The model already has a tensor named '{name}'. Rename the task."
        )
    release_tensor_name(model, name)
    parameters = add_initializers(model, name, weights=head.weights, bias=head.bias)
    model.graph.node.append(make_node("Gemm", [FEATURES_OUTPUT, *parameters], name))
    model.graph.output.append(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", len(head.bias)])
    )
