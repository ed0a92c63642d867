import json
from pathlib import Path

import pytest

import radvqa
import radvqa_training
from support.cli import assert_succeeds
from support.interfaces import PLANE_QUESTION, list_help_options, list_string_literals
from support.release import RELEASED, RELEASED_IMAGES

# Deliberate breaks, each with its reason.
CHANGED_DEFAULTS = {
    "ablate --seeds": "Five seeds give the ablation its paired intervals.",
    "ablate --size": "The ablation now uses frozen pretrained features, at their backbones' input size.",
    "ablate --resnet": "The ablation now uses a deeper ResNet.",
    "serve --max-upload-mib": "256 MiB was below real tomosynthesis and cine files.",
    "serve --upload-memory-mib": "It now follows --max-upload-mib.",
}
REMOVED_ERROR_CODES = {"bad_encoding": "Training shares the table reader, whose code is invalid_table."}


@pytest.mark.parametrize("snapshot", sorted((RELEASED / "help").iterdir()), ids=lambda path: path.stem)
def test_help_keeps_released_options(snapshot):
    expected = list_help_options(snapshot.read_text())
    command = snapshot.stem.split("_")[1:]
    actual = list_help_options(assert_succeeds(*command, "--help"))
    assert "--help" in expected
    assert not expected.keys() - actual.keys()
    for flag, details in expected.items():
        assert actual[flag].get("env var") == details.get("env var") or "env var" not in details
        if "default" in details and " ".join([*command, flag]) not in CHANGED_DEFAULTS:
            assert (flag, actual[flag].get("default")) == (flag, details["default"])


def test_source_keeps_released_error_codes():
    literals = list_string_literals(*(Path(package.__file__).parent for package in (radvqa, radvqa_training)))
    released_codes = set((RELEASED / "error_codes.txt").read_text().split())
    assert released_codes - literals - REMOVED_ERROR_CODES.keys() == set()


def run_predict(registry, *options):
    return assert_succeeds(
        "predict", RELEASED_IMAGES, "-q", PLANE_QUESTION, "--model=shapes:1", "--registry", registry, *options
    )


def test_predict_csv_starts_with_released_columns(released_registry):
    expected_header = (RELEASED / "predict.csv").read_text().splitlines()[0].split(",")
    header = run_predict(released_registry).splitlines()[0].split(",")
    assert header[: len(expected_header)] == expected_header


def test_predict_json_lines_keep_released_keys(released_registry):
    expected = json.loads((RELEASED / "predict.jsonl").read_text().splitlines()[0])
    actual = json.loads(run_predict(released_registry, "--json").splitlines()[0])
    assert actual.keys() >= expected.keys()
    assert (actual["image"], actual["answer"]) == (expected["image"], expected["answer"])
