"""The README's examples, run as pasted."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.programs import require_program
from support.server import run_server

REPOSITORY = Path(__file__).parents[1]
README = (REPOSITORY / "README.md").read_text()


def list_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


def find_shell_block(substring):
    return next(block for block in list_code_blocks("sh") if substring in block)


def run_shell(command, working_directory):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = command.replace(".venv/bin/", "")
    result = subprocess.run(
        ["bash", "-ec", command], cwd=working_directory, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The directory with the example image, and the first answer to the README's curl call."""
    require_program("curl")
    directory = tmp_path_factory.mktemp("readme")
    with run_server() as server:
        reply = run_shell(find_shell_block("curl").replace("http://127.0.0.1:8000", server.url), directory)
    return directory, json.loads(reply)["answers"][0]


def test_curl_example_returns_documented_reply(example):
    _, actual = example
    (expected,) = json.loads(list_code_blocks("json")[0])["answers"]

    for field in ("topic", "interpreted_as", "status", "answer", "source"):
        assert actual[field] == expected[field]
    assert actual["confidence"] == pytest.approx(expected["confidence"], abs=0.05)


def test_cli_and_python_examples_state_the_servers_answer(example):
    directory, expected = example
    (directory / "example.py").write_text(list_code_blocks("python")[0])

    reply = json.loads(run_shell(find_shell_block("radvqa ask").splitlines()[0] + " --json", directory))

    assert reply["answers"][0]["answer"] == expected["answer"]
    assert run_shell("python example.py", directory).strip() == expected["answer"]


@pytest.mark.parametrize(("target", "command"), [("serve", "radvqa serve"), ("test", "pytest")])
def test_make_target_installs_before_running(target, command):
    require_program("make")
    assert f"make {target}" in README

    steps = run_shell(f"make --dry-run --always-make {target}", REPOSITORY)

    assert steps.index("uv venv") < steps.index("uv pip install") < steps.index(command)


def test_docs_links_resolve_to_files():
    pages = [*REPOSITORY.glob("*.md"), *(REPOSITORY / "docs").glob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]

    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
