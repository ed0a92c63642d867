"""The optional audit file: who asked, when, and how it ended. Inputs appear only as keyed hashes."""

import errno
import hmac
import json
import logging
import os
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from platformdirs import user_config_path

from radvqa.errors import InvalidInputError
from radvqa.server.logs import format_timestamp, log_event
from radvqa.server.settings import AUDIT_KEY_VARIABLE


class AuditLog:
    def __init__(self, path: Path, key: bytes) -> None:
        self._path = path
        self._key = key

    def compute_hmac(self, chunks: Iterable[bytes]) -> str:
        digest = hmac.new(self._key, digestmod="sha256")
        for chunk in chunks:
            digest.update(chunk)
        return digest.hexdigest()

    def append_record(self, fields: Mapping[str, object]) -> None:
        """Append one whole line, or raise OSError."""
        line = json.dumps({"time": format_timestamp(), **fields}).encode() + b"\n"
        # Opened for each line, so that the file can be rotated by renaming it.
        descriptor = _open_private(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT)
        try:
            os.lockf(descriptor, os.F_LOCK, 0)  # Other API processes append too. Closing releases it.
            size = os.fstat(descriptor).st_size
            if size and os.pread(descriptor, 1, size - 1) != b"\n":
                line = b"\n" + line  # A crash left a torn line.
            written_bytes = os.write(descriptor, line)
            if written_bytes < len(line):
                os.ftruncate(descriptor, size)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        finally:
            os.close(descriptor)


def open_audit_log(path: Path) -> AuditLog:
    """Check that `path` can be written, and load the key for its hashes."""
    try:
        os.close(_open_private(path, os.O_RDWR | os.O_APPEND | os.O_CREAT))
    except OSError as error:
        detail = f"Cannot write {path}: {error.strerror}. Choose another --audit-file."
        raise InvalidInputError("bad_setting", detail) from error
    exposed_key_path = path.with_name(path.name + ".key")
    if exposed_key_path.exists():
        detail = (
            "This key is not used. It exposes the hashes of older records: move it to a private directory."
        )
        log_event(logging.WARNING, "audit_key_exposed", path=exposed_key_path, detail=detail)
    return AuditLog(path, (os.environ.get(AUDIT_KEY_VARIABLE) or _load_default_key()).encode())


def _load_default_key() -> str:
    """Read or create the user's key. It is apart from the audit file, whose readers must not get it."""
    path = user_config_path("radvqa") / "audit.key"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError), open(path, "x", encoding="utf-8", opener=_open_private) as file:
            file.write(secrets.token_hex(32))
        key = path.read_text(encoding="utf-8").strip()
    except OSError as error:
        detail = f"Cannot keep the audit key in {path}: {error.strerror}. Set {AUDIT_KEY_VARIABLE}."
        raise InvalidInputError("bad_setting", detail) from error
    if not key:
        raise InvalidInputError("bad_setting", f"{path} is empty. Restore it, or delete it to get a new key.")
    return key


def _open_private(path: str | Path, flags: int) -> int:
    return os.open(path, flags, 0o600)
