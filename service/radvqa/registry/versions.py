"""Versions on disk: each is the directory `name/number/` under a registry's root."""

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path

from radvqa.bundle.manifest import Manifest
from radvqa.bundle.storage import MANIFEST_FILE, verify_bundle
from radvqa.errors import CorruptBundleError, InvalidInputError
from radvqa.registry.state import ALIASES, STATE_FILE
from radvqa.schemas import ModelId

# Lower case only, so that a registry means the same on a case-insensitive file system.
NAME_PATTERN = re.compile(r"[a-z0-9]([a-z0-9._-]{0,62}[a-z0-9])?")
NUMBER_PATTERN = re.compile(r"[1-9][0-9]{0,8}")


@dataclass(frozen=True)
class Version:
    """A bundle in a registry. Two versions are equal when their ids and their contents are.

    Attributes:
        id: The name and number.
        digest: The SHA-256 of the manifest, which lists every other file's. None if it is unreadable.
        directory: The bundle's directory.
        built_in: Whether it is part of the installed package.
    """

    id: ModelId
    digest: str | None
    directory: Path = field(compare=False)
    built_in: bool = field(default=False, compare=False)

    def verify(self) -> Manifest:
        """Return the manifest, after checking every file against its checksum."""
        if not self.directory.is_dir():
            raise CorruptBundleError(
                "damaged_bundle", f"{self.id} cannot be used: it was deleted. Promote another version."
            )
        try:
            return verify_bundle(self.directory)
        except CorruptBundleError as error:
            raise CorruptBundleError(error.code, f"{self.id} cannot be used. {error}") from error


def read_version(root: Path, model_id: ModelId) -> Version:
    """Return the version that `model_id` names under `root`, whether or not its directory exists."""
    directory = root / model_id.name / str(model_id.version)
    try:
        digest = hashlib.sha256((directory / MANIFEST_FILE).read_bytes()).hexdigest()
    except OSError:
        digest = None
    return Version(model_id, digest, directory)


def list_versions(root: Path) -> list[Version]:
    """Return the versions under `root`, sorted by name and number."""
    names_and_numbers = sorted(
        (directory.parent.name, int(directory.name))
        for directory in root.glob("*/*/")
        if NAME_PATTERN.fullmatch(directory.parent.name) and NUMBER_PATTERN.fullmatch(directory.name)
    )
    return [read_version(root, ModelId(name=name, version=number)) for name, number in names_and_numbers]


def validate_model_name(name: str) -> None:
    if name in (*ALIASES, STATE_FILE):
        raise InvalidInputError("invalid_model_name", f"The name '{name}' is reserved. Choose another.")
    if not NAME_PATTERN.fullmatch(name):
        raise InvalidInputError(
            "invalid_model_name",
            f"'{name}' cannot be a model's name. Use up to 64 lower-case letters and digits, "
            "with '-', '_' or '.' between them. The registry assigns the number.",
        )
