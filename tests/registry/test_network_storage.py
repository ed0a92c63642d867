"""A registry on storage that lacks `flock` or a directory's `fsync`, simulated at the system call."""

import errno
import os
import signal
import socket
import stat
import subprocess
import sys

import pytest

fcntl = pytest.importorskip("fcntl")

# Takes the registry's write lock as a process on another host would, and is killed while it holds it.
KILLED_WRITER_SCRIPT = """
import errno, fcntl, os, signal, socket, sys

def fail_flock(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock = fail_flock
socket.gethostname = lambda: "other-host"
import radvqa.utils.file_locks
from radvqa.registry import Registry

radvqa.utils.file_locks.LEASE_DURATION_S = 1
with Registry(sys.argv[1]).open_staging_directory():
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_lock_without_flock_expires_after_writer_on_other_host_is_killed(registry, bundle, monkeypatch):
    def fail_flock(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    writer = subprocess.run([sys.executable, "-c", KILLED_WRITER_SCRIPT, registry.root], timeout=300)
    assert writer.returncode == -signal.SIGKILL
    lease = (registry.root / ".versions.lock.lease").read_text()
    assert "other-host" in lease and socket.gethostname() not in lease.split()
    monkeypatch.setattr(fcntl, "flock", fail_flock)
    monkeypatch.setattr("radvqa.utils.file_locks.LEASE_DURATION_S", 1)
    assert registry.promote(str(registry.publish(bundle, "blue").id)) == registry.resolve()
    assert not list(registry.root.glob("*.lease"))


def test_write_without_directory_fsync_succeeds(registry, bundle, monkeypatch):
    def fsync_files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    monkeypatch.setattr(os, "fsync", fsync_files_only)
    registry.promote(str(registry.publish(bundle, "blue").id))
    assert str(registry.resolve().id) == "blue:1"
