"""A registry: a directory of immutable versions with aliases, combined with the built-in versions.

Every change becomes visible through one rename, so readers take no lock and need no write access.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_data_path

from radvqa.bundle.storage import MANIFEST_FILE, verify_bundle
from radvqa.errors import InvalidInputError, NotFoundError, Unavailable
from radvqa.registry.built_in import get_default_version, is_built_in, list_built_in_versions
from radvqa.registry.state import ALIASES, Alias, RegistryState, read_state, write_state
from radvqa.registry.versions import Version, list_versions, read_version, validate_model_name
from radvqa.schemas import ModelId
from radvqa.utils.atomic_files import rename_durably
from radvqa.utils.file_locks import hold_file_lock

DEFAULT_CANARY_SHARE = 0.1
# Two locks, so that a rollback never waits for an import. A writer of both takes them in this order.
VERSIONS_LOCK_FILE = ".versions.lock"
STATE_LOCK_FILE = ".aliases.lock"


class Registry:
    """Lists, publishes and promotes model versions. Any number of processes may share one registry.

    Args:
        root: The registry's directory, which must exist. By default `RADVQA_REGISTRY`, or else a directory
            in the user's data, which the first write creates.
        create: Create `root` if it does not exist.
    """

    def __init__(self, root: Path | str | None = None, *, create: bool = False) -> None:
        root = root or os.environ.get("RADVQA_REGISTRY")
        self._must_exist = bool(root)
        self.root = Path(root or user_data_path("radvqa") / "registry").expanduser().resolve()
        if create:
            self.root.mkdir(parents=True, exist_ok=True)
        self.read_state()

    def read_state(self) -> RegistryState:
        """Return the aliases' histories."""
        # Checked at each read: a volume that was unmounted must not look like an empty registry.
        if self._must_exist and not self.root.is_dir():
            raise NotFoundError(
                "registry_not_found",
                f"There is no registry at {self.root}. Check the path, or create that directory.",
            )
        if (self.root / MANIFEST_FILE).exists() or any(self.root.glob(f"[0-9]*/{MANIFEST_FILE}")):
            raise NotFoundError(
                "registry_not_found",
                f"{self.root} is a model, not a registry. A registry is the directory above name/number/.",
            )
        return read_state(self.root)

    def versions(self) -> list[Version]:
        """Return the registry's own and the built-in versions, sorted by name and number."""
        built_in_versions = list_built_in_versions(self.root, self.read_state())
        own_versions = [] if is_built_in(self.root) else list_versions(self.root)
        by_id = {version.id: version for version in (*built_in_versions, *own_versions)}
        return sorted(by_id.values(), key=lambda version: (version.id.name, version.id.version))

    def aliases(self) -> dict[str, Version]:
        """Return the version of each alias that has one, as `production` always does."""
        state = self.read_state()
        return {alias: version for alias in ALIASES if (version := self._get_target(alias, state))}

    def get_canary_share(self) -> float:
        """Return the fraction of the traffic that the canary receives, or 0 if there is none."""
        return self.read_state().get_share("canary") or 0.0

    def resolve(self, reference: str = "production") -> Version:
        """Return the version that an alias, a name (its highest number) or `name:number` refers to."""
        if reference in ALIASES:
            if version := self._get_target(reference, self.read_state()):
                return version
            raise NotFoundError("model_not_found", f"No version is promoted to {reference}.")
        versions = self.versions()
        for version in reversed(versions):
            if reference in (version.id.name, str(version.id)):
                return version
        ids = ", ".join(str(version.id) for version in versions) or "none"
        raise NotFoundError("model_not_found", f"The registry has no such model. Its versions are: {ids}.")

    def publish(self, bundle_directory: Path, name: str) -> Version:
        """Verify a bundle and copy it into the registry, as the next number of `name`."""
        validate_model_name(name)
        with self.open_staging_directory() as staging_directory:
            copy_bundle(bundle_directory, staging_directory)
            return self.commit_version(staging_directory, name)

    @contextmanager
    def open_staging_directory(self) -> Iterator[Path]:
        """Yield an empty directory in which to build a version. One process at a time holds it."""
        staging_directory = self.root / ".staging"
        with self._hold_write_lock(VERSIONS_LOCK_FILE):
            shutil.rmtree(staging_directory, ignore_errors=True)  # A killed process may have left it.
            staging_directory.mkdir()
            try:
                yield staging_directory
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)

    def commit_version(self, staging_directory: Path, name: str) -> Version:
        """Verify the open staging directory and make it a version, with a number that `name` never had."""
        validate_model_name(name)
        issued_ids = self.read_state().list_issued_ids() | {str(version.id) for version in self.versions()}
        numbers = [int(text.rpartition(":")[2]) for text in issued_ids if text.startswith(f"{name}:")]
        return self._install_version(
            staging_directory, ModelId(name=name, version=max(numbers, default=0) + 1)
        )

    def delete(self, reference: str) -> Version:
        """Delete the files of the version `name:number`, which no alias may name. Its number stays used."""
        version = self.resolve(reference)
        if reference != str(version.id):
            raise InvalidInputError(
                "invalid_reference", f"Give the exact version to delete, as in {version.id}."
            )
        if version.built_in:
            raise InvalidInputError("read_only_registry", f"{version.id} is built in, and cannot be deleted.")
        with self.open_staging_directory() as staging_directory, self._hold_write_lock(STATE_LOCK_FILE):
            state = self.read_state()
            if aliases := [alias for alias in ALIASES if state.get_model(alias) == version.id]:
                raise InvalidInputError(
                    "version_in_use",
                    f"{version.id} is the {aliases[0]} version. Move that alias before you delete it.",
                )
            self._write_state(state)
            version.directory.rename(staging_directory / "deleted")
        return version

    def promote(self, reference: str, alias: Alias = "production", share: float | None = None) -> Version:
        """Verify a version and point `alias` at it. Promotion to production ends that version's canary.

        Args:
            reference: An alias, a name or `name:number`. A built-in version is copied into the registry,
                so that an upgrade cannot remove it.
            alias: The alias to move.
            share: The fraction of the traffic for the canary, above 0 and at most 1. By default 0.1.
        """
        if share is not None and (alias != "canary" or not 0 < share <= 1):
            raise InvalidInputError(
                "invalid_share", "A share is for the canary only, and is above 0 and at most 1."
            )
        version = self.resolve(reference)
        if version.built_in:
            version = self._copy_built_in_version(version)
        with self._update_state() as state:
            version.verify()
            state.assign(alias, version.id, (share or DEFAULT_CANARY_SHARE) if alias == "canary" else None)
            if alias == "production":
                state.end_canary(version.id)
        return version

    def clear(self, alias: Alias) -> None:
        """Unset the canary or the shadow."""
        if alias == "production":
            raise InvalidInputError(
                "invalid_alias", "production cannot be cleared. Promote a version, or roll back."
            )
        with self._update_state() as state:
            state.assign(alias, None)

    def rollback(self, alias: Alias = "production") -> Version | None:
        """Undo the latest change of `alias`, and return its version now, or None if it is unset.

        A version that is rolled back from production also stops being the canary.
        """
        with self._update_state() as state:
            rejected_model = state.get_model(alias)
            if not state.roll_back(alias):
                raise InvalidInputError(
                    "nothing_to_roll_back", f"{alias} has no earlier state to roll back to."
                )
            if alias == "production":
                state.end_canary(rejected_model)
            if version := self._get_target(alias, state):
                version.verify()
        return version

    def _get_target(self, alias: Alias, state: RegistryState) -> Version | None:
        if model_id := state.get_model(alias):
            return read_version(self.root, model_id)
        return get_default_version(self.root, state) if alias == "production" else None

    def _copy_built_in_version(self, version: Version) -> Version:
        with self.open_staging_directory() as staging_directory:
            own_version = read_version(self.root, version.id)
            if not own_version.directory.exists():
                copy_bundle(version.directory, staging_directory)
                return self._install_version(staging_directory, version.id)
        if own_version != version:
            raise InvalidInputError(
                "version_exists", f"Another process has just published {version.id}. Run the command again."
            )
        return own_version

    def _install_version(self, staging_directory: Path, model_id: ModelId) -> Version:
        verify_bundle(staging_directory)
        directory = read_version(self.root, model_id).directory
        directory.parent.mkdir(exist_ok=True)
        rename_durably(staging_directory, directory)
        # The version exists now. If its id cannot be recorded, its directory holds it until the next write.
        with suppress(Unavailable), self._hold_write_lock(STATE_LOCK_FILE):
            self._write_state(self.read_state())
        return read_version(self.root, model_id)

    @contextmanager
    def _update_state(self) -> Iterator[RegistryState]:
        """Yield the state under its lock, and store it unless the block raises."""
        with self._hold_write_lock(STATE_LOCK_FILE):
            state = self.read_state()
            yield state
            self._write_state(state)

    def _write_state(self, state: RegistryState) -> None:
        """Store `state` with the id of every present version, which deleting a directory then cannot free."""
        for version in list_versions(self.root):
            state.digests.setdefault(str(version.id), version.digest)
        write_state(self.root, state)

    @contextmanager
    def _hold_write_lock(self, lock_file: str) -> Iterator[None]:
        if is_built_in(self.root):
            raise InvalidInputError(
                "read_only_registry", "The built-in registry is read-only. Choose another directory."
            )
        self.read_state()
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            with hold_file_lock(self.root / lock_file):
                yield
        except OSError as error:
            raise Unavailable(
                "registry_write_failed",
                f"Could not write to the registry in {self.root}: {error.strerror or error}. "
                "It keeps its last good state.",
            ) from error


def copy_bundle(source: Path, destination: Path) -> None:
    """Verify a bundle, and copy the files that its manifest lists."""
    for name in (MANIFEST_FILE, *verify_bundle(source).sha256):
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, destination / name)
