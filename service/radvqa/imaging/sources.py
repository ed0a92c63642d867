"""Files as seekable streams, wherever their bytes are, so that a reader loads only the part that it needs."""

import io
from abc import ABC, abstractmethod
from collections.abc import Buffer, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

from radvqa.errors import InvalidInputError, NotFoundError

# Holds a usual DICOM header, so that reading one from another process takes one round trip.
_READ_BUFFER_BYTES = 2**15
_MAX_READ_BYTES = 2**22


class VirtualFile(Protocol):
    """A file that has no path of its own, such as a part of an upload or a member of a zip."""

    def open(self) -> BinaryIO: ...


type FileSource = bytes | Path | VirtualFile


class Storage(ABC):
    """Bytes that stay in the process that owns them. A decoder process requests the ranges that it reads."""

    @abstractmethod
    def read_range(self, offset: int, length: int) -> bytes:
        """Return `length` bytes from `offset`. Any thread may call this."""


class MemoryStorage(Storage):
    def __init__(self, data: Buffer) -> None:
        self._data = memoryview(data)

    def read_range(self, offset: int, length: int) -> bytes:
        return bytes(self._data[offset : offset + length])


@dataclass(frozen=True, slots=True)
class StoredFile:
    """A file that occupies `size` bytes of `storage` from `offset`."""

    storage: Storage
    offset: int
    size: int

    def open(self) -> BinaryIO:
        return open_storage(self.storage, self.offset, self.size)


class _StorageReader(io.RawIOBase):
    def __init__(self, storage: Storage, offset: int, size: int, on_close: Callable[[], None] | None) -> None:
        self._storage = storage
        self._offset = offset
        self._size = size
        self._on_close = on_close
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readall(self) -> bytes:
        return self._read_next(self._size)

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        data = self._read_next(min(len(view), _MAX_READ_BYTES))
        view[: len(data)] = data
        return len(data)

    def close(self) -> None:
        super().close()
        if self._on_close:
            self._on_close()

    def _read_next(self, max_length: int) -> bytes:
        length = min(max_length, self._size - self._position)
        data = self._storage.read_range(self._offset + self._position, length) if length > 0 else b""
        self._position += len(data)
        return data


def open_storage(
    storage: Storage, offset: int, size: int, on_close: Callable[[], None] | None = None
) -> BinaryIO:
    """Open `size` bytes of `storage` from `offset` as a stream in which seeking reads nothing."""
    return io.BufferedReader(_StorageReader(storage, offset, size, on_close), _READ_BUFFER_BYTES)


def share_buffer(data: Buffer) -> StoredFile:
    """Wrap `data` so that a decoder process reads the ranges that it needs instead of receiving a copy."""
    return StoredFile(MemoryStorage(data), 0, memoryview(data).nbytes)


def open_source(source: FileSource) -> BinaryIO:
    """Open `source` as a seekable binary stream."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if not isinstance(source, Path):
        return source.open()
    try:
        # Opening a named pipe would block.
        if not source.is_file():
            raise NotFoundError("file_not_found", f"There is no file {source}.")
        return source.open("rb")
    except OSError as error:
        raise InvalidInputError("unreadable_file", f"{source} cannot be read: {error.strerror}.") from error


def get_stream_size(stream: BinaryIO) -> int:
    """Return the size of `stream` in bytes, and leave its position unchanged."""
    position = stream.tell()
    size = stream.seek(0, io.SEEK_END)
    stream.seek(position)
    return size
