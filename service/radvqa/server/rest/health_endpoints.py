"""Probes and metrics. None of them needs a key or waits behind the model."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel, Field

from radvqa.engine import Device
from radvqa.schemas import ModelId
from radvqa.server.rest import openapi
from radvqa.server.rest.routing import get_handler

router = APIRouter(tags=["Probes"], responses=openapi.describe_errors())


class Liveness(BaseModel):
    status: Literal["alive"] = "alive"


class Readiness(BaseModel):
    status: Literal["ready"] = "ready"
    model: ModelId
    device: Device
    device_note: str | None = Field(description="Why the device is not CUDA.")


@router.get("/healthz", name="healthz")
async def get_liveness(request: Request) -> Liveness:
    """503 when a worker has died or is stuck, and the process should be restarted."""
    get_handler(request).check_liveness()
    return Liveness()


@router.get("/readyz", name="readyz")
async def get_readiness(request: Request) -> Readiness:
    """503 when the server should get no further requests."""
    handler = get_handler(request)
    handler.check_readiness()
    engine = handler.models.aliases["production"]
    return Readiness(model=engine.model, device=engine.device, device_note=engine.device_note)


@router.get(
    "/metrics",
    name="metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
async def get_metrics(request: Request) -> Response:
    """Prometheus metrics."""
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
