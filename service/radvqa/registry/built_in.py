"""The read-only versions that are installed with the package, as a user's registry sees them."""

from dataclasses import replace
from pathlib import Path

from radvqa.errors import NotFoundError
from radvqa.registry.state import RegistryState
from radvqa.registry.versions import Version, list_versions, read_version
from radvqa.schemas import ModelId

DEFAULT_MODEL_NAME = "starter"
CONFLICT_PREFIX = "builtin-"

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# The wheel has the directory inside the package; a checkout has it at the top level.
BUILT_IN_DIRECTORY = _PACKAGE_DIRECTORY / "models"
if not BUILT_IN_DIRECTORY.is_dir():
    BUILT_IN_DIRECTORY = _PACKAGE_DIRECTORY.parents[1] / "models"


def list_built_in_versions(root: Path, state: RegistryState) -> list[Version]:
    """Return the built-in versions, under ids that the registry in `root` never gave to other contents.

    An upgrade can bring `starter:2` to a user who has published a `starter:2`. That id keeps its meaning,
    and the built-in version is `builtin-starter:2` there, so one id never stands for two models.
    """
    return [_rename_on_conflict(version, root, state) for version in list_versions(BUILT_IN_DIRECTORY)]


def get_default_version(root: Path, state: RegistryState) -> Version:
    """Return the newest built-in starter, which `production` means while it is unset."""
    for version in reversed(list_versions(BUILT_IN_DIRECTORY)):
        if version.id.name == DEFAULT_MODEL_NAME:
            return _rename_on_conflict(version, root, state)
    raise NotFoundError("model_not_found", "The built-in starter is missing. Install radvqa again.")


def is_built_in(path: Path) -> bool:
    return path.is_relative_to(BUILT_IN_DIRECTORY)


def _rename_on_conflict(version: Version, root: Path, state: RegistryState) -> Version:
    def has_conflict(model_id: ModelId) -> bool:
        own_version = read_version(root, model_id)
        if own_version.directory.exists():
            return own_version.digest != version.digest
        return str(model_id) in state.list_issued_ids() and state.digests.get(str(model_id)) != version.digest

    model_id = version.id
    while has_conflict(model_id):
        model_id = ModelId(name=CONFLICT_PREFIX + model_id.name, version=model_id.version)
    return replace(version, id=model_id, built_in=True)
