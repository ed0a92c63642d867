"""The /v2 routes: the Open Inference Protocol, which KServe, tritonclient and perf_analyzer use."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from radvqa.server import inference_protocol
from radvqa.server.options import RequestOptions
from radvqa.server.rest import openapi
from radvqa.server.rest.errors import ProtocolError
from radvqa.server.rest.middleware import get_request_context
from radvqa.server.rest.negotiation import JSON, OCTET_STREAM, negotiate_media_types
from radvqa.server.rest.request_parser import read_body
from radvqa.server.rest.routing import DirectRoute, get_handler
from radvqa.server.rest.tensors import (
    JSON_LENGTH_HEADER,
    InferRequest,
    build_infer_response,
    parse_infer_request,
)

router = APIRouter(
    prefix="/v2", tags=["Open Inference Protocol"], responses=openapi.describe_errors(ProtocolError)
)


def _register_model_route[Endpoint: Callable[..., Any]](
    name: str, method: str, suffix: str, route_class: type[APIRoute] = APIRoute, **openapi_extra: Any
) -> Callable[[Endpoint], Endpoint]:
    """Return a decorator that registers an endpoint for a model, and again for one of its versions."""

    def register_endpoint(endpoint: Endpoint) -> Endpoint:
        for path in ("/models/{name}", "/models/{name}/versions/{version}"):
            router.add_api_route(
                path + suffix,
                endpoint,
                name=name,
                methods=[method],
                route_class_override=route_class,
                openapi_extra=openapi_extra | {"parameters": openapi.describe_path_parameters(path)},
            )
        return endpoint

    return register_endpoint


@router.get("", name="server_metadata")
async def get_server_metadata() -> dict[str, Any]:
    return inference_protocol.SERVER_METADATA


@router.get("/health/live", name="server_live")
async def get_liveness(request: Request) -> dict[str, bool]:
    get_handler(request).check_liveness()
    return {"live": True}


@router.get("/health/ready", name="server_ready")
async def get_readiness(request: Request) -> dict[str, bool]:
    get_handler(request).check_readiness()
    return {"ready": True}


@_register_model_route("model_metadata", "GET", "")
async def get_model_metadata(request: Request) -> dict[str, Any]:
    return await inference_protocol.describe_model(get_handler(request).models, **request.path_params)


@_register_model_route("model_config", "GET", "/config")
async def get_model_config(request: Request) -> dict[str, Any]:
    """The fields that perf_analyzer reads. This route is outside the specification."""
    return await inference_protocol.describe_config(get_handler(request).models, **request.path_params)


@_register_model_route("model_ready", "GET", "/ready")
async def get_model_readiness(request: Request) -> dict[str, Any]:
    """Loads the version if it is not loaded."""
    handler = get_handler(request)
    await handler.check_model_readiness(
        inference_protocol.resolve_model_name(handler.models, **request.path_params)
    )
    return {"name": request.path_params["name"], "ready": True}


@_register_model_route("infer", "POST", "/infer", DirectRoute, **openapi.describe_json_body(InferRequest))
async def run_inference(request: Request) -> Response:
    """One image with N questions, N images with one question, or N of each in pairs. N answers come back."""
    handler, context = get_handler(request), get_request_context(request.scope)
    negotiate_media_types(request, JSON, OCTET_STREAM)
    body, inputs = parse_infer_request(await read_body(request), request.headers.get(JSON_LENGTH_HEADER))
    model = inference_protocol.resolve_model_name(handler.models, **request.path_params)

    replies = await handler.answer_batch(
        context, model, inputs.images, inputs.questions, body.parameters or RequestOptions()
    )

    fields = {
        "model_name": request.path_params["name"],
        "model_version": str(replies[0].model.version),
        "id": body.id or context.request_id,
        "parameters": {"model": str(replies[0].model)},
    }
    answers = [answer for reply in replies for answer in reply.answers]
    return build_infer_response(body, answers, inputs.output_shape, fields)
