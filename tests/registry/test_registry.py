import json
import shutil

import pytest

from radvqa.bundle.storage import write_manifest
from radvqa.errors import CorruptBundleError, InvalidInputError, NotFoundError, RadvqaError
from radvqa.registry import Registry
from radvqa.registry.built_in import BUILT_IN_DIRECTORY
from support.starter import STARTER, STARTER_VERSION


def get_alias_ids(registry):
    return {alias: str(version.id) for alias, version in registry.aliases().items()}


def test_empty_registry_serves_starter_and_stays_empty(registry, starter):
    version = registry.resolve()
    assert (version.directory, version.built_in) == (starter, True)
    assert registry.versions() == [version]
    assert not list(registry.root.iterdir())


def test_registry_missing_directory_raises(tmp_path, monkeypatch):
    with pytest.raises(NotFoundError, match="regsitry"):
        Registry(tmp_path / "regsitry")
    monkeypatch.setenv("RADVQA_REGISTRY", str(tmp_path / "regsitry"))
    with pytest.raises(NotFoundError, match="regsitry"):
        Registry()


def test_registry_bundle_directory_raises(blue_registry):
    for directory in (blue_registry.root / "blue", blue_registry.root / "blue" / "1"):
        with pytest.raises(NotFoundError, match="not a registry"):
            Registry(directory)


def test_registry_removed_directory_raises_instead_of_serving_starter(blue_registry):
    blue_registry.promote("blue:1")
    shutil.rmtree(blue_registry.root)
    with pytest.raises(NotFoundError):
        blue_registry.aliases()


def test_default_registry_is_created_by_first_write(tmp_path, monkeypatch, bundle):
    monkeypatch.delenv("RADVQA_REGISTRY")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    assert Registry().resolve().built_in
    assert not (tmp_path / "home").exists()
    assert Registry().publish(bundle, "blue").directory.is_relative_to(tmp_path / "home")


def test_publish_numbers_versions_and_name_resolves_to_newest(registry, bundle):
    directories = [registry.publish(bundle, "blue").directory for _ in range(10)]
    assert directories == [registry.root / "blue" / str(number) for number in range(1, 11)]
    assert registry.resolve("blue").directory == directories[-1]
    assert registry.resolve("blue:2").directory == directories[1]


@pytest.mark.parametrize("reference", ["green", "blue:3", "blue:0", "blue:", "", "../bundle", "canary"])
def test_resolve_unknown_reference_raises(blue_registry, reference):
    with pytest.raises(NotFoundError):
        blue_registry.resolve(reference)


@pytest.mark.parametrize("name", ["../out", "a/b", "", ".x", "Blue", "blue:1", "shadow", "a\n", "a" * 65])
def test_publish_invalid_name_raises(registry, bundle, name):
    with pytest.raises(InvalidInputError):
        registry.publish(bundle, name)
    assert not list(registry.root.iterdir())


def test_publish_starter_takes_next_number_without_promotion(registry, bundle):
    assert str(registry.publish(bundle, "starter").id) == f"starter:{STARTER_VERSION + 1}"
    assert get_alias_ids(registry) == {"production": STARTER}


def test_publish_to_built_in_registry_raises(bundle):
    before = sorted(BUILT_IN_DIRECTORY.iterdir())
    with pytest.raises(InvalidInputError, match="read-only"):
        Registry(BUILT_IN_DIRECTORY).publish(bundle, "blue")
    assert sorted(BUILT_IN_DIRECTORY.iterdir()) == before


def test_promote_built_in_version_copies_it(registry):
    registry.promote(STARTER)
    version = registry.resolve()
    assert (version.directory, version.built_in) == (registry.root / "starter" / str(STARTER_VERSION), False)
    assert version.verify().graphs


def test_rollback_follows_history_to_starter(blue_registry):
    for reference in ("blue:1", "blue:2", "blue:2"):
        blue_registry.promote(reference)
    assert [str(blue_registry.rollback().id) for _ in range(2)] == ["blue:1", STARTER]
    with pytest.raises(InvalidInputError, match="no earlier state"):
        blue_registry.rollback()


def test_rollback_restores_each_alias_and_canary_share(blue_registry):
    blue_registry.promote("blue:1", "canary")
    blue_registry.promote("blue:1", "canary", share=0.5)
    blue_registry.promote("blue:2", "shadow")
    blue_registry.clear("canary")
    assert (get_alias_ids(blue_registry), blue_registry.get_canary_share()) == (
        {"production": STARTER, "shadow": "blue:2"},
        0,
    )
    blue_registry.rollback("canary")
    assert (get_alias_ids(blue_registry)["canary"], blue_registry.get_canary_share()) == ("blue:1", 0.5)
    blue_registry.rollback("canary")
    assert blue_registry.get_canary_share() == 0.1
    assert blue_registry.rollback("shadow") is None


@pytest.mark.parametrize(("alias", "share"), [("canary", 0), ("canary", 10), ("production", 0.5)])
def test_promote_invalid_share_raises(blue_registry, alias, share):
    with pytest.raises(InvalidInputError, match="share"):
        blue_registry.promote("blue:1", alias, share)


