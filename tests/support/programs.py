"""Programs and data that some tests need and a developer's machine may lack. CI requires them all."""

import os
import shutil

import pytest


def report_missing(reason):
    if os.environ.get("RADVQA_TEST_ALL") == "1":
        pytest.fail(reason)
    pytest.skip(reason)


def require_program(program):
    search_path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/usr/local/sbin"])
    return shutil.which(program, path=search_path) or report_missing(f"{program} is not installed")
