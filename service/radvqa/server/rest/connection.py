"""uvicorn's HTTP/1.1 protocol, with limits and fixes at a level that no middleware can see."""

import asyncio
from typing import override

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 256 * 1024  # Holds the most and longest questions in a query string.
# Longer than the minute for which proxies keep a connection, so that they are the ones to close it.
IDLE_TIMEOUT_S = 75
# Most clients read a refusal only after they have sent the whole body. Closing at once would hide it.
# It is also the time that a client has to read its response while the server shuts down.
LINGER_S = 5


class HttpConnection(HttpToolsProtocol):
    _idle_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None
    _timeout_s = IDLE_TIMEOUT_S
    _is_in_body = False
    _head_bytes = 0

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_idle_timeout(self._timeout_s)

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._set_idle_timeout(None)
        self._set_write_timeout(None)

    @override
    def data_received(self, data: bytes | memoryview) -> None:
        self._unset_keepalive_if_required()
        if not self._is_in_body:
            self._head_bytes += len(data)
        while data:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError:
                self.send_400_response("Invalid HTTP request received.")
                return
        if self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response("The request line and headers are too large.")

    @override
    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            if self.parser.get_method() == b"CONNECT":
                raise httptools.HttpParserError("CONNECT is not supported")
            return
        self._is_in_body, self._head_bytes = True, 0
        self._set_idle_timeout(None)
        # httptools cannot parse a URL of over 64 KiB, so it gets only the path.
        self.url, _, query = self.url.partition(b"?")
        super().on_headers_complete()
        self.scope["query_string"] = query.partition(b"#")[0]

    @override
    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._is_in_body = False
        if self.cycle.response_complete:
            self._set_idle_timeout(self._timeout_s)
        super().on_message_complete()

    @override
    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._set_idle_timeout(LINGER_S if self._is_in_body else self._timeout_s)
        super().on_response_complete()

    @override
    def pause_writing(self) -> None:
        super().pause_writing()
        self._set_write_timeout(self._timeout_s)

    @override
    def resume_writing(self) -> None:
        super().resume_writing()
        self._set_write_timeout(None)

    @override
    def shutdown(self) -> None:
        self._timeout_s = LINGER_S
        if self._idle_timer:
            self._set_idle_timeout(LINGER_S)
        if self._write_timer:
            self._set_write_timeout(LINGER_S)
        super().shutdown()

    def _decline_upgrade(self) -> bytes:
        """Reset the parser, and return the request's head without `Upgrade`, to be parsed again.

        httptools skips the body of a request that offers an upgrade. Java's HttpClient offers h2c by default.
        """
        version = self.parser.get_http_version().encode()
        request_line = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)
        header_lines = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn does.
        return b"\r\n".join([request_line, *header_lines, b"", b""])

    def _set_idle_timeout(self, timeout_s: float | None) -> None:
        self._idle_timer = self._replace_timer(self._idle_timer, timeout_s)

    def _set_write_timeout(self, timeout_s: float | None) -> None:
        self._write_timer = self._replace_timer(self._write_timer, timeout_s)

    def _replace_timer(
        self, timer: asyncio.TimerHandle | None, timeout_s: float | None
    ) -> asyncio.TimerHandle | None:
        if timer:
            timer.cancel()
        # close() would wait for ever on a client that does not read, and keep its response in memory.
        return None if timeout_s is None else self.loop.call_later(timeout_s, self.transport.abort)