def test_promote_damaged_version_raises_and_changes_nothing(blue_registry):
    blue_registry.promote("blue:1")
    blue_registry.promote("blue:2")
    (blue_registry.root / "blue" / "1" / "image.onnx").write_bytes(b"other")
    before = blue_registry.read_state()
    for change in (lambda: blue_registry.promote("blue:1"), blue_registry.rollback):
        with pytest.raises(CorruptBundleError, match=r"blue:1.*image\.onnx"):
            change()
    assert blue_registry.read_state() == before


def test_promote_newer_format_raises(blue_registry):
    (blue_registry.root / "blue" / "2" / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(CorruptBundleError, match=r"blue:2.*format 99.*Upgrade"):
        blue_registry.promote("blue")


def test_publish_never_reuses_number_in_history(blue_registry, bundle):
    shutil.rmtree(blue_registry.promote("blue:2").directory)
    assert str(blue_registry.publish(bundle, "blue").id) == "blue:3"


@pytest.mark.parametrize(
    ("text", "cause"), [('{"format_version": 2, "history": 1}', "Upgrade"), ("{", "damaged"), ("", "damaged")]
)
def test_registry_newer_or_damaged_state_raises(blue_registry, text, cause):
    (blue_registry.root / "registry.json").write_text(text)
    with pytest.raises(RadvqaError, match=cause):
        Registry(blue_registry.root)


def test_state_without_new_keys_is_readable(blue_registry):
    assert json.loads((blue_registry.root / "registry.json").read_text())["format_version"] == 1
    change = {"model": {"name": "blue", "version": 2}, "share": 0.25, "at": "2027-01-01T00:00:00Z"}
    (blue_registry.root / "registry.json").write_text(
        json.dumps({"format_version": 1, "history": {"canary": [change]}})
    )
    assert (get_alias_ids(blue_registry)["canary"], blue_registry.get_canary_share()) == ("blue:2", 0.25)


def test_promote_to_production_ends_that_versions_canary(blue_registry):
    blue_registry.promote("blue:1", "canary", share=0.3)
    blue_registry.promote("blue:1")
    assert (get_alias_ids(blue_registry), blue_registry.get_canary_share()) == ({"production": "blue:1"}, 0)
    blue_registry.rollback()
    assert get_alias_ids(blue_registry) == {"production": STARTER}


def test_rollback_ends_canary_of_rejected_version(blue_registry):
    blue_registry.promote("blue:1")
    blue_registry.promote("blue:1", "canary")
    blue_registry.rollback()
    assert get_alias_ids(blue_registry) == {"production": STARTER}


def test_promote_and_rollback_keep_another_versions_canary(blue_registry):
    blue_registry.promote("blue:2", "canary")
    blue_registry.promote("blue:1")
    blue_registry.rollback()
    assert get_alias_ids(blue_registry) == {"production": STARTER, "canary": "blue:2"}


def test_history_keeps_rollbacks_and_later_rollback_skips_undone_changes(blue_registry):
    blue_registry.promote("blue:1")
    blue_registry.promote("blue:2")
    blue_registry.rollback()
    blue_registry.promote("blue:2")
    assert [str(blue_registry.rollback().id) for _ in range(2)] == ["blue:1", STARTER]
    history = blue_registry.read_state().history["production"]
    assert [(change.action, change.model and change.model.version) for change in history] == [
        *[("promote", 1), ("promote", 2), ("rollback", 1)],
        *[("promote", 2), ("rollback", 1), ("rollback", None)],
    ]


@pytest.mark.parametrize("is_deleted_by_command", [True, False])
def test_publish_never_reuses_deleted_number(blue_registry, bundle, is_deleted_by_command):
    if is_deleted_by_command:
        assert not blue_registry.delete("blue:2").directory.exists()
    else:
        shutil.rmtree(blue_registry.root / "blue")
    assert str(blue_registry.publish(bundle, "blue").id) == "blue:3"
    with pytest.raises(NotFoundError):
        blue_registry.resolve("blue:2")


@pytest.mark.parametrize(
    ("reference", "code"),
    [
        ("blue:1", "version_in_use"),
        ("blue", "invalid_reference"),
        ("shadow", "invalid_reference"),
        (STARTER, "read_only_registry"),
    ],
)
def test_delete_aliased_inexact_or_built_in_version_raises(blue_registry, reference, code):
    blue_registry.promote("blue:1", "shadow")
    versions = blue_registry.versions()
    with pytest.raises(InvalidInputError) as raised:
        blue_registry.delete(reference)
    assert (raised.value.code, blue_registry.versions()) == (code, versions)


def test_rollback_to_deleted_version_raises(blue_registry):
    blue_registry.promote("blue:1")
    blue_registry.promote("blue:2")
    blue_registry.delete("blue:1")
    with pytest.raises(CorruptBundleError, match=r"blue:1.*deleted"):
        blue_registry.rollback()
    assert get_alias_ids(blue_registry) == {"production": "blue:2"}


def test_version_with_replaced_contents_is_unequal(blue_registry):
    original = blue_registry.resolve("blue:1")
    assert blue_registry.resolve("blue:1") == original
    write_manifest(original.directory, original.verify().model_copy(update={"description": "other"}))
    assert blue_registry.resolve("blue:1") != original
