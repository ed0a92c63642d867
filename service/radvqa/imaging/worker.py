"""A decoder process: executes the pickled calls that its parent writes to stdin, until stdin closes."""

import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress
from typing import IO, Any, NamedTuple

from radvqa.errors import RadvqaError
from radvqa.imaging.sources import Storage
from radvqa.limits import MAX_DECODER_BYTES


class ReadRequest(NamedTuple):
    """Asks the parent for a range of a `Storage` that was among the call's arguments."""

    storage_id: int
    offset: int
    length: int


class CallResult(NamedTuple):
    value: object = None
    error: Exception | None = None


class Channel:
    """Pickled messages over two pipes. A `Storage` crosses as its id, and its bytes stay in the parent."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self.reader = reader
        self.writer = writer
        self.storages: dict[int, Storage] = {}

    def send(self, message: object) -> None:
        pickler = pickle.Pickler(self.writer, pickle.HIGHEST_PROTOCOL)
        pickler.persistent_id = self._export_storage  # type: ignore[method-assign]
        pickler.dump(message)
        self.writer.flush()

    def receive(self) -> Any:
        unpickler = pickle.Unpickler(self.reader)
        unpickler.persistent_load = self._import_storage  # type: ignore[method-assign]
        return unpickler.load()

    def _export_storage(self, value: object) -> int | None:
        if not isinstance(value, Storage):
            return None
        if isinstance(value, _RemoteStorage):
            return value.storage_id
        self.storages[id(value)] = value
        return id(value)

    def _import_storage(self, storage_id: int) -> Storage:
        return self.storages.get(storage_id) or _RemoteStorage(self, storage_id)


class _RemoteStorage(Storage):
    def __init__(self, channel: Channel, storage_id: int) -> None:
        self._channel = channel
        self.storage_id = storage_id

    def read_range(self, offset: int, length: int) -> bytes:
        self._channel.send(ReadRequest(self.storage_id, offset, length))
        data: bytes = self._channel.receive()
        return data


def serve_calls(orphan_timeout_s: int) -> None:
    """Execute calls until stdin closes. A call that exceeds `orphan_timeout_s` ends the process."""
    channel = Channel(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
    _isolate_process()
    channel.send("ready")
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        # The parent kills a worker whose call hangs. The alarm does so if the parent itself was killed.
        _set_alarm(orphan_timeout_s)
        channel.send(_execute_next_call(channel))
        _set_alarm(0)


def _execute_next_call(channel: Channel) -> CallResult:
    function, arguments = channel.receive()
    try:
        return CallResult(function(*arguments))
    except RadvqaError as error:
        return CallResult(error=error)
    except Exception as error:
        # The message could quote the file; the exception type and the stack cannot.
        stack = "".join(traceback.format_tb(error.__traceback__))
        return CallResult(error=RuntimeError(f"{type(error).__name__} in a decoder process:\n{stack}"))


def _isolate_process() -> None:
    """Discard output, in which decoders quote the file, and forbid core dumps, which hold the image."""
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, 1)
    os.dup2(null_descriptor, 2)
    # The parent needs its decoders while it drains after a signal to the whole process group.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # Bounds a decompression bomb that no size check detects. A stricter inherited limit stays.
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_DECODER_BYTES, MAX_DECODER_BYTES))


def _set_alarm(seconds: int) -> None:
    if sys.platform != "win32":
        signal.alarm(seconds)
