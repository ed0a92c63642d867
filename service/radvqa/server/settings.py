"""The server's settings. Each is a flag of `radvqa serve` and a RADVQA_* variable."""
# ruff: noqa: RUF009 (`_declare` returns a dataclass field)

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from radvqa.errors import InvalidInputError
from radvqa.limits import MAX_STUDY_BYTES

MIB = 2**20
# Secrets are variables only, since other users can read a command line.
API_KEYS_VARIABLE = "RADVQA_API_KEYS"
AUDIT_KEY_VARIABLE = "RADVQA_AUDIT_KEY"

_OTHER_COMMANDS_VARIABLE = re.compile(r"RADVQA_(API_KEY|PACS_\w+|TEST_\w+)")


def _declare(
    flag: str, default: Any, help: str, *, min: float | None = None, max: float | None = None
) -> Any:
    """Declare a setting by its public flag. The flag --max-wait-s has the variable RADVQA_MAX_WAIT_S."""
    variable = "RADVQA_" + flag.removeprefix("--").replace("-", "_").upper()
    option = {"envvar": variable, "help": help, "min": min, "max": max}
    return field(default=default, metadata={"flag": flag, "option": option})


@dataclass(frozen=True)
class Settings:
    host: str = _declare("--host", "127.0.0.1", "The address to listen on. Any but loopback needs API keys.")
    port: int = _declare("--port", 8000, "The port to listen on; 0 takes a free one.", min=0, max=65535)
    grpc_port: int | None = _declare(
        "--grpc-port",
        None,
        "Also serve the Open Inference Protocol over gRPC on this port.",
        min=0,
        max=65535,
    )
    registry: Path | None = _declare("--registry", None, "The registry directory; by default the user's own.")
    device: Literal["auto", "cpu", "cuda"] = _declare("--device", "auto", "`auto` takes CUDA when it works.")
    worker_count: int | None = _declare(
        "--workers", None, "API processes; by default from the device and cores.", min=1
    )

    no_auth: bool = _declare("--no-auth", False, "Serve without API keys on any address and host name.")
    audit_file: Path | None = _declare("--audit-file", None, "Append one JSON line per request to this file.")
    log_level: Literal["debug", "info", "warning", "error"] = _declare(
        "--log-level", "info", "`debug` also logs probes."
    )

    max_pinned: int = _declare("--max-pinned", 2, "Versions kept loaded for requests that pin one.", min=1)
    max_requests: int = _declare("--max-requests", 128, "Images being decoded or answered at once.", min=1)
    max_waiting: int = _declare("--max-waiting", 896, "Further requests that may upload or queue.", min=0)
    max_wait_s: float = _declare("--max-wait-s", 2.0, "How long a request may queue before a 429.", min=0)
    deadline_s: float = _declare("--deadline-s", 30.0, "From the upload's end to the reply.", min=0.001)
    upload_stall_s: float = _declare("--upload-stall-s", 10.0, "How long an upload may be idle.", min=0.1)
    max_upload_mib: int = _declare(
        "--max-upload-mib", 768, "The largest request body, except a study.", min=1
    )
    upload_memory_mib: int | None = _declare(
        "--upload-memory-mib", None, "Memory for all bodies; by default --max-upload-mib plus 128.", min=1
    )
    max_study_mib: int = _declare(
        "--max-study-mib", MAX_STUDY_BYTES // MIB, "The largest study, also once expanded.", min=1
    )
    decoder_count: int | None = _declare(
        "--decoders", None, "Image decoding processes of each API process; by default from the cores.", min=1
    )
    decode_timeout_s: float = _declare("--decode-timeout-s", 20.0, "Time to decode one image.", min=0.001)
    drain_s: int = _declare("--drain-s", 2, "After SIGTERM, how long to keep serving while not ready.", min=0)

    def __post_init__(self) -> None:
        if self.get_upload_memory_mib() < self.max_upload_mib:
            raise InvalidInputError("bad_setting", "--upload-memory-mib must be at least --max-upload-mib.")

    def get_graceful_timeout_s(self) -> int:
        """Return how long a drain waits for the requests in flight."""
        return math.ceil(self.upload_stall_s + self.deadline_s)

    def get_upload_memory_mib(self) -> int:
        return self.upload_memory_mib or self.max_upload_mib + 128


def find_unknown_variables(variable_names: Iterable[str]) -> list[str]:
    """Return the RADVQA_* names that no command reads."""
    known = {setting.metadata["option"]["envvar"] for setting in fields(Settings)}
    unknown = set(variable_names) - known - {API_KEYS_VARIABLE, AUDIT_KEY_VARIABLE}
    return sorted(
        name
        for name in unknown
        if name.startswith("RADVQA_") and not _OTHER_COMMANDS_VARIABLE.fullmatch(name)
    )
