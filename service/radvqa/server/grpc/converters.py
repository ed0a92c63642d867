"""Converts ModelInfer's messages to the handler's arguments, and its replies to the response's fields."""

from collections.abc import Sequence
from typing import Any

from radvqa.schemas import Reply
from radvqa.server.grpc.messages import Message
from radvqa.server.inference_protocol import (
    INPUT_NAMES,
    MAX_BATCH_SIZE,
    InferenceInputs,
    InputTensor,
    OutputSpec,
    build_tensor_error,
    pack_tensor,
    parse_inputs,
    unpack_bytes_tensor,
)
from radvqa.server.options import RequestOptions, validate_fields


def convert_inputs(request: Message) -> InferenceInputs:
    """Read the input tensors from either the raw or the typed contents."""
    raw_contents = request.raw_input_contents
    if len(request.inputs) != len(INPUT_NAMES) or any(
        tensor.name not in INPUT_NAMES for tensor in request.inputs
    ):
        raise build_tensor_error("Give exactly one input `image` and one input `question`.")
    if raw_contents and len(raw_contents) != len(request.inputs):
        raise build_tensor_error("`raw_input_contents` needs one entry for each input, or none.")

    tensors = []
    for index, tensor in enumerate(request.inputs):
        if tensor.datatype != "BYTES" or len(tensor.shape) not in (1, 2) or min(tensor.shape) < 1:
            raise build_tensor_error(f"The input `{tensor.name}` must be BYTES of shape [N] or [N, 1].")
        if raw_contents:
            elements = unpack_bytes_tensor(memoryview(raw_contents[index]))
        else:
            elements = tensor.contents.bytes_contents[: MAX_BATCH_SIZE + 1]
        tensors.append(InputTensor(tensor.name, list(tensor.shape), elements))
    return parse_inputs(tensors)


def convert_options(request: Message) -> RequestOptions:
    """Read the request's parameters. Unknown ones are ignored, as over HTTP."""
    values = {
        name: value
        for name in RequestOptions.model_fields
        if name in request.parameters
        for _, value in request.parameters[name].ListFields()
    }
    return validate_fields(RequestOptions, values)


def convert_outputs(
    request: Message, replies: Sequence[Reply], outputs: dict[str, OutputSpec], shape: list[int]
) -> dict[str, Any]:
    """Return the fields of the response. Its contents are raw if the request's were, and typed otherwise."""
    answers = [answer for reply in replies for answer in reply.answers]
    tensors, raw_contents = [], []
    for name, (datatype, get_value) in outputs.items():
        values = [get_value(answer) for answer in answers]
        tensor: dict[str, Any] = {"name": name, "datatype": datatype, "shape": shape}
        if request.raw_input_contents:
            raw_contents.append(pack_tensor(datatype, values))
        elif datatype == "FP32":
            tensor["contents"] = {"fp32_contents": values}
        else:
            tensor["contents"] = {"bytes_contents": [text.encode() for text in values]}
        tensors.append(tensor)
    return {
        "model_name": request.model_name,
        "model_version": str(replies[0].model.version),
        "id": request.id or replies[0].request_id,
        "parameters": {"model": {"string_param": str(replies[0].model)}},
        "outputs": tensors,
        "raw_output_contents": raw_contents,
    }
