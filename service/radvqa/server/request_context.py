"""What may be recorded about one request, and its recording in the log, the metrics and the audit file."""

import logging
import re
import time
import traceback
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from radvqa.errors import RadvqaError
from radvqa.server.audit import AuditLog
from radvqa.server.errors import CLIENT_LEFT_STATUS, AuditError, InternalError, get_error_kind
from radvqa.server.logs import log_event
from radvqa.server.metrics import Metrics

# A caller's id is logged, so it is accepted only in a form that cannot spell a name or a DICOM UID.
_CALLER_REQUEST_ID = re.compile(r"[0-9a-fA-F]{32}|[0-9a-fA-F-]{36}")


@dataclass(slots=True)
class RequestContext:
    """Filled in by each stage. No field may hold text that a caller chose."""

    request_id: str
    method: str
    route: str
    is_public: bool  # A probe, the metrics or a file of the page: no key is needed, and no input is taken.
    start_time: float = field(default_factory=time.perf_counter)
    key_name: str | None = None
    model: str | None = None
    image_hmac: str | None = None
    questions_hmac: str | None = None


def choose_request_id(caller_id: str) -> str:
    return caller_id if _CALLER_REQUEST_ID.fullmatch(caller_id) else uuid.uuid4().hex


class RequestRecorder:
    """Records how each request ended. A transport calls one method once, before it responds."""

    def __init__(self, metrics: Metrics, audit_log: AuditLog | None) -> None:
        self._metrics = metrics
        self._audit_log = audit_log

    def record_success(self, context: RequestContext, status: int = 200) -> None:
        """Record a request that is about to be answered. Raises if it must be refused instead."""
        self._write_audit_record(context, status, "ok")
        self._log_and_count(context, status, "ok")

    def record_disconnect(self, context: RequestContext) -> None:
        with suppress(AuditError):
            self._write_audit_record(context, CLIENT_LEFT_STATUS, "client_left")
        self._log_and_count(context, CLIENT_LEFT_STATUS, "client_left")

    def record_error(self, context: RequestContext, cause: Exception) -> RadvqaError:
        """Record a failed request, and return the error that its caller may see."""
        if isinstance(cause, RadvqaError):
            error = cause
        else:
            log_event(logging.ERROR, "fault", error=cause, request_id=context.request_id)
            error = InternalError(
                "internal_error", "radvqa failed. Its log has the stack under this request id."
            )
        _clear_tracebacks(cause)
        if not isinstance(error, AuditError):
            try:
                self._write_audit_record(context, get_error_kind(error).status, error.code)
            except AuditError as audit_error:
                error = audit_error
        kind = get_error_kind(error)
        self._metrics.errors.labels(kind.label).inc()
        self._log_and_count(context, kind.status, error.code)
        return error

    def _write_audit_record(self, context: RequestContext, status: int, outcome: str) -> None:
        if self._audit_log is None or _is_routine(context, status):
            return
        hashes = {"image_hmac": context.image_hmac, "questions_hmac": context.questions_hmac}
        try:
            self._audit_log.append_record(_build_fields(context, status, outcome) | hashes)
        except OSError as error:
            self._metrics.audit_failures.inc()
            log_event(logging.ERROR, "audit_failed", request_id=context.request_id, detail=error.strerror)
            raise AuditError(
                "audit_failed", "The request cannot be audited, so it is refused. Retry later."
            ) from None

    def _log_and_count(self, context: RequestContext, status: int, outcome: str) -> None:
        duration_s = time.perf_counter() - context.start_time
        self._metrics.requests.labels(context.route, status).inc()
        self._metrics.request_seconds.labels(context.route).observe(duration_s)
        level = (
            logging.DEBUG
            if _is_routine(context, status)
            else logging.ERROR
            if status >= 500
            else logging.INFO
        )
        log_event(
            level,
            "request",
            **_build_fields(context, status, outcome),
            duration_ms=round(duration_s * 1000, 1),
        )


def _is_routine(context: RequestContext, status: int) -> bool:
    return context.is_public and not 400 <= status < 500


def _build_fields(context: RequestContext, status: int, outcome: str) -> dict[str, Any]:
    return {
        "request_id": context.request_id,
        "method": context.method,
        "route": context.route,
        "status": status,
        "outcome": outcome,
        "key_name": context.key_name,
        "model": context.model,
    }


def _clear_tracebacks(error: BaseException | None) -> None:
    """Free the upload, which the error's frames hold in a cycle until a full garbage collection."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
