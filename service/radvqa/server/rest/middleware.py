"""The stages in front of the routes, outermost first. They run before any of a request's body is read."""

import asyncio
import re
from collections.abc import Sequence
from typing import cast

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from radvqa.server.admission import UploadLimiter
from radvqa.server.auth import Authenticator
from radvqa.server.errors import ForbiddenError, UploadTimeoutError
from radvqa.server.request_context import RequestContext, RequestRecorder, choose_request_id
from radvqa.server.rest.compression import decompress_body
from radvqa.server.rest.errors import build_error_response, convert_routing_error

OTHER_ROUTE = "other"

_CONTEXT_KEY = "radvqa.context"
# Probes, metrics and the page's own files. None of them takes or shows anything about a patient.
_PUBLIC_PATH = re.compile(r"/(|docs|openapi\.json|healthz|readyz|metrics|v2/health/(live|ready)|static/.*)")
_PRIVATE_RESPONSE_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
# Hosts that nobody can register in public DNS: addresses, names without a dot, and *.localhost.
_LOCAL_HOST = re.compile(r"(\[[0-9a-f:.]+\]|[0-9.]+|[\w-]*|[\w.-]+\.localhost)(:\d+)?", re.IGNORECASE)


def is_public_path(path: str) -> bool:
    return _PUBLIC_PATH.fullmatch(path) is not None


def get_request_context(scope: Scope) -> RequestContext:
    return cast(RequestContext, scope[_CONTEXT_KEY])


class RequestLoggingMiddleware:
    """Creates the request's context, turns any error into a response, and records the outcome."""

    def __init__(self, app: ASGIApp, routes: Sequence[Route], recorder: RequestRecorder) -> None:
        self._app = app
        self._routes = routes
        self._recorder = recorder

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        context = scope[_CONTEXT_KEY] = RequestContext(
            choose_request_id(Headers(scope=scope).get("x-request-id", "")),
            scope["method"],
            next((route.path for route in self._routes if route.path_regex.match(path)), OTHER_ROUTE),
            is_public_path(path),
        )
        headers = [(b"x-request-id", context.request_id.encode())]
        if not context.is_public:
            headers += _PRIVATE_RESPONSE_HEADERS

        async def record_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._recorder.record_success(context, message["status"])
                message["headers"] = [*message["headers"], *headers]
            await send(message)

        try:
            await self._app(scope, receive, record_and_send)
        except ClientDisconnect:
            self._recorder.record_disconnect(context)
        except Exception as cause:
            error = convert_routing_error(cause) if isinstance(cause, HTTPException) else cause
            response = build_error_response(
                self._recorder.record_error(context, error),
                path,
                context.request_id,
                cause.headers if isinstance(cause, HTTPException) else None,
            )
            response.raw_headers += headers
            await response(scope, receive, send)


class AuthenticationMiddleware:
    """Checks the API key. Without keys, refuses what a page in a local browser could send to loopback."""

    def __init__(self, app: ASGIApp, authenticator: Authenticator, allow_any_host: bool) -> None:
        self._app = app
        self._authenticator = authenticator
        self._allow_any_host = allow_any_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context, headers = get_request_context(scope), Headers(scope=scope)
        if not self._authenticator.has_keys:
            self._check_same_site(scope["method"], headers)
        elif not context.is_public:
            context.key_name = self._authenticator.authenticate(headers.get("authorization", ""))
        await self._app(scope, receive, send)

    def _check_same_site(self, method: str, headers: Headers) -> None:
        host = headers.get("host", "")
        if not self._allow_any_host and not _LOCAL_HOST.fullmatch(host):
            raise ForbiddenError(
                "foreign_host",
                "Without API keys this server answers only under a local name, such as 127.0.0.1. "
                "To serve another name, set RADVQA_API_KEYS or give --no-auth.",
            )
        if site := headers.get("sec-fetch-site"):
            is_cross_site = site not in ("same-origin", "none")
        else:
            is_cross_site = "origin" in headers and headers["origin"].partition("://")[2] != host
        if is_cross_site and method == "POST":
            raise ForbiddenError(
                "foreign_origin", "A page from another site may not call this server. Use its own page at /."
            )


class UploadLimitMiddleware:
    """Reads a POST's body under the upload limits, and cancels the request when its client disconnects."""

    def __init__(self, app: ASGIApp, limiter: UploadLimiter) -> None:
        self._app = app
        self._limiter = limiter

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        receive_decoded = decompress_body(receive, headers.get("content-encoding", ""))
        disconnect_task: asyncio.Task[None] | None = None

        async def cancel_on_disconnect() -> None:
            await receive()  # After the body, the only message is the disconnect.
            cancel_scope.reschedule(0)

        async def receive_within_limits() -> Message:
            nonlocal disconnect_task
            try:
                async with asyncio.timeout(upload.get_timeout_s()):
                    message = await receive_decoded()
            except TimeoutError:
                raise UploadTimeoutError(
                    "upload_stalled", "The upload stopped or was too slow. Retry."
                ) from None
            is_last = not message.get("more_body", False)
            self._limiter.add_bytes(upload, len(message.get("body", b"")), is_last=is_last)
            if is_last:
                disconnect_task = asyncio.create_task(cancel_on_disconnect())
            return message

        is_study = scope["path"].startswith("/v1/studies/")
        with self._limiter.admit(int(headers.get("content-length", 0)), is_study=is_study) as upload:
            try:
                async with asyncio.timeout(None) as cancel_scope:
                    await self._app(scope, receive_within_limits, send)
            except TimeoutError:
                if cancel_scope.expired():
                    raise ClientDisconnect from None
                raise
            finally:
                if disconnect_task:
                    disconnect_task.cancel()
