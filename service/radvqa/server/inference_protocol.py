"""The Open Inference Protocol apart from its transport: model names, metadata, and tensors."""

import asyncio
import math
import struct
from collections.abc import Callable, Iterable, Sequence
from importlib import metadata
from typing import Any, NamedTuple

from radvqa.errors import InvalidInputError, LimitExceededError
from radvqa.limits import MAX_QUESTIONS
from radvqa.registry import ALIASES
from radvqa.schemas import Answer
from radvqa.server.model_manager import ModelManager

PLATFORM = "radvqa"
MAX_BATCH_SIZE = MAX_QUESTIONS
INPUT_NAMES = ("image", "question")
SERVER_METADATA = {
    "name": "radvqa",
    "version": metadata.version("radvqa"),
    "extensions": ["binary_tensor_data"],
}

_LENGTH_PREFIX = struct.Struct("<I")


class OutputSpec(NamedTuple):
    datatype: str
    get_value: Callable[[Answer], Any]


# The protocol has no null.
OUTPUTS = {
    "answer": OutputSpec("BYTES", lambda answer: answer.answer or ""),
    "status": OutputSpec("BYTES", lambda answer: answer.status),
    "confidence": OutputSpec("FP32", lambda answer: answer.confidence or 0.0),
    "topic": OutputSpec("BYTES", lambda answer: answer.topic or ""),
    "details": OutputSpec("BYTES", Answer.model_dump_json),
    "interpreted_as": OutputSpec("BYTES", lambda answer: answer.interpreted_as or ""),
    "source": OutputSpec("BYTES", lambda answer: answer.source or ""),
}


class InputTensor(NamedTuple):
    name: str
    shape: Sequence[int]
    elements: Sequence[bytes]


class InferenceInputs(NamedTuple):
    images: Sequence[bytes]
    questions: Sequence[str]
    output_shape: list[int]


def resolve_model_name(models: ModelManager, name: str, version: str = "") -> str | None:
    """Return the registry's reference for a model name and version, or None when they pin no version."""
    reference = models.parse_model_name(name)
    if not version:
        return reference
    engine = models.aliases.get(reference or "production")  # An alias has the versions of its target's name.
    return f"{engine.model.name if engine else name}:{version}"


async def describe_model(models: ModelManager, name: str, version: str = "") -> dict[str, Any]:
    """Return the protocol's model metadata."""
    reference = resolve_model_name(models, name, version) or "production"
    engine = models.aliases.get(reference)
    model_id = engine.model if engine else (await models.resolve_version(reference)).id
    if models.parse_model_name(name) in (None, *ALIASES):
        model_ids = [model_id]
    else:
        versions = await asyncio.to_thread(models.list_versions)
        model_ids = [version.id for version in versions if version.id.name == model_id.name]
    return {
        "name": name,
        "versions": [str(model_id.version) for model_id in model_ids],
        "platform": PLATFORM,
        "inputs": [{"name": name, "datatype": "BYTES", "shape": [-1, 1]} for name in INPUT_NAMES],
        "outputs": [
            {"name": name, "datatype": spec.datatype, "shape": [-1, 1]} for name, spec in OUTPUTS.items()
        ],
    }


async def describe_config(models: ModelManager, name: str, version: str = "") -> dict[str, Any]:
    """Return the part of Triton's model configuration that perf_analyzer reads."""
    await describe_model(models, name, version)  # Raises if there is no such model.
    return {"name": name, "platform": PLATFORM, "max_batch_size": MAX_BATCH_SIZE}


def parse_inputs(tensors: Sequence[InputTensor]) -> InferenceInputs:
    """Check that the tensors are one image with N questions, N images with one question, or N of each."""
    for name, shape, elements in tensors:
        if math.prod(shape) > MAX_BATCH_SIZE:
            raise LimitExceededError(
                "too_many_rows", f"The input `{name}` has over {MAX_BATCH_SIZE} elements."
            )
        if len(elements) != math.prod(shape):
            raise build_tensor_error(
                f"The data of `{name}` does not have the {math.prod(shape)} elements of its shape."
            )
    if sorted(tensor.name for tensor in tensors) != list(INPUT_NAMES):
        raise build_tensor_error("Give exactly one input `image` and one input `question`.")
    images, questions = sorted(tensors)
    counts = {len(images.elements), len(questions.elements)}
    if len(counts - {1}) > 1:
        raise build_tensor_error("Send one image, one question, or as many questions as images.")
    try:
        texts = [question.decode() for question in questions.elements]
    except UnicodeDecodeError:
        raise build_tensor_error("An element of `question` is not UTF-8 text.") from None
    return InferenceInputs(images.elements, texts, [max(counts), 1][: len(questions.shape)])


def select_outputs(names: Iterable[str]) -> dict[str, OutputSpec]:
    """Return the requested outputs by name, or all of them when none is requested."""
    try:
        return {name: OUTPUTS[name] for name in names} or OUTPUTS
    except KeyError:
        raise build_tensor_error(f"An output is not one of: {', '.join(OUTPUTS)}.") from None


def unpack_bytes_tensor(data: memoryview) -> list[bytes]:
    """Split a raw BYTES tensor into its elements. Stops one element past MAX_BATCH_SIZE."""
    elements: list[bytes] = []
    while data and len(elements) <= MAX_BATCH_SIZE:
        start = _LENGTH_PREFIX.size
        end = start + int.from_bytes(data[:start], "little")
        if end > len(data):
            raise build_tensor_error(
                "A BYTES element is truncated. Each is a 4-byte little-endian length, then its bytes."
            )
        elements.append(bytes(data[start:end]))
        data = data[end:]
    return elements


def pack_tensor(datatype: str, values: Sequence[Any]) -> bytes:
    if datatype == "FP32":
        return struct.pack(f"<{len(values)}f", *values)
    return b"".join(_LENGTH_PREFIX.pack(len(text)) + text for text in map(str.encode, values))


def build_tensor_error(detail: str) -> InvalidInputError:
    return InvalidInputError("invalid_tensor", detail)
