"""Pickled messages over a Unix socket, between processes of one server."""

import pickle
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any


def create_rendezvous() -> tuple[socket.socket, socket.socket]:
    """Return the clients' end and the core's. While both are open, connections wait for the next core."""
    return socket.socketpair(type=socket.SOCK_SEQPACKET)


class Channel:
    """`send` never blocks, so a stalled peer stalls nothing else. Queued messages share one write."""

    def __init__(self, stream: socket.socket) -> None:
        self._socket = stream
        self._outbox = SimpleQueue[object]()

    def send(self, message: object) -> None:
        """Queue `message`. It takes no lock, so a finalizer may call it."""
        self._outbox.put(message)

    def exchange_messages(self) -> Iterator[Any]:
        """Send the queued messages and yield the received ones, until either end shuts down."""
        writer = threading.Thread(target=self._write_messages, name="radvqa-channel", daemon=True)
        writer.start()
        # A peer that is killed can leave a truncated pickle.
        with self._socket, self._socket.makefile("rb") as reader:
            try:
                with suppress(EOFError, ConnectionError, pickle.UnpicklingError):
                    while True:
                        yield from pickle.load(reader)
            finally:
                self.shut_down()
                writer.join()

    def shut_down(self) -> None:
        self._outbox.put(None)
        with suppress(OSError):  # It is already closed.
            self._socket.shutdown(socket.SHUT_RDWR)

    def _write_messages(self) -> None:
        try:
            with suppress(ConnectionError):
                while self._write_next_messages():
                    pass
        finally:
            self.shut_down()

    def _write_next_messages(self) -> bool:
        """Write all that is queued, once there is anything. Return False if the channel has shut down."""
        messages = [self._outbox.get()]
        messages += (self._outbox.get() for _ in range(self._outbox.qsize()))
        if None in messages:
            return False
        self._socket.sendall(pickle.dumps(messages, pickle.HIGHEST_PROTOCOL))
        return True
