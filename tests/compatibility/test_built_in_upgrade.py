"""Registries of release 0.1.0, whose built-in model was `starter:1`, once `starter:2` has replaced it."""

import json
import shutil

import pytest

import radvqa
from radvqa.bundle.storage import read_manifest, write_manifest
from radvqa.errors import CorruptBundleError, NotFoundError
from radvqa.registry import Registry
from support.cli import assert_succeeds
from support.release import RELEASED_BUNDLE, RELEASED_IMAGES

NEW_DESCRIPTION = "The new built-in model"
OWN_DESCRIPTION = "shapes:1 with 2 added cases"


@pytest.fixture(autouse=True)
def _install_built_in_starter_2(tmp_path, monkeypatch):
    directory = shutil.copytree(RELEASED_BUNDLE, tmp_path / "built-in" / "starter" / "2")
    write_manifest(directory, read_manifest(directory).model_copy(update={"description": NEW_DESCRIPTION}))
    monkeypatch.setattr("radvqa.registry.built_in.BUILT_IN_DIRECTORY", tmp_path / "built-in")


def get_description(version):
    return version.verify().description


def test_promoted_old_starter_keeps_serving_and_is_rollback_target(tmp_path):
    # The release copied a built-in version into the registry when it was promoted.
    shutil.copytree(RELEASED_BUNDLE, tmp_path / "registry" / "starter" / "1")
    change = {"model": {"name": "starter", "version": 1}, "share": None, "at": "2027-01-01T00:00:00Z"}
    state = {"format_version": 1, "history": {"production": [change]}}
    (tmp_path / "registry" / "registry.json").write_text(json.dumps(state))
    registry = Registry(tmp_path / "registry")
    old_starter = registry.resolve()
    assert [str(version.id) for version in registry.versions()] == ["starter:1", "starter:2"]
    assert str(old_starter.id) == "starter:1"
    assert get_description(registry.promote("starter:2")) == NEW_DESCRIPTION
    assert registry.rollback() == old_starter
    reply = radvqa.load(registry=registry.root, device="cpu").ask(
        RELEASED_IMAGES / "bar.png", "what plane is this?"
    )
    assert (str(reply.model), reply.answers[0].answer) == ("starter:1", "sagittal")


def test_old_starter_without_copy_is_not_found_instead_of_swapped(tmp_path):
    with pytest.raises(NotFoundError, match="starter:2"):
        Registry(tmp_path / "registry", create=True).resolve("starter:1")


def test_own_starter_2_keeps_its_id_and_built_in_one_is_listed_apart(released_registry):
    registry = Registry(released_registry)
    for reference in ("production", "canary", "starter", "starter:2"):
        assert get_description(registry.resolve(reference)) == OWN_DESCRIPTION
    entries = json.loads(assert_succeeds("models", "list", "--json", "--registry", released_registry))[
        "versions"
    ]
    assert [(entry["id"], entry["built_in"]) for entry in entries] == [
        ("builtin-starter:2", True),
        ("shapes:1", False),
        ("starter:2", False),
    ]


def test_built_in_starter_beside_own_is_promoted_and_rolled_back(released_registry):
    registry = Registry(released_registry)
    registry.promote("builtin-starter:2")
    assert get_description(registry.resolve()) == NEW_DESCRIPTION
    assert len(registry.versions()) == 3
    assert get_description(registry.rollback()) == OWN_DESCRIPTION
    assert [str(registry.rollback().id) for _ in range(2)] == ["shapes:1", "builtin-starter:2"]
    assert str(registry.publish(RELEASED_BUNDLE, "starter").id) == "starter:3"


def test_unset_production_is_built_in_starter_under_distinct_id(released_registry):
    (released_registry / "registry.json").write_text('{"format_version": 1, "history": {}}')
    engine = radvqa.load(registry=released_registry, device="cpu")
    assert (str(engine.model), engine.manifest.description) == ("builtin-starter:2", NEW_DESCRIPTION)


def test_removed_own_starter_2_is_not_replaced_by_built_in_one(released_registry):
    shutil.rmtree(released_registry / "starter")
    registry = Registry(released_registry)
    with pytest.raises(NotFoundError):
        registry.promote("starter:2")
    with pytest.raises(CorruptBundleError, match=r"starter:2.*deleted"):
        registry.resolve().verify()
    assert str(registry.rollback().id) == "shapes:1"


def test_deleted_copy_of_built_in_starter_leaves_its_id(tmp_path):
    registry = Registry(tmp_path / "registry", create=True)
    registry.promote("starter:2")
    registry.rollback()
    registry.delete("starter:2")
    assert registry.resolve("starter:2") == registry.resolve()
