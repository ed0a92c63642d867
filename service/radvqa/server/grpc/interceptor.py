"""The stages around every method: authentication, upload limits, error statuses and recording."""

import asyncio
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from radvqa.errors import InvalidInputError, LimitExceededError
from radvqa.server.admission import UploadLimiter
from radvqa.server.auth import Authenticator
from radvqa.server.errors import UploadTimeoutError, get_error_kind
from radvqa.server.grpc.messages import SERVICE_NAME, Message, get_message_class
from radvqa.server.grpc.servicer import METHODS, PUBLIC_METHODS, Fields
from radvqa.server.handler import InferenceHandler
from radvqa.server.request_context import RequestContext, RequestRecorder, choose_request_id
from radvqa.server.settings import Settings

type Call = grpc.aio.ServicerContext[bytes, bytes]

ROUTES = {name: f"/{SERVICE_NAME}/{name}" for name in METHODS}

_CODES_BY_HTTP_STATUS = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    404: grpc.StatusCode.NOT_FOUND,
    408: grpc.StatusCode.DEADLINE_EXCEEDED,
    413: grpc.StatusCode.INVALID_ARGUMENT,  # Not RESOURCE_EXHAUSTED, which clients retry.
    415: grpc.StatusCode.INVALID_ARGUMENT,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
}


class CallInterceptor:
    """Runs a unary call as a client-streaming one, which is the same on the wire.

    gRPC then starts it before it reads the message, so that a key or a full server can refuse it first.
    """

    def __init__(
        self,
        handler: InferenceHandler,
        authenticator: Authenticator,
        uploads: UploadLimiter,
        recorder: RequestRecorder,
        settings: Settings,
    ) -> None:
        self.active_call_count = 0
        self._handler = handler
        self._authenticator = authenticator
        self._uploads = uploads
        self._recorder = recorder
        # gRPC does not report a message's progress, so the whole message has one timeout.
        self._read_timeout_s = settings.upload_stall_s + settings.deadline_s

    async def handle_call(self, method_name: str, _: Any, call: Call) -> bytes:
        metadata = {key: str(value) for key, value in call.invocation_metadata() or ()}
        request_id = choose_request_id(metadata.get("x-request-id", ""))
        context = RequestContext(request_id, "POST", ROUTES[method_name], method_name in PUBLIC_METHODS)
        call.set_trailing_metadata([("x-request-id", request_id)])
        self.active_call_count += 1
        try:
            if self._authenticator.has_keys and not context.is_public:
                context.key_name = self._authenticator.authenticate(metadata.get("authorization", ""))
            fields = await self._run_method(method_name, context, call)
            response: bytes = get_message_class(f"{method_name}Response")(**fields).SerializeToString()
            self._recorder.record_success(context)
            return response
        except asyncio.CancelledError:  # The client cancelled, disconnected or reached its own deadline.
            self._recorder.record_disconnect(context)
            raise
        except Exception as cause:
            error = self._recorder.record_error(context, cause)
            call.set_code(_CODES_BY_HTTP_STATUS.get(get_error_kind(error).status, grpc.StatusCode.INTERNAL))
            call.set_details(f"{error.code}: {error.detail}")
            return b""
        finally:
            self.active_call_count -= 1

    async def _run_method(self, method_name: str, context: RequestContext, call: Call) -> Fields:
        if context.is_public:  # A probe's request has no fields, and a full server must still answer it.
            return await METHODS[method_name](self._handler, context, None)
        with self._uploads.admit(declared_bytes=0) as upload:
            data = await self._read_message(call)
            self._uploads.add_bytes(upload, len(data), is_last=True)
            request = _parse_message(method_name, data)
            del data
            return await METHODS[method_name](self._handler, context, request)

    async def _read_message(self, call: Call) -> bytes:
        try:
            async with asyncio.timeout(self._read_timeout_s):
                data = await call.read()
        except TimeoutError:
            raise UploadTimeoutError(
                "upload_stalled", "The request message did not arrive in time."
            ) from None
        if not isinstance(data, bytes):
            raise LimitExceededError(
                "body_too_large", "The request message is missing or over the size limit."
            )
        return data


def _parse_message(method_name: str, data: bytes) -> Message:
    try:
        return get_message_class(f"{method_name}Request").FromString(data)
    except DecodeError:
        raise InvalidInputError("bad_request", f"The message is not a valid {method_name}Request.") from None
