"""radvqa answers questions about radiology images. It is not a medical device.

import radvqa
reply = radvqa.load().ask("scan.dcm", "what plane is this?")
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from radvqa.engine import DeviceChoice, Engine


# ONNX Runtime reads this once, at its first import, and otherwise reports usage to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

NOTICE = "radvqa is not a medical device. Do not use its answers for diagnosis or treatment."


def load(
    model: str = "production", registry: Path | str | None = None, device: DeviceChoice = "auto"
) -> Engine:
    """Return the engine for an alias, a name or a `name:number` in a registry."""
    # Imported here so that `import radvqa`, and with it `radvqa --help`, stays quick.
    from radvqa.engine import Engine
    from radvqa.registry import Registry

    version = Registry(None if registry is None else Path(registry)).resolve(model)
    return Engine(version.directory, version.id, device)
