import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from radvqa.errors import InvalidInputError, NotFoundError, RadvqaError
from radvqa_training.config.recipe import RECIPE_DIRECTORY, Recipe, dump_portable, load_recipe
from support.training import RECIPE


@pytest.mark.parametrize("name", sorted(path.stem for path in RECIPE_DIRECTORY.glob("*.toml")))
def test_built_in_recipe_dumped_to_lineage_reads_back_equal(name):
    recipe = load_recipe(name)
    assert Recipe.model_validate(json.loads(json.dumps(dump_portable(recipe)))) == recipe


def test_hcp_mic_recipe_matches_the_paper():
    recipe = load_recipe("hcp-mic")
    finding, normality = recipe.networks["finding"], recipe.networks["normality"]
    assert (finding.backbone, finding.bilateral, normality.backbone) == ("resnest50d", True, "resnet34")
    assert (recipe.preprocessing.size, recipe.preprocessing.short_side) == (224, 256)
    assert "biobert" in recipe.questions.encoder
    assert recipe.curation.kl_expansion
    for network in (finding, normality):
        schedule = network.schedule
        assert (schedule.epochs, schedule.batch_size, schedule.milestones) == (350, 32, (150, 250, 300))
        assert (schedule.learning_rate, schedule.momentum, schedule.weight_decay) == (0.08, 0.9, 4e-4)
        assert schedule.gradient_centralisation and not network.pretrained


def test_extending_recipe_changes_only_the_keys_it_names():
    schedule = load_recipe("hcp-mic-small").networks["finding"].schedule
    assert schedule.epochs < 350
    assert schedule.learning_rate == 0.08


def test_overrides_with_toml_values_and_bare_words_apply():
    overrides = [
        "seed = 7",
        "networks.finding.backbone=resnet34",
        'export.precisions=["fp32"]',
        "retrieval.skip_above=",
    ]
    recipe = load_recipe("hcp-mic", overrides)
    assert (recipe.seed, recipe.networks["finding"].backbone) == (7, "resnet34")
    assert (recipe.export.precisions, recipe.retrieval.skip_above) == (("fp32",), None)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("networks.finding.schedule.epocs=3", "schedule.epocs: unknown key; did you mean 'epochs'"),
        ("networks.finding.schedule.epochs=many", "schedule.epochs: Input should be a valid integer"),
        ("networks.finding.schedule.learning_rate=nan", "learning_rate"),
        ('networks.normality.topics=["abnormality"]', "'abnormality' is listed twice"),
        ("networks.normality.bilateral=true", "must hold a retrieval_ranked task"),
        ('networks.normality.topics=["normalty"]', "task 'normalty' is not declared"),
        ('networks.normality.domains=["chest"]', "domain 'chest' is not declared"),
        ("networks.normality.teacher=large", "network 'large' is not declared"),
        ('networks.normality.topics=["side"]', "lists a laterality task"),
        ("networks.normality.loss.boxes=1", "needs `patch_pooling`"),
        ("tasks.plane.source_task=organ", "only if its type is laterality"),
        ("folds.rounds=11", "more rounds than folds"),
        ("epochs", "key=value"),
        ("description.x=1", "not a table"),
        ("folds.cuont=", "does not set it"),
    ],
)
def test_invalid_override_is_named_in_error(override, message):
    with pytest.raises(InvalidInputError, match=message):
        load_recipe("hcp-mic", [override])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.sampled_from(["", "seed", "networks", "networks.finding", "folds.count", "."]), st.text(max_size=8))
def test_arbitrary_override_gives_recipe_or_recipe_error(key, value):
    try:
        assert load_recipe("hcp-mic", [f"{key}={value}"]).networks
    except RadvqaError as error:
        assert error.code == "bad_recipe"


def test_unknown_recipe_error_lists_built_in_ones():
    with pytest.raises(NotFoundError, match="hcp-mic, "):
        load_recipe("hcpmic")


def test_recipe_file_with_bom_and_crlf_reads_the_same(tmp_path, shapes_recipe):
    (tmp_path / "windows.toml").write_bytes(RECIPE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_recipe(str(tmp_path / "windows.toml")) == load_recipe(str(shapes_recipe))


@pytest.mark.parametrize(
    ("text", "message"), [("seed = ", "not valid TOML"), ('extends = "own.toml"', "itself")]
)
def test_invalid_recipe_file_is_refused(tmp_path, text, message):
    (tmp_path / "own.toml").write_text(text)
    with pytest.raises(InvalidInputError, match=message):
        load_recipe(str(tmp_path / "own.toml"))


def test_dump_portable_with_absolute_paths_keeps_only_names(tmp_path):
    overrides = [
        f"networks.finding.weights={tmp_path}/start.safetensors",
        f"questions.encoder={tmp_path}/bert",
    ]
    written = json.dumps(dump_portable(load_recipe("hcp-mic", overrides)))
    assert '"start.safetensors"' in written and tmp_path.name not in written


def test_training_manual_names_every_recipe_key():
    schema = Recipe.model_json_schema()
    keys = {key for table in (schema, *schema["$defs"].values()) for key in table.get("properties", ())}
    manual = (Path(__file__).parents[2] / "docs" / "training.md").read_text()
    first_cells = " ".join(line.split("|")[1] for line in manual.splitlines() if line.startswith("| `"))
    headings = " ".join(line for line in manual.splitlines() if line.startswith("### "))
    assert not keys - set(re.findall(r"\w+", first_cells + headings))
