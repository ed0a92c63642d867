"""The gRPC server, with the standard health service. It runs on the HTTP server's event loop."""

import asyncio
from functools import partial

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from radvqa.server.errors import build_grpc_port_error
from radvqa.server.grpc.interceptor import ROUTES, CallInterceptor
from radvqa.server.grpc.messages import SERVICE_NAME
from radvqa.server.handler import InferenceHandler
from radvqa.server.metrics import Metrics
from radvqa.server.settings import MIB, Settings

POLL_INTERVAL_S = 0.1
FLUSH_TIMEOUT_S = 2
_MAX_MESSAGE_BYTES = 2**31 - 1  # Protocol Buffers' own limit.


class GrpcServer:
    def __init__(
        self,
        interceptor: CallInterceptor,
        handler: InferenceHandler,
        metrics: Metrics,
        settings: Settings,
        shares_port: bool,
    ) -> None:
        self._shares_port = shares_port
        self._interceptor = interceptor
        self._handler = handler
        self._settings = settings
        self._health = health.aio.HealthServicer()
        metrics.register_routes(ROUTES.values())

    async def start(self, host: str) -> int:
        """Listen on the IP address `host`, in brackets if it is IPv6, and return the port."""
        options = {
            "grpc.max_receive_message_length": min(self._settings.max_upload_mib * MIB, _MAX_MESSAGE_BYTES),
            # With it, a second server would silently share the port, unless a supervisor has checked it.
            "grpc.so_reuseport": int(self._shares_port),
        }
        self._server = grpc.aio.server(options=list(options.items()))
        method_handlers = {
            name: grpc.stream_unary_rpc_method_handler(partial(self._interceptor.handle_call, name))
            for name in ROUTES
        }
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(SERVICE_NAME, method_handlers)]
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        address = f"{host}:{self._settings.grpc_port}"
        try:
            port: int = self._server.add_insecure_port(address)
        except RuntimeError:
            raise build_grpc_port_error(address) from None
        self._health_task = asyncio.create_task(self._publish_health())
        await self._server.start()
        return port

    async def stop(self, delay_s: float, timeout_s: float) -> None:
        """Serve for `delay_s` more, then give the calls in progress `timeout_s` to finish."""
        await asyncio.sleep(delay_s)
        graceful_stop = asyncio.create_task(self._server.stop(timeout_s))
        # A health watch never ends, so only the inference service's calls are waited for.
        while self._interceptor.active_call_count and not graceful_stop.done():
            await asyncio.sleep(POLL_INTERVAL_S)
        await asyncio.gather(graceful_stop, self._server.stop(FLUSH_TIMEOUT_S))
        self._health_task.cancel()

    async def _publish_health(self) -> None:
        statuses = health_pb2.HealthCheckResponse
        while True:
            for service in ("", SERVICE_NAME):
                await self._health.set(
                    service, statuses.SERVING if self._handler.is_ready() else statuses.NOT_SERVING
                )
            await asyncio.sleep(POLL_INTERVAL_S)
