"""uvicorn, configured so that the server stops being ready before it stops listening."""

import asyncio
import signal
import socket
from types import FrameType
from typing import Protocol, override

import uvicorn
from fastapi import FastAPI

from radvqa.server.handler import InferenceHandler
from radvqa.server.logs import EventReporter
from radvqa.server.rest.connection import IDLE_TIMEOUT_S, HttpConnection
from radvqa.server.settings import Settings


class SecondaryServer(Protocol):
    """Another transport that shares the event loop, the address and the drain."""

    async def start(self, host: str) -> int: ...

    async def stop(self, delay_s: float, timeout_s: float) -> None: ...


class HttpServer(uvicorn.Server):
    def __init__(
        self,
        app: FastAPI,
        handler: InferenceHandler,
        settings: Settings,
        grpc_server: SecondaryServer | None,
        report_event: EventReporter,
    ) -> None:
        self._graceful_timeout_s = settings.get_graceful_timeout_s()
        config = uvicorn.Config(
            app,
            http=HttpConnection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=IDLE_TIMEOUT_S,
            timeout_lame_duck=settings.drain_s,
            timeout_graceful_shutdown=self._graceful_timeout_s,
        )
        super().__init__(config)
        self._handler = handler
        self._grpc_server = grpc_server
        self._report_event = report_event

    @override
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        address, port, *_ = self.servers[0].sockets[0].getsockname()
        host = f"[{address}]" if ":" in address else address
        grpc_address = f"{host}:{await self._grpc_server.start(host)}" if self._grpc_server else None
        engine = self._handler.models.aliases["production"]
        url = f"http://{host}:{port}"
        self._report_event(
            "ready",
            {"url": url, "grpc_address": grpc_address, "model": engine.model, "device": engine.device},
        )

    @override
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._handler.is_draining = True
        if sig == signal.SIGINT:
            self.config.timeout_lame_duck = 0  # Ctrl-C: no load balancer has to notice first.
        super().handle_exit(sig, frame)

    @override
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._report_event("draining", {})
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(super().shutdown(sockets))
            if self._grpc_server:
                tasks.create_task(
                    self._grpc_server.stop(self.config.timeout_lame_duck, self._graceful_timeout_s)
                )
        self._report_event("stopped", {})
