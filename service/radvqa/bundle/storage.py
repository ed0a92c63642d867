"""A bundle on disk: writing its manifest, and verifying its files against the checksums."""

import hashlib
import json
from pathlib import Path

from pydantic import ValidationError

from radvqa.bundle.format_1 import convert_manifest
from radvqa.bundle.manifest import FORMAT_VERSION, Manifest
from radvqa.errors import CorruptBundleError

MANIFEST_FILE = "manifest.json"


def write_manifest(bundle_directory: Path, manifest: Manifest) -> Manifest:
    """Write the manifest, with the checksum of every file now in `bundle_directory`."""
    checksummed = manifest.model_copy(update={"sha256": _compute_checksums(bundle_directory)})
    (bundle_directory / MANIFEST_FILE).write_text(
        checksummed.model_dump_json(indent=1) + "\n", encoding="utf-8"
    )
    return checksummed


def read_manifest(bundle_directory: Path) -> Manifest:
    """Return the manifest in the current format, without verifying the other files."""
    try:
        fields = json.loads((bundle_directory / MANIFEST_FILE).read_bytes())
    except (OSError, ValueError) as error:
        raise _build_damaged_bundle_error(
            bundle_directory, f"{MANIFEST_FILE} is missing or is not JSON"
        ) from error
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise CorruptBundleError(
            "newer_format",
            f"The bundle in {bundle_directory} has format {version}, and this radvqa reads up to "
            f"{FORMAT_VERSION}. Upgrade radvqa.",
        )
    try:
        return convert_manifest(fields) if version == 1 else Manifest.model_validate(fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        raise _build_damaged_bundle_error(
            bundle_directory, f"{MANIFEST_FILE} is invalid at '{location}': {first_error['msg']}"
        ) from error


def verify_bundle(bundle_directory: Path) -> Manifest:
    """Return the manifest, after checking that every file is present and matches its checksum."""
    manifest = read_manifest(bundle_directory)
    actual = _compute_checksums(bundle_directory)
    for name, checksum in manifest.sha256.items():
        if name not in actual:
            raise _build_damaged_bundle_error(bundle_directory, f"{name} is missing")
        if actual[name] != checksum:
            raise _build_damaged_bundle_error(bundle_directory, f"{name} does not match its checksum")
    graph_files = {name for graph in manifest.graphs.values() for name in graph.files.values()}
    if unlisted := (actual.keys() | graph_files) - manifest.sha256.keys():
        raise _build_damaged_bundle_error(
            bundle_directory, f"{min(unlisted)} has no checksum in the manifest"
        )
    return manifest


def _compute_checksums(bundle_directory: Path) -> dict[str, str]:
    checksums = {}
    for path in sorted(bundle_directory.rglob("*")):
        # File managers leave dot files behind; no bundle uses one.
        if path.is_file() and path != bundle_directory / MANIFEST_FILE and not path.name.startswith("."):
            with path.open("rb") as file:
                checksums[path.relative_to(bundle_directory).as_posix()] = hashlib.file_digest(
                    file, "sha256"
                ).hexdigest()
    return checksums


def _build_damaged_bundle_error(bundle_directory: Path, cause: str) -> CorruptBundleError:
    return CorruptBundleError("damaged_bundle", f"The bundle in {bundle_directory} is damaged: {cause}.")
