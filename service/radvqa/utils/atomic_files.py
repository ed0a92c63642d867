"""Writes that a kill, a full disk or a power failure leaves either undone or complete."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` when the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{os.getpid()}-{path.name}")  # Some writers choose a format by suffix.
    try:
        yield temporary_path
        rename_durably(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def rename_durably(source: Path, destination: Path) -> None:
    """Flush a finished file or directory, then rename it. An error means that it was not renamed."""
    for path in (*source.rglob("*"), source):
        _flush_to_disk(path)
    source.replace(destination)
    with suppress(OSError):  # Readers already see the change, so it must not be reported as failed.
        _flush_to_disk(destination.parent)


def _flush_to_disk(path: Path) -> None:
    is_windows = os.name == "nt"  # It cannot open a directory, and flushes only what is open for writing.
    if is_windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if is_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):  # Some network file systems have no fsync.
            raise
    finally:
        os.close(descriptor)
