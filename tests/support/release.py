"""The files that release 0.1.0 wrote. Its registry holds two small, real format 1 bundles."""

import json
import shutil
from pathlib import Path

RELEASED = Path(__file__).parents[1] / "compatibility" / "released"
RELEASED_IMAGES = RELEASED / "images"
RELEASED_BUNDLE = RELEASED / "registry" / "shapes" / "1"


def read_snapshot(name):
    return json.loads((RELEASED / name).read_bytes())


def copy_released_registry(parent_directory):
    return shutil.copytree(RELEASED / "registry", parent_directory / "registry")
