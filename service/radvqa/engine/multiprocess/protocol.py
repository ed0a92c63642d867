"""The messages between a client and the core process. The core also sends `CoreStats` periodically."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple, Self

from radvqa.bundle.storage import MANIFEST_FILE
from radvqa.engine.messages import DeviceChoice, GraphRequest
from radvqa.engine.multiprocess.pixel_buffer import Region


class BundleId(NamedTuple):
    """Identifies a bundle by its content too, because a registry can reuse a directory."""

    directory: Path
    manifest_sha256: str

    @classmethod
    def read(cls, directory: Path) -> Self:
        return cls(directory, hashlib.sha256((directory / MANIFEST_FILE).read_bytes()).hexdigest())


class LoadModel(NamedTuple):
    """Returns a `LoadedModel`. The client chooses `model_key`, so that it outlasts a core process."""

    model_key: int
    bundle: BundleId
    device: DeviceChoice


class WarmUpModel(NamedTuple):
    model_key: int


class RunInput(NamedTuple):
    """Returns a `ModelOutput`. The core may read `regions` until it sends the result."""

    model_key: int
    graphs: dict[str, GraphRequest]
    regions: dict[str, Region]
    low_priority: bool


type Operation = LoadModel | WarmUpModel | RunInput


class Call(NamedTuple):
    """The core sends exactly one `CallResult` for it, also if it is canceled."""

    call_id: int
    operation: Operation


class CallResult(NamedTuple):
    call_id: int
    value: Any = None
    error: Exception | None = None


class CancelCall(NamedTuple):
    call_id: int


class UnloadModel(NamedTuple):
    model_key: int
