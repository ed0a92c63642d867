"""Memory functions of the C library that Python does not reliably expose."""

import ctypes
import os
import sys

_LIBC = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None
_MFD_CLOEXEC = 1

# Not os.memfd_create: a Python that was built against an old glibc, as conda's is, lacks it.
HAS_MEMFD = hasattr(_LIBC, "memfd_create")


def create_memory_file(name: str) -> int:
    """Return the descriptor of an empty file that exists only in memory. It needs `HAS_MEMFD`."""
    assert _LIBC is not None
    descriptor: int = _LIBC.memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def trim_heap() -> None:
    """Release the heap's free pages, which glibc otherwise keeps for the process."""
    if malloc_trim := getattr(_LIBC, "malloc_trim", None):
        malloc_trim(0)
