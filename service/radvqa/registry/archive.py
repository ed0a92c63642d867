"""A version as one file, for closed networks: a ZIP archive of `name/number/`."""

import shutil
import stat
import zlib
from pathlib import Path, PurePosixPath
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from radvqa.bundle.storage import MANIFEST_FILE
from radvqa.errors import (
    CorruptBundleError,
    InvalidInputError,
    LimitExceededError,
    NotFoundError,
    Unavailable,
)
from radvqa.registry.registry import Registry
from radvqa.registry.versions import Version, validate_model_name
from radvqa.utils.atomic_files import write_atomically

MAX_FILES = 1000
MAX_UNPACKED_BYTES = 16 * 2**30
# Weights hardly compress, so an archive that grows more than this is not a model.
MAX_EXPANSION = 100

# zipfile raises RuntimeError for a password, and ValueError for a garbled name or offset.
_ZIP_ERRORS = (BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


def export_version(version: Version, path: Path) -> None:
    """Verify `version` and write it to the ZIP file `path`."""
    manifest = version.verify()
    try:
        with (
            write_atomically(path) as temporary_path,
            ZipFile(temporary_path, "w", strict_timestamps=False) as archive,
        ):
            for name in (MANIFEST_FILE, *manifest.sha256):
                archive.write(version.directory / name, f"{version.id.name}/{version.id.version}/{name}")
    except OSError as error:
        raise Unavailable("export_failed", f"Could not write {path}: {error.strerror}.") from error


def import_version(registry: Registry, path: Path, name: str | None = None) -> Version:
    """Add an archive's bundle as the next number of `name`, or of the name that it was exported under."""
    if not path.is_file():
        raise NotFoundError("file_not_found", f"There is no file {path}.")
    try:
        with ZipFile(path) as archive:
            bundle_path, members = _list_bundle_members(archive, path)
            name = name or bundle_path.parent.name
            if not name:
                raise InvalidInputError("invalid_model_name", f"{path} does not name its model. Give --name.")
            validate_model_name(name)
            with registry.open_staging_directory() as staging_directory:
                for member in members:
                    relative_path = PurePosixPath(member.filename).relative_to(bundle_path)
                    _extract_member(archive, member, staging_directory / relative_path)
                return _commit_imported_version(registry, staging_directory, name, path)
    except _ZIP_ERRORS as error:
        raise _build_archive_error(path, f"it is not a whole, readable ZIP file ({error})") from error


def _list_bundle_members(archive: ZipFile, path: Path) -> tuple[PurePosixPath, list[ZipInfo]]:
    """Validate the archive's listing, and return the bundle's directory in it and the bundle's files."""
    members = archive.infolist()
    if len(members) > MAX_FILES:
        raise LimitExceededError(
            "archive_too_large", f"{path} holds more than the limit of {MAX_FILES} files."
        )
    # zipfile never reads past a member's declared size, so the declared sizes can be trusted.
    unpacked_bytes = sum(member.file_size for member in members)
    if unpacked_bytes > min(MAX_UNPACKED_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise LimitExceededError(
            "archive_too_large",
            f"{path} would unpack to {unpacked_bytes:,} bytes. "
            f"The limit is {MAX_UNPACKED_BYTES // 2**30} GiB, and {MAX_EXPANSION} times the archive's size.",
        )
    files = {}
    for member in members:
        name = PurePosixPath(member.filename)
        if name.is_absolute() or ".." in name.parts or set(member.filename) & set("\\:"):
            raise _build_archive_error(path, f"{member.filename!r} points outside the bundle")
        if stat.S_ISLNK(member.external_attr >> 16):
            raise _build_archive_error(path, f"{member.filename!r} is a link")
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise _build_archive_error(
                path, f"{member.filename!r} is compressed with something other than deflate"
            )
        if not member.is_dir() and not name.name.startswith("."):
            files[name] = member
    manifests = [name for name in files if name.name == MANIFEST_FILE]
    if not manifests:
        raise _build_archive_error(path, f"it has no {MANIFEST_FILE}")
    bundle_path = min(manifests, key=lambda name: len(name.parts)).parent
    if outside_names := [name for name in files if not name.is_relative_to(bundle_path)]:
        raise _build_archive_error(path, f"{str(outside_names[0])!r} is outside the bundle's directory")
    return bundle_path, list(files.values())


def _extract_member(archive: ZipFile, member: ZipInfo, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(member) as source, destination.open("xb") as target:
        shutil.copyfileobj(source, target)


def _commit_imported_version(registry: Registry, staging_directory: Path, name: str, path: Path) -> Version:
    try:
        return registry.commit_version(staging_directory, name)
    except CorruptBundleError as error:
        raise CorruptBundleError(
            error.code, error.detail.replace(str(staging_directory), str(path))
        ) from error


def _build_archive_error(path: Path, cause: str) -> InvalidInputError:
    return InvalidInputError(
        "invalid_archive", f"{path} cannot be imported: {cause}. Export the version again."
    )
