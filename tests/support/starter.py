"""The built-in model, so that no test spells out its version."""

from pathlib import Path

(STARTER_DIRECTORY,) = (Path(__file__).parents[2] / "models" / "starter").glob("[0-9]*")
STARTER_VERSION = int(STARTER_DIRECTORY.name)
STARTER = f"starter:{STARTER_VERSION}"
