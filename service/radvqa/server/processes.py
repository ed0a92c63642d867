"""Forks a child that has a name, takes signals only from its parent, and cannot outlive it. Linux only."""

import ctypes
import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.process import BaseProcess

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15


def fork_process(name: str, function: Callable[[], None]) -> BaseProcess:
    """Run `function` in a child process, which `ps` shows as `name`. Call it from the main thread.

    The exit status is 0 if `function` raises `SystemExit`, and otherwise 1.
    """
    process = multiprocessing.get_context("fork").Process(
        target=_run_child, args=(name, function, os.getpid())
    )
    process.start()
    return process


def _run_child(name: str, function: Callable[[], None], parent_id: int) -> None:
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    prctl(_PR_SET_NAME, name.encode())
    exit_status = 1
    try:
        if os.getppid() == parent_id:  # Otherwise the parent died before prctl.
            # Ctrl-C would otherwise arrive twice, from the terminal and from the parent.
            os.setpgid(0, 0)
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # A background group may still write to a terminal.
            function()
    except SystemExit:
        exit_status = 0
    finally:
        os._exit(exit_status)  # A normal exit would wait for threads, and one may be stuck on the device.
