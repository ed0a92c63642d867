"""Assembles the ASGI application from its middleware and endpoints."""

from importlib import metadata
from typing import NoReturn

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.routing import Route

from radvqa import NOTICE
from radvqa.server.admission import UploadLimiter
from radvqa.server.auth import Authenticator
from radvqa.server.handler import InferenceHandler
from radvqa.server.metrics import Metrics
from radvqa.server.request_context import RequestRecorder
from radvqa.server.rest import chat_endpoints, health_endpoints, study_endpoints, v1_endpoints, v2_endpoints
from radvqa.server.rest.chat_protocol import ChatRequest
from radvqa.server.rest.errors import ChatError, Problem, ProtocolError
from radvqa.server.rest.middleware import (
    OTHER_ROUTE,
    AuthenticationMiddleware,
    RequestLoggingMiddleware,
    UploadLimitMiddleware,
)
from radvqa.server.rest.openapi import extend_document
from radvqa.server.rest.tensors import InferRequest
from radvqa.server.rest.ui import mount_page
from radvqa.server.settings import Settings

ROUTERS = (
    v1_endpoints.router,
    study_endpoints.router,
    chat_endpoints.router,
    v2_endpoints.router,
    health_endpoints.router,
)
BODY_MODELS = (Problem, ProtocolError, ChatError, InferRequest, ChatRequest)


def create_app(
    handler: InferenceHandler,
    authenticator: Authenticator,
    uploads: UploadLimiter,
    recorder: RequestRecorder,
    metrics: Metrics,
    settings: Settings,
) -> FastAPI:
    routes = [route for router in ROUTERS for route in router.routes if isinstance(route, Route)]
    metrics.register_routes([*(route.path for route in routes), OTHER_ROUTE])
    app = FastAPI(
        title="radvqa",
        description=f"Answers questions about radiology images. {NOTICE}",
        version=metadata.version("radvqa"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        # With the right variables set, FastAPI would export URLs and error messages to a collector.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        middleware=[
            Middleware(RequestLoggingMiddleware, routes, recorder),
            Middleware(AuthenticationMiddleware, authenticator, settings.no_auth),
            Middleware(UploadLimitMiddleware, uploads),
        ],
        exception_handlers={HTTPException: _propagate_error},
    )
    app.state.handler, app.state.metrics, app.state.settings = handler, metrics, settings
    for router in ROUTERS:
        app.include_router(router)
    mount_page(app)
    extend_document(app, BODY_MODELS, has_keys=authenticator.has_keys)
    return app


async def _propagate_error(request: Request, error: Exception) -> NoReturn:
    """Leave a routing error to RequestLoggingMiddleware, which responds to all errors."""
    raise error
