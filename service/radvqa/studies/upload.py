"""The files of a study that arrive over a network, received in constant memory."""

import os
import tempfile
import threading
from collections.abc import Buffer
from dataclasses import replace
from typing import Self

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from radvqa.errors import Unavailable
from radvqa.imaging.sources import Storage, StoredFile
from radvqa.limits import MAX_STUDY_BYTES
from radvqa.studies.limits import StudyLimits

UPLOAD_MEMORY_BYTES = 32 * 2**20
_AES_BLOCK_BYTES = 16


class StudyUpload(Storage):
    """Receives files one after another, in chunks. Pass `files` to `scan_study` before closing it.

    An upload of more than `UPLOAD_MEMORY_BYTES` moves from memory to an unnamed temporary file. Its bytes are
    encrypted with a key that only this object holds, so that no readable patient data reaches the disk.
    """

    def __init__(self, max_bytes: int = MAX_STUDY_BYTES) -> None:
        self.files: list[StoredFile] = []
        self.size = 0
        self._limits = StudyLimits(max_bytes=max_bytes)
        self._spool = tempfile.SpooledTemporaryFile(UPLOAD_MEMORY_BYTES, buffering=0)  # noqa: SIM115
        self._algorithm = algorithms.AES256(os.urandom(32))
        self._lock = threading.Lock()

    def start_file(self) -> None:
        """Begin the next file."""
        self._limits.check_file_count(len(self.files) + 1)
        self.files.append(StoredFile(self, self.size, 0))

    def write(self, chunk: Buffer) -> None:
        """Append `chunk` to the current file."""
        remaining = self._apply_keystream(chunk, self.size)
        end = self.size + len(remaining)
        self._limits.check_byte_count(end)
        try:
            with self._lock:
                self._spool.seek(self.size)
                while remaining:
                    remaining = remaining[self._spool.write(remaining) :]
        except OSError as error:
            raise Unavailable(
                "storage_unavailable", f"The study cannot be written to a temporary file: {error.strerror}."
            ) from error
        self.size = end
        self.files[-1] = replace(self.files[-1], size=end - self.files[-1].offset)

    def read_range(self, offset: int, length: int) -> bytes:
        with self._lock:
            # A decoder may still be reading for a request that was cancelled.
            if self._spool.closed:
                return b""
            self._spool.seek(offset)
            encrypted = self._spool.read(length)
        return self._apply_keystream(encrypted, offset)

    def close(self) -> None:
        """Release the memory or the temporary file."""
        with self._lock:
            self._spool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _apply_keystream(self, data: Buffer, offset: int) -> bytes:
        """Encrypt or decrypt the bytes at `offset`. In counter mode, the two are the same operation."""
        block_index, block_offset = divmod(offset, _AES_BLOCK_BYTES)
        cipher = Cipher(self._algorithm, modes.CTR(block_index.to_bytes(_AES_BLOCK_BYTES))).encryptor()
        cipher.update(bytes(block_offset))
        return cipher.update(memoryview(data))
