"""Real processes, killed or out of disk space during a change."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from radvqa.registry import Registry
from radvqa.registry.archive import export_version
from support.cli import COMMAND

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX resource limits")

# Forks once for each step, and kills the child just before that file operation. Prints the number of kills.
KILL_SCRIPT = """
import itertools, os, shutil, signal, sys
from pathlib import Path
import filelock
from radvqa.registry import Registry
from radvqa.registry.archive import import_version

original, bundle, archive, copies = map(Path, sys.argv[2:])
for step in itertools.count():
    registry = Registry(shutil.copytree(original, copies / str(step)))
    if os.fork() == 0:
        operations = itertools.count()
        def kill(event, arguments):
            if event.startswith(("open", "os.rename", "os.mkdir", "os.remove")) and next(operations) == step:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill)
        exec(sys.argv[1])
        os._exit(0)
    if os.wait()[1] != signal.SIGKILL:
        break
print(step)
"""

RACE_SCRIPT = """
import os, sys
from pathlib import Path
from radvqa.registry import Registry

for _ in range(4):
    if os.fork() == 0:
        registry = Registry(Path(sys.argv[1]))
        for _ in range(5):
            registry.promote(str(registry.publish(Path(sys.argv[2]), "blue").id))
        os._exit(0)
sys.exit(any([os.wait()[1] for _ in range(4)]))
"""


def run_process(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)


def get_visible_state(registry):
    """Verify every version, and return their ids and production's."""
    own = [version for version in registry.versions() if not version.built_in]
    assert all(version.verify() for version in own)
    return [str(version.id) for version in own], str(registry.resolve().id)


@pytest.fixture
def archive(blue_registry, tmp_path):
    blue_registry.promote("blue:1")
    export_version(blue_registry.resolve("blue"), tmp_path / "blue.zip")
    return tmp_path / "blue.zip"


@pytest.mark.parametrize(
    ("change", "after"),
    [
        ("registry.publish(bundle, 'green')", (["blue:1", "blue:2", "green:1"], "blue:1")),
        ("import_version(registry, archive)", (["blue:1", "blue:2", "blue:3"], "blue:1")),
        ("registry.promote('blue:2')", (["blue:1", "blue:2"], "blue:2")),
        ("registry.delete('blue:2')", (["blue:1"], "blue:1")),
    ],
)
def test_kill_at_any_step_leaves_old_or_new_state(blue_registry, bundle, archive, tmp_path, change, after):
    before = get_visible_state(blue_registry)
    result = run_process(
        sys.executable, "-c", KILL_SCRIPT, change, blue_registry.root, bundle, archive, tmp_path / "copies"
    )
    kills = int(result.stdout)
    survivors = [Registry(tmp_path / "copies" / str(step)) for step in range(kills + 1)]
    states = [get_visible_state(survivor) for survivor in survivors]
    assert kills > 5
    assert (states[0], states[-1]) == (before, after), result.stderr
    assert all(state in (before, after) for state in states)
    for survivor in survivors:
        assert survivor.promote(str(survivor.publish(bundle, "next").id)) == survivor.resolve()
        assert not [*survivor.root.glob(".staging"), *survivor.root.glob(".*-registry.json")]


@pytest.mark.parametrize(
    ("arguments", "max_file_bytes"),
    [
        ("import blue.zip", 10_000),
        ("promote blue:2", 100),
        ("export blue:1 blue.zip", 10_000),
    ],
)
def test_failed_write_leaves_last_good_state(blue_registry, archive, tmp_path, arguments, max_file_bytes):
    import resource

    def read_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = read_files()
    result = run_process(
        *COMMAND,
        *f"models {arguments} --registry registry".split(),
        cwd=tmp_path,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)),
    )
    assert result.returncode == 1
    assert result.stderr.startswith("Error: Could not write") and result.stderr.count("\n") == 1
    assert read_files() == before


def test_concurrent_publish_and_promote_lose_nothing(registry, bundle):
    result = run_process(sys.executable, "-c", RACE_SCRIPT, registry.root, bundle)
    assert result.returncode == 0, result.stderr
    expected = [f"blue:{number}" for number in range(1, 21)]
    assert get_visible_state(registry)[0] == expected
    assert sorted(str(step.model) for step in registry.read_state().history["production"]) == sorted(expected)


def test_rollback_does_not_wait_for_staging(blue_registry):
    blue_registry.promote("blue:1")
    blue_registry.promote("blue:2")
    with blue_registry.open_staging_directory():
        result = run_process(*COMMAND, "models", "rollback", "--json", "--registry", blue_registry.root)
    assert json.loads(result.stdout)["id"] == "blue:1"


def test_moved_registry_resolves(blue_registry, tmp_path):
    blue_registry.promote("blue:2")
    assert Registry(shutil.move(blue_registry.root, tmp_path / "elsewhere")).resolve().verify().scores
