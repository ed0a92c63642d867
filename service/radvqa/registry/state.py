"""`registry.json`: every change of each alias, and every version id that the registry has issued."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel, Field, ValidationError

from radvqa.errors import Unavailable
from radvqa.schemas import ModelId
from radvqa.utils.atomic_files import write_atomically

STATE_FILE = "registry.json"
FORMAT_VERSION = 1

Alias = Literal["production", "canary", "shadow"]
ALIASES: tuple[Alias, ...] = get_args(Alias)
Action = Literal["promote", "clear", "rollback"]


class Assignment(BaseModel, serialize_by_alias=True, validate_by_name=True):
    """One change of an alias, and the alias's value after it. The field aliases are the stored keys."""

    model: ModelId | None = Field(alias="model", description="None: the alias is unset.")
    share: float | None = Field(None, alias="share", gt=0, le=1, description="The canary's, of the traffic.")
    timestamp: datetime = Field(alias="at")
    # Release 0.1.0 stored no action, and no rollbacks.
    action: Action = Field(
        alias="action", default_factory=lambda fields: "promote" if fields.get("model") else "clear"
    )


class _FormatHeader(BaseModel, serialize_by_alias=True, validate_by_name=True):
    format_version: int = Field(FORMAT_VERSION, alias="format_version")


class RegistryState(_FormatHeader):
    history: dict[Alias, list[Assignment]] = Field(
        {}, alias="history", description="Append-only. An alias's last entry is its value."
    )
    digests: dict[str, str | None] = Field(
        {}, alias="digests", description="By `name:number`, of every version issued, deleted ones included."
    )

    def get_model(self, alias: Alias) -> ModelId | None:
        return changes[-1].model if (changes := self.history.get(alias)) else None

    def get_share(self, alias: Alias) -> float | None:
        return changes[-1].share if (changes := self.history.get(alias)) else None

    def list_issued_ids(self) -> set[str]:
        assigned_ids = {str(change.model) for log in self.history.values() for change in log if change.model}
        return assigned_ids | self.digests.keys()

    def assign(self, alias: Alias, model: ModelId | None, share: float | None = None) -> None:
        """Append a change, unless the alias has this value: the next rollback would then do nothing."""
        if (self.get_model(alias), self.get_share(alias)) != (model, share):
            self._append_change(alias, "promote" if model else "clear", model, share)

    def roll_back(self, alias: Alias) -> bool:
        """Undo the alias's latest change that is not undone yet. Return False if there is none."""
        stack: list[tuple[ModelId | None, float | None]] = [(None, None)]
        for change in self.history.get(alias, []):
            if change.action != "rollback":
                stack.append((change.model, change.share))
            elif len(stack) > 1:
                stack.pop()
        if len(stack) == 1:
            return False
        self._append_change(alias, "rollback", *stack[-2])
        return True

    def end_canary(self, model: ModelId | None) -> None:
        """Unset the canary if it is `model`."""
        if self.get_model("canary") == model:
            self.assign("canary", None)

    def _append_change(
        self, alias: Alias, action: Action, model: ModelId | None, share: float | None
    ) -> None:
        now = datetime.now(UTC).replace(microsecond=0)
        change = Assignment(model=model, share=share, timestamp=now, action=action)
        self.history.setdefault(alias, []).append(change)


def read_state(root: Path) -> RegistryState:
    path = root / STATE_FILE
    try:
        data = path.read_bytes()
        format_version = _FormatHeader.model_validate_json(data).format_version
        if format_version > FORMAT_VERSION:
            raise Unavailable(
                "newer_format",
                f"The registry in {root} has format {format_version}, and this radvqa reads up to "
                f"{FORMAT_VERSION}. Upgrade radvqa.",
            )
        return RegistryState.model_validate_json(data)
    except FileNotFoundError:
        return RegistryState()
    except ValidationError as error:
        raise Unavailable(
            "damaged_registry",
            f"{path} is damaged: {error.errors()[0]['msg']}. Restore it, or delete it and promote again.",
        ) from error


def write_state(root: Path, state: RegistryState) -> None:
    """Replace the state file. The caller holds its lock, so any other temporary file is a killed writer's."""
    for stale_path in root.glob(f".*-{STATE_FILE}"):
        stale_path.unlink()
    with write_atomically(root / STATE_FILE) as temporary_path:
        temporary_path.write_bytes(state.model_dump_json(indent=1).encode() + b"\n")
