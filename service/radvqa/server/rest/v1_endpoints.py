"""The /v1 routes for single images and for models."""

import asyncio
import json

from fastapi import APIRouter, Request, Response

from radvqa.imaging.formats import detect_format
from radvqa.schemas import Reply
from radvqa.server.errors import NotAcceptableError
from radvqa.server.model_list import ModelListResponse, OpenAiModel, find_openai_model, list_models
from radvqa.server.reports import encode_image_bundle, encode_structured_report
from radvqa.server.rest import openapi
from radvqa.server.rest.middleware import get_request_context
from radvqa.server.rest.negotiation import FHIR_JSON, JSON, OCTET_STREAM, negotiate_media_types
from radvqa.server.rest.request_parser import ImageFields, read_image_request
from radvqa.server.rest.routing import DirectRoute, build_json_response, get_handler

DICOM = "application/dicom"
REPORT_ENCODERS = {FHIR_JSON: encode_image_bundle, DICOM: encode_structured_report}
PREVIEW_TYPES = ("image/png", OCTET_STREAM)  # Client generators know only the second.
IMAGE_INFO_HEADER = "Radvqa-Image"

router = APIRouter(
    prefix="/v1", tags=["Answers"], responses=openapi.describe_errors(), route_class=DirectRoute
)


@router.post(
    "/answer",
    name="answer",
    response_model=Reply,
    responses={
        200: {"content": {DICOM: {"schema": openapi.BINARY}, FHIR_JSON: {"schema": {"type": "object"}}}}
    },
    openapi_extra=openapi.describe_upload(ImageFields.model_fields),
)
async def answer_image(request: Request) -> Response:
    """Answer questions about one image.

    The image may also be the whole body, as `application/dicom` or `image/*`, with the other fields in the
    query string. `Accept: application/fhir+json` gives a FHIR R4 Bundle, and `Accept: application/dicom` a
    structured report about a DICOM image.
    """
    handler, context = get_handler(request), get_request_context(request.scope)
    media_types = negotiate_media_types(request, JSON, *REPORT_ENCODERS)
    image, fields = await read_image_request(request)
    media_type = _choose_media_type(media_types, image)
    if media_type in REPORT_ENCODERS:
        report = await handler.answer_as_report(
            context, fields.model, image, fields.question, fields, REPORT_ENCODERS[media_type]
        )
        return Response(report, media_type=media_type)
    return build_json_response(
        await handler.answer_image(context, fields.model, image, fields.question, fields)
    )


@router.post(
    "/preview",
    name="preview",
    response_class=Response,
    responses={200: {"content": {media_type: {"schema": openapi.BINARY} for media_type in PREVIEW_TYPES}}},
    openapi_extra=openapi.describe_upload(["frame", "window_center", "window_width"]),
)
async def render_preview(request: Request) -> Response:
    """Return the image as it is read, at full size. The header `Radvqa-Image` says how, as JSON."""
    media_type = negotiate_media_types(request, *PREVIEW_TYPES)[0]
    image, fields = await read_image_request(request)
    png, info = await get_handler(request).render_preview(get_request_context(request.scope), image, fields)
    return Response(png, media_type=media_type, headers={IMAGE_INFO_HEADER: json.dumps(info.model_dump())})


@router.get("/models", name="models", response_model=ModelListResponse)
async def get_models(request: Request) -> Response:
    """List the versions with their aliases, tasks and scores. OpenAI clients read `data`."""
    negotiate_media_types(request, JSON)
    return build_json_response(await asyncio.to_thread(list_models, get_handler(request).models))


@router.get(
    "/models/{name}",
    name="model",
    response_model=OpenAiModel,
    openapi_extra={"parameters": openapi.describe_path_parameters("/models/{name}")},
)
async def get_model(request: Request) -> Response:
    """Return the entry that OpenAI clients expect for a value of the field `model`."""
    negotiate_media_types(request, JSON)
    return build_json_response(
        await find_openai_model(get_handler(request).models, request.path_params["name"])
    )


def _choose_media_type(media_types: list[str], image: bytes) -> str:
    """Return the first of `media_types` in which a reply about `image` can be given."""
    for media_type in media_types:
        if media_type != DICOM or detect_format(image) == "dicom":
            return media_type
    raise NotAcceptableError(
        "not_dicom",
        "A structured report needs a DICOM image to refer to. Send one, or accept application/json.",
    )
