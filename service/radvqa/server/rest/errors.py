"""An error's HTTP response, in the format of the protocol that was called."""

from collections.abc import Mapping
from http import HTTPStatus

from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from radvqa.errors import InvalidInputError, NotFoundError, RadvqaError
from radvqa.server.errors import MethodNotAllowedError, get_error_kind

PROBLEM_JSON = "application/problem+json"

_RETRY_HEADERS = {"Retry-After": "1"}
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: _RETRY_HEADERS,
}
_TRANSIENT_CODES = {"engine_restarting", "device_failed", "pixel_buffer_full"}
_CHAT_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Problem(BaseModel):
    """RFC 9457 problem details."""

    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable: programs can rely on it.")
    detail: str = Field(description="The cause, and what to do next.")
    request_id: str


class ProtocolError(BaseModel):
    """An error of the Open Inference Protocol."""

    error: str = Field(description="The stable code, a colon, and the cause.")


class ChatErrorDetails(BaseModel):
    message: str
    type: str
    param: None = None
    code: str = Field(description="Stable: programs can rely on it.")


class ChatError(BaseModel):
    """An error of OpenAI's API."""

    error: ChatErrorDetails


def convert_routing_error(error: HTTPException) -> RadvqaError:
    if error.status_code == 404:
        return NotFoundError("route_not_found", "There is no such route. /docs lists them.")
    if error.status_code == 405:
        return MethodNotAllowedError("wrong_method", "The route does not take this method. See `Allow`.")
    return InvalidInputError("bad_request", "The request is invalid. /docs shows what each route takes.")


def build_error_response(
    error: RadvqaError, path: str, request_id: str, headers: Mapping[str, str] | None = None
) -> Response:
    status = get_error_kind(error).status
    error_headers = _RETRY_HEADERS if error.code in _TRANSIENT_CODES else _HEADERS_BY_STATUS.get(status, {})
    headers = {**error_headers, **(headers or {})}
    if path == "/v2" or path.startswith("/v2/"):
        return JSONResponse(ProtocolError(error=f"{error.code}: {error}").model_dump(), status, headers)
    if path.startswith("/v1/chat/"):
        error_type = _CHAT_ERROR_TYPES.get(
            status, "server_error" if status >= 500 else "invalid_request_error"
        )
        details = ChatErrorDetails(message=error.detail, type=error_type, code=error.code)
        return JSONResponse(ChatError(error=details).model_dump(), status, headers)
    title = HTTPStatus(status).phrase
    problem = Problem(title=title, status=status, code=error.code, detail=error.detail, request_id=request_id)
    return JSONResponse(problem.model_dump(), status, headers, PROBLEM_JSON)
