import json

import pytest

import radvqa
from radvqa.registry import Registry
from support.cli import assert_fails, assert_succeeds
from support.release import RELEASED, RELEASED_IMAGES, read_snapshot

RECORDED_REPLIES = [json.loads(line) for line in (RELEASED / "replies.jsonl").read_text().splitlines()]
# int8 kernels round differently from one processor to another.
TOLERANCE = 0.03


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_same_answer(actual, expected):
    for key in ("question", "topic", "status", "answer"):
        assert actual[key] == expected[key]
    for key, name, value in [("candidates", "answer", "probability"), ("similar_cases", "id", "similarity")]:
        actual_values = [entry[value] for entry in actual[key]]
        assert actual_values == pytest.approx([entry[value] for entry in expected[key]], abs=TOLERANCE)
        assert all(entry.keys() >= {name, "answer"} for entry in actual[key])
    # The release also scaled down the confidence of some uncertain diagnoses, which changed no answer.
    if expected["status"] == "answered":
        assert actual["confidence"] == pytest.approx(expected["confidence"], abs=TOLERANCE)
        assert actual["candidates"][0]["answer"] == expected["candidates"][0]["answer"]


@pytest.mark.parametrize(("name", "number"), [("shapes", 1), ("starter", 2)])
def test_released_bundle_gives_recorded_answers(released_registry, name, number):
    engine = radvqa.load(f"{name}:{number}", released_registry, "cpu")
    records = [record for record in RECORDED_REPLIES if record["reply"]["model"]["name"] == name]
    assert len(records) == 4
    for record in records:
        expected = record["reply"]
        # A question that the release declined may be understood today.
        answers = [answer for answer in expected["answers"] if answer["status"] != "unsupported_question"]
        questions = [answer["question"] for answer in answers]
        reply = engine.ask(RELEASED_IMAGES / record["file"], *questions).model_dump(mode="json")
        assert reply["model"] == expected["model"]
        assert reply["image"].items() >= expected["image"].items()
        for actual_answer, expected_answer in zip(reply["answers"], answers, strict=True):
            assert_same_answer(actual_answer, expected_answer)


def test_released_added_case_is_retrieved_by_id(released_registry):
    engine = radvqa.load("starter:2", released_registry, "cpu")
    (answer,) = engine.ask(RELEASED_IMAGES / "ring.png", "what is abnormal in the image?").answers
    assert (answer.similar_cases[0].id, answer.similar_cases[0].answer) == ("teaching-1", "ring lesion")


def test_released_registry_lists_same_versions_and_aliases(released_registry):
    actual = json.loads(assert_succeeds("models", "list", "--json", "--registry", released_registry))
    expected = read_snapshot("models_list.json")
    assert (actual["aliases"], actual["canary_share"]) == (expected["aliases"], expected["canary_share"])
    actual_versions = {entry["id"]: entry for entry in actual["versions"]}
    for entry in expected["versions"]:
        if not entry["built_in"]:
            entry["folder"] = entry["folder"].replace("REGISTRY", str(released_registry))
            assert actual_versions[entry["id"]].items() >= entry.items()


def test_released_registry_is_unchanged_by_reading(released_registry):
    files_before = read_files(released_registry)
    for command in ("list", "show", "verify", "history"):
        assert_succeeds("models", command, "--registry", released_registry)
    assert read_files(released_registry) == files_before


@pytest.mark.parametrize("alias", ["production", "canary", "shadow"])
def test_released_history_keeps_keys_and_timestamps_after_write(released_registry, alias):
    expected = read_snapshot("registry/registry.json")["history"][alias]
    Registry(released_registry).promote("shapes:1", "shadow")
    stored = json.loads((released_registry / "registry.json").read_bytes())["history"][alias]
    printed = json.loads(
        assert_succeeds("models", "history", alias, "--json", "--registry", released_registry)
    )
    for entries in (stored, printed[::-1]):
        assert [{key: entry[key] for key in expected[0]} for entry in entries[: len(expected)]] == expected


def test_released_registry_rolls_back_to_built_in_model(released_registry):
    registry = Registry(released_registry)
    assert str(registry.rollback().id) == "shapes:1"
    assert str(radvqa.load(registry=released_registry, device="cpu").model) == "shapes:1"
    assert str(registry.rollback("shadow").id) == "shapes:1"
    assert registry.rollback().built_in


def test_released_bundle_accepts_more_cases(released_registry, tmp_path):
    table = tmp_path / "cases.csv"
    table.write_text(f"image,finding,id\n{RELEASED_IMAGES / 'bar.png'},fracture,teaching-2\n")
    assert_succeeds("models", "add-cases", table, "--name", "site", "--registry", released_registry)
    engine = radvqa.load("site:1", released_registry, "cpu")
    for file, case_id in [("bar.png", "teaching-2"), ("ring.png", "teaching-1")]:
        (answer,) = engine.ask(RELEASED_IMAGES / file, "what is abnormal in the image?").answers
        assert answer.similar_cases[0].id == case_id


def test_released_default_case_id_still_identifies_its_image(released_registry, tmp_path):
    table = tmp_path / "cases.csv"
    table.write_text(f"image,finding\n{RELEASED_IMAGES / 'normal.png'},normal\n")
    message = assert_fails("models", "add-cases", table, "--registry", released_registry)
    assert "the same image is already in starter:2" in message
