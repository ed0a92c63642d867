"""The /v1 routes for whole studies."""

import asyncio

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from radvqa.server.reports import encode_study_bundle
from radvqa.server.rest import openapi
from radvqa.server.rest.middleware import get_request_context
from radvqa.server.rest.negotiation import FHIR_JSON, JSON, negotiate_media_types
from radvqa.server.rest.request_parser import StudyFields, read_study_request
from radvqa.server.rest.routing import DirectRoute, build_json_response, get_handler
from radvqa.server.settings import MIB
from radvqa.studies import SeriesSummary, StudyReply, StudyUpload

router = APIRouter(
    prefix="/v1/studies", tags=["Studies"], responses=openapi.describe_errors(), route_class=DirectRoute
)


class SeriesListResponse(BaseModel):
    series: list[SeriesSummary]


@router.post(
    "/answer",
    response_model=StudyReply,
    responses={200: {"content": {FHIR_JSON: {"schema": {"type": "object"}}}}},
    openapi_extra=openapi.describe_upload(StudyFields.model_fields, is_study=True),
)
async def answer_study(request: Request) -> Response:
    """Answer questions once for each series of a study.

    The body may also be `multipart/related`, or one zip or NIfTI file, with the other fields in the query
    string. `Accept: application/fhir+json` gives a FHIR R4 Bundle.
    """
    handler, context = get_handler(request), get_request_context(request.scope)
    media_type = negotiate_media_types(request, JSON, FHIR_JSON)[0]
    with _open_upload(request) as upload:
        fields = await read_study_request(request, upload)
        reply = await handler.answer_study(context, fields.model, upload, fields.question, fields)
    if media_type == FHIR_JSON:
        return Response(await asyncio.to_thread(encode_study_bundle, reply), media_type=FHIR_JSON)
    return build_json_response(reply)


@router.post(
    "/series", response_model=SeriesListResponse, openapi_extra=openapi.describe_upload([], is_study=True)
)
async def list_series(request: Request) -> Response:
    """Group a study's files into series, in display order, from their headers alone."""
    negotiate_media_types(request, JSON)
    with _open_upload(request) as upload:
        await read_study_request(request, upload)
        series = await get_handler(request).list_series(get_request_context(request.scope), upload)
    return build_json_response(SeriesListResponse(series=series))


def _open_upload(request: Request) -> StudyUpload:
    return StudyUpload(request.app.state.settings.max_study_mib * MIB)
