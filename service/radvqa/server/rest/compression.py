"""Request bodies with a `Content-Encoding`, decompressed in pieces so that the upload limits bound them."""

import asyncio
import zlib

from starlette.types import Message, Receive

from radvqa.errors import InvalidInputError, UnsupportedMediaError

MAX_PIECE_BYTES = 2**18
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32  # The stream's own header decides.


def decompress_body(receive: Receive, content_encoding: str) -> Receive:
    """Return a `receive` that yields the decoded body."""
    match content_encoding.strip().lower():
        case "" | "identity":
            return receive
        case "gzip" | "x-gzip" | "deflate":
            return _Decompressor(receive).receive_piece
    raise UnsupportedMediaError("compressed_body", "The Content-Encoding must be gzip or deflate, or absent.")


class _Decompressor:
    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._input = b""
        self._has_more_input = True

    async def receive_piece(self) -> Message:
        if self._input or not self._has_more_input:
            await asyncio.sleep(0)  # One chunk can expand a thousandfold. Other requests run in between.
        else:
            message = await self._receive()
            if message["type"] != "http.request":
                return message
            self._input, self._has_more_input = message["body"], message["more_body"]

        if self._stream.eof and self._input:  # gzip allows several members.
            self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            piece = self._stream.decompress(self._input, MAX_PIECE_BYTES)
        except zlib.error:
            raise _build_encoding_error() from None
        self._input = (
            self._stream.unused_data if self._stream.eof and self._input else self._stream.unconsumed_tail
        )

        is_input_used = not (self._input or self._has_more_input)
        if is_input_used and not (piece or self._stream.eof):
            raise _build_encoding_error()
        return {"type": "http.request", "body": piece, "more_body": not (is_input_used and self._stream.eof)}


def _build_encoding_error() -> InvalidInputError:
    return InvalidInputError(
        "malformed_encoding", "The body is truncated or does not match its Content-Encoding."
    )
