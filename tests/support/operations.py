"""Where the deployment files are, and how their checkers are run."""

import subprocess
import sysconfig
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import yaml

from support.programs import require_program
from support.server import TIMEOUT_S, find_free_port, wait_until

REPOSITORY = Path(__file__).parents[2]
DOCKER = REPOSITORY / "docker"
SCRIPTS = Path(sysconfig.get_path("scripts"))


def read_yaml(path):
    return yaml.safe_load((DOCKER / path).read_text())


def run_successfully(*command, **options):
    """Assert that the command exits with 0, and return its standard output."""
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextmanager
def run_nginx(first_port, second_port, directory):
    """Run the shipped nginx configuration in front of two replicas, and yield its port."""
    port, text = find_free_port(), (DOCKER / "nginx.conf").read_text()
    for shipped_port, actual_port in ((8000, port), (8001, first_port), (8002, second_port)):
        text = text.replace(f"127.0.0.1:{shipped_port}", f"127.0.0.1:{actual_port}")
    (directory / "nginx.conf").write_text(text)

    def is_ready():
        with suppress(httpx.ConnectError):
            return httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False, timeout=TIMEOUT_S).is_success

    with subprocess.Popen(
        [require_program("nginx"), "-p", directory, "-c", directory / "nginx.conf"]
    ) as nginx:
        try:
            wait_until(is_ready)
            yield port
        finally:
            nginx.terminate()
