"""The methods of GRPCInferenceService. Each returns the fields of its response message."""

from collections.abc import Awaitable, Callable
from typing import Any

from radvqa.errors import NotFoundError, Unavailable
from radvqa.server import inference_protocol
from radvqa.server.grpc.converters import convert_inputs, convert_options, convert_outputs
from radvqa.server.grpc.messages import Message
from radvqa.server.handler import InferenceHandler
from radvqa.server.request_context import RequestContext

type Fields = dict[str, Any]
type Method = Callable[[InferenceHandler, RequestContext, Message], Awaitable[Fields]]


async def get_liveness(handler: InferenceHandler, context: RequestContext, request: Message) -> Fields:
    return {"live": handler.is_alive()}


async def get_readiness(handler: InferenceHandler, context: RequestContext, request: Message) -> Fields:
    return {"ready": handler.is_ready()}


async def get_server_metadata(handler: InferenceHandler, context: RequestContext, request: Message) -> Fields:
    return inference_protocol.SERVER_METADATA | {"extensions": []}  # The binary extension is HTTP's.


async def get_model_readiness(handler: InferenceHandler, context: RequestContext, request: Message) -> Fields:
    model = inference_protocol.resolve_model_name(handler.models, request.name, request.version)
    try:
        await handler.check_model_readiness(model)
    except NotFoundError, Unavailable:
        return {"ready": False}
    return {"ready": True}


async def get_model_metadata(handler: InferenceHandler, context: RequestContext, request: Message) -> Fields:
    return await inference_protocol.describe_model(handler.models, request.name, request.version)


async def get_model_config(handler: InferenceHandler, context: RequestContext, request: Message) -> Fields:
    return {"config": await inference_protocol.describe_config(handler.models, request.name, request.version)}


async def run_inference(handler: InferenceHandler, context: RequestContext, request: Message) -> Fields:
    inputs, options = convert_inputs(request), convert_options(request)
    outputs = inference_protocol.select_outputs(output.name for output in request.outputs)
    model = inference_protocol.resolve_model_name(handler.models, request.model_name, request.model_version)
    replies = await handler.answer_batch(context, model, inputs.images, inputs.questions, options)
    return convert_outputs(request, replies, outputs, inputs.output_shape)


METHODS: dict[str, Method] = {
    "ServerLive": get_liveness,
    "ServerReady": get_readiness,
    "ServerMetadata": get_server_metadata,
    "ModelReady": get_model_readiness,
    "ModelMetadata": get_model_metadata,
    "ModelConfig": get_model_config,
    "ModelInfer": run_inference,
}
PUBLIC_METHODS = frozenset({"ServerLive", "ServerReady"})
