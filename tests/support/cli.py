"""Runs the `radvqa` command, in this process for speed or in its own where the process matters."""

import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import BytesIO, TextIOWrapper
from unittest.mock import patch

from radvqa.cli import main

COMMAND = [sys.executable, "-m", "radvqa"]


def run_radvqa(*arguments):
    """Run the command in this process, and return a `CompletedProcess`."""
    arguments = ["radvqa", *map(str, arguments)]
    streams = [TextIOWrapper(BytesIO(), encoding="utf-8", write_through=True) for _ in range(2)]
    status = 0
    with patch.object(sys, "argv", arguments), redirect_stdout(streams[0]), redirect_stderr(streams[1]):
        try:
            main()
        except SystemExit as error:
            status = error.code
    return subprocess.CompletedProcess(arguments, status, *(s.buffer.getvalue().decode() for s in streams))


def assert_succeeds(*arguments):
    """Assert that the command exits with 0, and return its standard output."""
    result = run_radvqa(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_fails(*arguments):
    """Assert that the command exits with 1, and return its error message."""
    result = run_radvqa(*arguments)
    assert result.returncode == 1, result.stdout + result.stderr
    return result.stderr.partition("Error: ")[2].strip() or result.stderr
