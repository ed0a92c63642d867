"""The Open Inference Protocol's HTTP body, with the binary tensor extension.

A binary body is JSON, whose length is in a header, and then each tensor that has `binary_data_size`.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import pydantic_core
from pydantic import BaseModel, Field
from starlette.responses import Response

from radvqa.errors import InvalidInputError
from radvqa.schemas import Answer
from radvqa.server.inference_protocol import (
    OUTPUTS,
    InferenceInputs,
    InputTensor,
    build_tensor_error,
    pack_tensor,
    parse_inputs,
    select_outputs,
    unpack_bytes_tensor,
)
from radvqa.server.options import RequestOptions, validate_fields
from radvqa.server.rest.negotiation import JSON, OCTET_STREAM
from radvqa.server.rest.request_parser import decode_base64, parse_json

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"


class TensorParameters(BaseModel):
    binary_data_size: int | None = Field(None, ge=0)
    binary_data: bool | None = None


class InferInput(BaseModel):
    name: Literal["image", "question"]
    datatype: Literal["BYTES"]
    shape: list[Annotated[int, Field(ge=1)]] = Field(min_length=1, max_length=2, description="[N] or [N, 1].")
    data: list[str] | list[list[str]] | None = Field(None, description="An image is base64.")
    parameters: TensorParameters | None = None


class RequestedOutput(BaseModel):
    name: str = Field(json_schema_extra={"enum": [*OUTPUTS]})
    parameters: TensorParameters | None = None


class InferParameters(RequestOptions):
    binary_data_output: bool = False


class InferRequest(BaseModel):
    id: str | None = Field(None, max_length=256)
    inputs: list[InferInput]
    outputs: list[RequestedOutput] | None = None
    parameters: InferParameters | None = None


def parse_infer_request(body: bytes, json_length: str | None) -> tuple[InferRequest, InferenceInputs]:
    offset = len(body) if json_length is None else _parse_json_length(json_length, len(body))
    request = validate_fields(InferRequest, parse_json(body[:offset]))
    select_outputs(output.name for output in request.outputs or ())

    tensors = []
    for tensor in request.inputs:
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if size is None:
            texts = [text for row in tensor.data or () for text in ([row] if isinstance(row, str) else row)]
            elements = [_decode_json_element(tensor.name, index, text) for index, text in enumerate(texts)]
        else:
            elements = unpack_bytes_tensor(memoryview(body)[offset : offset + size])
            offset += size
        tensors.append(InputTensor(tensor.name, tensor.shape, elements))
    if offset != len(body):
        raise build_tensor_error(
            "The inputs' binary_data_size values do not add up to the length of the body."
        )
    return request, parse_inputs(tensors)


def build_infer_response(
    request: InferRequest, answers: Sequence[Answer], shape: list[int], fields: dict[str, Any]
) -> Response:
    """Encode the outputs that `request` asks for, after the response's other `fields`."""
    is_binary_default = bool(request.parameters and request.parameters.binary_data_output)
    parameters = {output.name: output.parameters or TensorParameters() for output in request.outputs or ()}
    tensors, blocks = [], []
    for name, (datatype, get_value) in select_outputs(parameters).items():
        values = [get_value(answer) for answer in answers]
        tensor: dict[str, Any] = {"name": name, "datatype": datatype, "shape": shape}
        is_binary = parameters[name].binary_data if name in parameters else None
        if is_binary_default if is_binary is None else is_binary:
            blocks.append(pack_tensor(datatype, values))
            tensor["parameters"] = {"binary_data_size": len(blocks[-1])}
        else:
            tensor["data"] = values
        tensors.append(tensor)

    document = pydantic_core.to_json(fields | {"outputs": tensors})
    if not blocks:
        return Response(document, media_type=JSON)
    headers = {JSON_LENGTH_HEADER: str(len(document))}
    return Response(b"".join([document, *blocks]), headers=headers, media_type=OCTET_STREAM)


def _decode_json_element(tensor_name: str, index: int, text: str) -> bytes:
    try:
        return decode_base64(text) if tensor_name == "image" else text.encode()
    except InvalidInputError as error:
        raise InvalidInputError(error.code, f"Image at index {index}: {error.detail}") from None


def _parse_json_length(header: str, body_bytes: int) -> int:
    if not (header.isascii() and header.isdigit() and len(header) < 12 and int(header) <= body_bytes):
        raise build_tensor_error(
            f"{JSON_LENGTH_HEADER} must be the length of the JSON at the start of the body."
        )
    return int(header)
