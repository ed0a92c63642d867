"""Locks between processes that a killed holder cannot keep."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from radvqa.utils.text import escape_control_characters

logger = logging.getLogger(__name__)

LEASE_DURATION_S = 30
SILENT_WAIT_S = 2
_FLOCK_UNSUPPORTED = {errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOLCK}


@contextmanager
def hold_file_lock(path: Path) -> Iterator[None]:
    """Wait for an exclusive lock on `path`, and hold it for the block.

    On a file system without `flock`, the lock is a lease that its holder renews. filelock's own fallback
    never expires, so a writer that was killed on another host would hold it for ever.
    """
    from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout  # Slow to import; only writers do.

    def acquire_lock(lock: BaseFileLock) -> BaseFileLock:
        try:
            lock.acquire(timeout=SILENT_WAIT_S)
        except Timeout:
            logger.warning(escape_control_characters(f"Waiting for another process to release {path}."))
            lock.acquire()
        return lock

    try:
        lock = acquire_lock(FileLock(path, fallback_to_soft=False))
    except OSError as error:
        if error.errno not in _FLOCK_UNSUPPORTED:
            raise
        lock = acquire_lock(SoftFileLease(f"{path}.lease", lease_duration=LEASE_DURATION_S))
    try:
        yield
    finally:
        lock.release()
