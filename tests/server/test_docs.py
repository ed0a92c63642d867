"""The manual names everything that a caller or an operator can meet, and its examples run."""

import dataclasses
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry

import radvqa
from radvqa.server.errors import ERROR_KINDS
from radvqa.server.metrics import Metrics
from radvqa.server.settings import Settings
from support.programs import require_program

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "api.md").read_text(encoding="utf-8")
PROTOCOL_EXAMPLES = re.findall(
    r"```python\n(.*?)```", (DOCS / "protocols.md").read_text(encoding="utf-8"), re.DOTALL
)
# Raised at start-up or about a local file, so never sent to a client.
LOCAL_ERROR_CODES = {
    "bad_setting",
    "keys_required",
    "process_failed",
    "cannot_listen",
    "file_not_found",
    "unreadable_file",
}


@pytest.fixture
def run_example(server, ct_dicom, tmp_path):
    for name in ("scan.dcm", "other.dcm"):
        (tmp_path / name).write_bytes(ct_dicom)
    with zipfile.ZipFile(tmp_path / "study.zip", "w") as archive:
        archive.write(tmp_path / "scan.dcm", "scan.dcm")

    def run(interpreter, source):
        source = source.replace("127.0.0.1:8000", f"127.0.0.1:{server.port}")
        command = [interpreter, "-c", source.replace("127.0.0.1:8001", server.grpc_address)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    return run


@pytest.mark.parametrize("index", range(3), ids=["chat", "http", "grpc"])
def test_protocol_example_has_five_lines_and_prints_answer(run_example, index):
    assert len(PROTOCOL_EXAMPLES[index].splitlines()) == 5
    assert "axial" in run_example(sys.executable, PROTOCOL_EXAMPLES[index])


def test_curl_examples_are_answered(run_example):
    require_program("curl")
    commands = "\n".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)).split("\n\n")

    replies = [json.loads(run_example("bash", command)) for command in commands]

    assert [reply.get("series", [reply])[0]["answers"][0]["answer"] for reply in replies] == ["axial"] * 5


@pytest.mark.parametrize("package", ["server", "imaging"])
def test_manual_lists_every_error_code_with_status(package):
    source = "".join(path.read_text() for path in (Path(radvqa.__file__).parent / package).rglob("*.py"))
    statuses = {error_class.__name__: kind.status for error_class, kind in ERROR_KINDS.items()}
    raised = re.findall(rf'\b({"|".join(statuses)})\(\s*"(\w+)"', source)

    assert raised
    for kind, code in raised:
        assert code in LOCAL_ERROR_CODES or re.search(rf"\| {statuses[kind]} \|.*`{code}`", MANUAL), code


def test_manual_lists_every_setting_with_default():
    for setting in dataclasses.fields(Settings):
        [default] = re.findall(rf"^\| `{setting.metadata['flag']}` \| (.*?) \|", MANUAL, re.MULTILINE)
        if setting.default:
            assert default == f"`{str(setting.default).removesuffix('.0')}`"


def test_manual_lists_every_metric():
    for family in Metrics(CollectorRegistry()).registry.collect():
        if family.name.startswith("radvqa_"):
            assert f"`{family.name.removeprefix('radvqa_')}" in MANUAL
