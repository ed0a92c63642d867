"""What the endpoint modules share. Endpoints read their own bodies, since FastAPI's reader quotes input."""

from collections.abc import Callable, Coroutine
from typing import Any, cast

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel

from radvqa.server.handler import InferenceHandler


class DirectRoute(APIRoute):
    """Skips FastAPI's dependency solver, which costs a tenth of the event loop's time even when unused."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


def get_handler(request: Request) -> InferenceHandler:
    return cast(InferenceHandler, request.app.state.handler)


def build_json_response(body: BaseModel) -> Response:
    return Response(body.model_dump_json(), media_type="application/json")
