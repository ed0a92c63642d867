import stat
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile, ZipInfo

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from radvqa.errors import CorruptBundleError, InvalidInputError, LimitExceededError, RadvqaError
from radvqa.registry import Registry
from radvqa.registry.archive import MAX_FILES, export_version, import_version
from support.bundles import write_stub_bundle


@pytest.fixture
def archive(blue_registry, tmp_path):
    export_version(blue_registry.resolve("blue:2"), tmp_path / "blue.zip")
    return tmp_path / "blue.zip"


@pytest.fixture
def other_registry(tmp_path):
    return Registry(tmp_path / "other", create=True)


def list_own_ids(registry):
    return [str(version.id) for version in registry.versions() if not version.built_in]


def test_import_adds_same_bundle_under_next_number(blue_registry, archive, other_registry):
    imported = [import_version(other_registry, archive, name) for name in (None, None, "green")]
    assert list_own_ids(other_registry) == ["blue:1", "blue:2", "green:1"]
    assert imported[2].verify() == blue_registry.resolve("blue:2").verify()


def test_import_unnamed_bundle_requires_name(bundle, other_registry, tmp_path):
    with ZipFile(tmp_path / "hand.zip", "w", ZIP_DEFLATED) as archive:
        for path in bundle.rglob("*"):
            archive.write(path, path.relative_to(bundle.parent))
        archive.writestr("__MACOSX/bundle/._manifest.json", "x")
    with pytest.raises(InvalidInputError, match="--name"):
        import_version(other_registry, tmp_path / "hand.zip")
    assert import_version(other_registry, tmp_path / "hand.zip", "hand").verify().scores


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("blue/2/../../../escaped", {}),
        ("{directory}/escaped", {}),
        ("blue/2/..\\escaped", {}),
        ("blue/escaped", {}),
        ("blue/2/escaped", {"external_attr": (stat.S_IFLNK | 0o777) << 16}),
        ("blue/2/escaped", {"compress_type": ZIP_BZIP2}),
        ("blue/2/escaped", {}),
    ],
)
def test_import_foreign_member_raises(archive, other_registry, tmp_path, name, fields):
    member = ZipInfo(name.format(directory=tmp_path))
    for field, value in fields.items():
        setattr(member, field, value)
    with ZipFile(archive, "a") as extended:
        extended.writestr(member, str(tmp_path))
    with pytest.raises(RadvqaError, match=r"blue\.zip.*escaped"):
        import_version(other_registry, archive)
    assert not list_own_ids(other_registry) and not list(tmp_path.rglob("*escaped"))


@pytest.mark.parametrize(("count", "size"), [(1, 20_000_000), (MAX_FILES, 1)])
def test_import_past_limit_raises_before_writing(archive, other_registry, count, size):
    with ZipFile(archive, "a", ZIP_DEFLATED) as extended:
        for number in range(count):
            extended.writestr(f"blue/2/{number}", bytes(size))
    with pytest.raises(LimitExceededError, match="limit"):
        import_version(other_registry, archive)
    assert not list(other_registry.root.iterdir())


def test_export_damaged_version_raises(blue_registry, tmp_path):
    (blue_registry.root / "blue" / "1" / "image.onnx").unlink()
    with pytest.raises(CorruptBundleError, match="blue:1"):
        export_version(blue_registry.resolve("blue:1"), tmp_path / "out.zip")
    assert not (tmp_path / "out.zip").exists()


@settings(
    derandomize=True, max_examples=150, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(offset=st.integers(0, 1500), change=st.none() | st.integers(1, 255))
def test_import_corrupted_archive_raises_or_is_intact(tmp_path_factory, offset, change):
    directory = tmp_path_factory.mktemp("altered")
    registry = Registry(directory / "registry", create=True)
    original = registry.publish(write_stub_bundle(directory / "bundle"), "blue")
    export_version(original, directory / "blue.zip")
    data = bytearray((directory / "blue.zip").read_bytes())
    offset = len(data) - 1 - offset % len(data)
    data[offset:] = b"" if change is None else bytes([data[offset] ^ change]) + data[offset + 1 :]
    (directory / "blue.zip").write_bytes(data)
    try:
        assert import_version(registry, directory / "blue.zip", "green").verify() == original.verify()
    except RadvqaError:
        assert list_own_ids(registry) == ["blue:1"]
