"""The errors that only a server raises, and the one table from an error class to its status."""

from typing import NamedTuple

from radvqa.errors import (
    CorruptBundleError,
    InvalidInputError,
    LimitExceededError,
    NotFoundError,
    RadvqaError,
    Unavailable,
    UnsupportedMediaError,
)


class UnauthorizedError(RadvqaError):
    """The request has no valid API key."""


class ForbiddenError(RadvqaError):
    """A cross-site request reached a server that has no API keys."""


class MethodNotAllowedError(RadvqaError):
    """The route exists, for other methods."""


class NotAcceptableError(RadvqaError):
    """The reply cannot be given in a media type that the request accepts."""


class UploadTimeoutError(RadvqaError):
    """The request body stopped arriving, or arrived too slowly."""


class OverloadedError(RadvqaError):
    """The server is at capacity. The request can be retried."""


class InternalError(RadvqaError):
    """An unexpected exception in radvqa."""


class DeadlineExceededError(RadvqaError):
    """The reply was not ready before the deadline."""


class AuditError(Unavailable):
    """The request's audit record cannot be written."""


class ErrorKind(NamedTuple):
    status: int  # The HTTP status. Logs and metrics use it for every transport.
    label: str  # The `kind` label of radvqa_errors_total.


ERROR_KINDS: dict[type[RadvqaError], ErrorKind] = {
    InvalidInputError: ErrorKind(400, "bad_input"),
    UnauthorizedError: ErrorKind(401, "unauthorized"),
    ForbiddenError: ErrorKind(403, "forbidden"),
    NotFoundError: ErrorKind(404, "not_found"),
    MethodNotAllowedError: ErrorKind(405, "wrong_method"),
    NotAcceptableError: ErrorKind(406, "not_acceptable"),
    UploadTimeoutError: ErrorKind(408, "stalled"),
    LimitExceededError: ErrorKind(413, "too_large"),
    UnsupportedMediaError: ErrorKind(415, "unsupported_media"),
    OverloadedError: ErrorKind(429, "busy"),
    InternalError: ErrorKind(500, "internal"),
    CorruptBundleError: ErrorKind(503, "damaged_bundle"),
    Unavailable: ErrorKind(503, "unavailable"),
    DeadlineExceededError: ErrorKind(504, "late"),
}
CLIENT_LEFT_STATUS = 499  # nginx's convention. It is counted and logged, never sent.


def get_error_kind(error: RadvqaError) -> ErrorKind:
    kinds = (kind for error_class, kind in ERROR_KINDS.items() if isinstance(error, error_class))
    return next(kinds, ERROR_KINDS[InternalError])


def build_grpc_port_error(address: str) -> Unavailable:
    return Unavailable("cannot_listen", f"Cannot listen on {address}. Choose another --grpc-port.")
