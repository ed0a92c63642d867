"""OpenAI's chat protocol, which evaluation harnesses and chat front ends use."""

from fastapi import APIRouter, Request, Response

from radvqa.server.options import validate_fields
from radvqa.server.rest import openapi
from radvqa.server.rest.chat_protocol import (
    ChatCompletion,
    ChatRequest,
    build_completion,
    encode_events,
    extract_image,
    extract_question,
)
from radvqa.server.rest.errors import ChatError
from radvqa.server.rest.middleware import get_request_context
from radvqa.server.rest.negotiation import JSON, negotiate_media_types
from radvqa.server.rest.request_parser import parse_json, read_body
from radvqa.server.rest.routing import DirectRoute, build_json_response, get_handler

EVENT_STREAM = "text/event-stream"

router = APIRouter(
    prefix="/v1/chat",
    tags=["OpenAI chat"],
    responses=openapi.describe_errors(ChatError),
    route_class=DirectRoute,
)


@router.post(
    "/completions",
    name="chat",
    response_model=ChatCompletion,
    responses={200: {"content": {EVENT_STREAM: {"schema": {"type": "string"}}}}},
    openapi_extra=openapi.describe_json_body(ChatRequest),
)
async def complete_chat(request: Request) -> Response:
    """Answer the last user message, about the last image in the conversation."""
    handler, context = get_handler(request), get_request_context(request.scope)
    negotiate_media_types(request, JSON, EVENT_STREAM)
    chat = validate_fields(ChatRequest, parse_json(await read_body(request)))
    model = handler.models.parse_model_name(chat.model)

    reply = await handler.answer_image(context, model, extract_image(chat), [extract_question(chat)], chat)

    completion = build_completion(chat, reply)
    if chat.stream:
        return Response(b"".join(encode_events(chat, completion)), media_type=EVENT_STREAM)
    return build_json_response(completion)
