import json
import shutil

import pytest

from radvqa.bundle.storage import write_manifest
from support.cli import assert_fails, assert_succeeds, run_radvqa
from support.release import RELEASED_BUNDLE
from support.starter import STARTER


@pytest.fixture
def run_models(blue_registry):
    return lambda *arguments: assert_succeeds("models", *arguments, "--registry", blue_registry.root)


def test_models_export_import_promote_and_rollback_round_trip(run_models, tmp_path):
    run_models("export", "blue:2", tmp_path / "model.zip")
    assert "Imported green:1" in run_models("import", tmp_path / "model.zip", "--name", "green")
    assert run_models("promote", "green:1") == "production is green:1.\n"
    assert json.loads(run_models("list", "--json"))["aliases"] == {"production": "green:1"}
    assert "green:1" in run_models("history")
    assert run_models("rollback") == f"production is {STARTER}.\n"


def test_list_prints_aliases_scores_and_literal_description(run_models):
    assert "25% of the traffic" in run_models("promote", "blue:2", "--to", "canary", "--share", "0.25")
    row = next(line for line in run_models("list").splitlines() if line.startswith("blue:2"))
    assert row.split() == ["blue:2", "canary", "(25%)", "62.5%", "registry", "[bold]ours[/]"]
    assert run_models("clear", "canary") == "canary is not set.\n"


def test_show_json_has_scores_and_checksums(run_models):
    shown = json.loads(run_models("show", "blue", "--json"))
    assert (shown["id"], shown["scores"]) == ("blue:2", {"accuracy": 0.625})
    assert "image.onnx" in shown["sha256"]


def test_verify_names_damaged_and_missing_versions(run_models, blue_registry):
    assert "blue:1 is intact" in run_models("verify")
    shutil.rmtree(blue_registry.promote("blue:2").directory)
    (blue_registry.root / "blue" / "1" / "image.onnx").write_bytes(b"")
    result = run_radvqa("models", "verify", "--json", "--registry", blue_registry.root)
    intact = {entry["id"]: entry["intact"] for entry in json.loads(result.stdout)}
    assert (result.returncode, intact) == (1, {"blue:1": False, "blue:2": False, STARTER: True})
    assert "damaged" in run_models("list")


@pytest.mark.parametrize(
    "command",
    [
        "list",
        "show",
        "verify",
        "promote a",
        "rollback",
        "delete a:1",
        "export a b",
        "import a",
        "add-cases a",
    ],
)
def test_models_missing_registry_fails_with_one_line(tmp_path, command):
    message = assert_fails("models", *command.split(), "--registry", tmp_path / "typo")
    assert "typo" in message and "\n" not in message
    assert not (tmp_path / "typo").exists()


def test_promote_reports_missing_scores_and_ended_canary(run_models, blue_registry):
    version = blue_registry.resolve("blue:1")
    write_manifest(version.directory, version.verify().model_copy(update={"scores": {}}))
    run_models("promote", "blue:1", "--to", "canary")
    notes = run_radvqa("models", "promote", "blue:1", "--registry", blue_registry.root).stderr
    assert "blue:1 has no scores" in notes and "blue:1 is no longer the canary" in notes
    assert run_radvqa("models", "promote", "blue:2", "--registry", blue_registry.root).stderr == ""


def test_history_prints_rollbacks(run_models):
    run_models("promote", "blue:1")
    run_models("rollback")
    assert [change["action"] for change in json.loads(run_models("history", "--json"))] == [
        "rollback",
        "promote",
    ]
    assert "rollback" in run_models("history")


def test_delete_removes_version_from_list(run_models):
    assert run_models("delete", "blue:2") == "Deleted blue:2.\n"
    assert "blue:2" not in run_models("list")


def test_show_lists_tasks_and_keeps_stored_manifest_keys(run_models, registry):
    registry.publish(RELEASED_BUNDLE, "shapes")
    lines = [line.split() for line in run_models("show", "shapes").splitlines()]
    assert ["tasks.plane", "multiclass:", "axial;", "sagittal"] in lines
    assert ["scores.accuracy", "1.0"] in lines
    fields = json.loads(run_models("show", "shapes", "--json"))
    assert fields.items() >= json.loads((RELEASED_BUNDLE / "manifest.json").read_bytes()).items()
    assert "plane" in fields["tasks"]
