"""The composition root of an API process: builds its parts, starts them, and stops them in reverse order."""

import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from radvqa.registry import Registry
from radvqa.server.admission import ConcurrencyLimiter, UploadLimiter
from radvqa.server.audit import AuditLog
from radvqa.server.auth import Authenticator
from radvqa.server.decoding import MIN_DECODER_COUNT, DecodeScheduler, choose_decoder_count
from radvqa.server.logs import EventReporter
from radvqa.server.metrics import Metrics
from radvqa.server.request_context import RequestRecorder
from radvqa.server.settings import Settings
from radvqa.server.shared_state import SharedState

if TYPE_CHECKING:
    from radvqa.engine import EngineClient


@dataclass(frozen=True)
class ServerResources:
    """What the launcher opens once, for all of the `worker_count` API processes."""

    settings: Settings
    worker_count: int
    authenticator: Authenticator
    registry: Registry
    listener: socket.socket
    audit_log: AuditLog | None


def serve_api(
    resources: ServerResources,
    state: SharedState,
    metrics: Metrics,
    create_client: Callable[[], EngineClient],
    report_event: EventReporter,
) -> None:
    """Serve until a signal has drained this process."""
    settings, authenticator, audit_log = resources.settings, resources.authenticator, resources.audit_log
    with ExitStack() as stack:
        decoders = DecodeScheduler(settings, state)
        decoders.start(settings.decoder_count or MIN_DECODER_COUNT)
        stack.callback(decoders.stop)

        # These imports are most of the start-up time. The decoders start and the model loads meanwhile.
        from radvqa.server.model_manager import ModelManager

        client = create_client()
        client.start()
        stack.callback(client.stop)
        models = ModelManager(resources.registry, client, settings, metrics, state)
        with ThreadPoolExecutor(1) as executor:
            models_started = executor.submit(models.start)
            from radvqa.server.handler import InferenceHandler
            from radvqa.server.rest.app import create_app
            from radvqa.server.rest.server import HttpServer
        models_started.result()
        stack.callback(models.stop)
        device = models.aliases["production"].device
        decoders.resize(settings.decoder_count or choose_decoder_count(device, resources.worker_count))

        limiter = ConcurrencyLimiter(settings, metrics, state)
        handler = InferenceHandler(models, client, decoders, limiter, metrics, audit_log)
        uploads, recorder = UploadLimiter(settings, metrics, state), RequestRecorder(metrics, audit_log)
        app = create_app(handler, authenticator, uploads, recorder, metrics, settings)
        grpc_server = None
        if settings.grpc_port is not None:
            from radvqa.server.grpc.interceptor import CallInterceptor
            from radvqa.server.grpc.server import GrpcServer

            interceptor = CallInterceptor(handler, authenticator, uploads, recorder, settings)
            grpc_server = GrpcServer(interceptor, handler, metrics, settings, resources.worker_count > 1)
        HttpServer(app, handler, settings, grpc_server, report_event).run([resources.listener])
