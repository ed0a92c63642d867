"""Exporting a torch module as one ONNX file, and verifying that the file computes the same."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from radvqa.errors import CorruptBundleError
from radvqa_training.export.graph_editing import release_tensor_name, rename_tensor

OPSET = 20
EXAMPLE_BATCH_SIZE = 2  # An example batch of 1 would be traced as a constant.
VERIFIED_BATCH_SIZES = (1, 5)
# Relative to an output's largest value. Reordered float32 sums differ by about a hundredth of this.
TOLERANCE = 1e-3

Inputs = Mapping[str, Tensor]


def export_graph(
    module: nn.Module,
    example: Callable[[int], Inputs],
    outputs: Sequence[str],
    path: Path,
    dynamic_axes: Sequence[str] = ("batch",),
    traced: nn.Module | None = None,
) -> None:
    """Write `module` to `path` and check it against torch.

    `example(batch_size)` gives the arguments of `forward`, in order, under their names in the graph.
    `dynamic_axes` names the leading axes of every input. `forward` returns `outputs`, in order.
    `traced` is a faster equivalent of `module` to write instead.
    """
    module = module.cpu().eval()
    inputs = example(EXAMPLE_BATCH_SIZE)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            (traced or module).cpu().eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=[f"{name}/output" for name in outputs],
            dynamic_shapes=tuple(dict(enumerate(dynamic_axes)) for _ in inputs),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    path.parent.mkdir(parents=True, exist_ok=True)
    model = _strip_metadata(program.model_proto)
    for name in outputs:
        release_tensor_name(model, name)
        rename_tensor(model, f"{name}/output", name)
    onnx.save(model, path)
    _verify_graph(module, example, outputs, path)


def create_cpu_session(graph: Path | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def _strip_metadata(model: onnx.ModelProto) -> onnx.ModelProto:
    """Remove the exporter's stack trace from each node, which would publish this machine's paths."""
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
    return model


def _verify_graph(
    module: nn.Module, example: Callable[[int], Inputs], outputs: Sequence[str], path: Path
) -> None:
    session = create_cpu_session(path)
    for batch_size in VERIFIED_BATCH_SIZES:
        inputs = example(batch_size)
        with torch.no_grad():
            result = module(*inputs.values())
        expected = [result] if isinstance(result, Tensor) else result
        actual: list[NDArray[np.float32]] = session.run(
            list(outputs), {name: tensor.numpy() for name, tensor in inputs.items()}
        )
        for name, actual_values, expected_values in zip(outputs, actual, expected, strict=True):
            tolerance = TOLERANCE * max(1.0, expected_values.abs().max().item())
            if actual_values.shape != expected_values.shape or not np.allclose(
                actual_values, expected_values.numpy(), rtol=0, atol=tolerance
            ):
                raise CorruptBundleError(
                    "export_mismatch",
                    f"'{name}' of {path.name} differs from torch's at batch size {batch_size}. "
                    "This network does not export faithfully; choose another backbone.",
                )
