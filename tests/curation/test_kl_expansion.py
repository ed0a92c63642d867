import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import entropy

from radvqa_training.config.curation import CurationSettings
from radvqa_training.config.recipe import load_recipe
from radvqa_training.curation.kl_expansion import compute_kl_divergence, expand_counts
from radvqa_training.curation.prepare import prepare_data, select_records
from radvqa_training.data.loading import load_rows, read_records
from radvqa_training.data.readers.dataset import open_datasets
from support.cli import assert_fails, assert_succeeds
from support.data_sets import DIAGNOSIS_QUESTION, write_2019, write_images, write_lines

counts = st.fixed_dictionaries(dict.fromkeys("abc", st.integers(1, 9))).map(Counter)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(counts, counts, st.lists(st.sampled_from("abcx"), max_size=15))
def test_expansion_reports_divergence_of_kept_rows(training, target, pool):
    expansion = expand_counts(training, target, pool)
    expanded = training + Counter(pool[index] for index in expansion.kept_indices)
    assert "x" not in expanded
    assert expansion.kl_after <= expansion.kl_before
    for reported, counted in ((expansion.kl_before, training), (expansion.kl_after, expanded)):
        assert reported == pytest.approx(
            entropy([target[k] for k in "abc"], [counted[k] for k in "abc"]), abs=1e-12
        )


def test_expansion_keeps_rows_only_while_divergence_falls():
    assert expand_counts(Counter(a=3, b=1), Counter(a=1, b=1), "abbba").kept_indices == [1, 2]


def test_divergence_ignores_class_absent_from_training():
    assert compute_kl_divergence(Counter(a=1, b=1, x=5), Counter(a=2, b=2)) == 0


def test_expand_command_real_counts_adds_360_rows(shared_data, tmp_path):
    labels, output = shared_data / "vqa-med-2020", tmp_path / "expanded.csv"
    inputs = [labels / "train_answer_counts.csv", "--target", labels / "val_qa_pairs.txt"]
    result = json.loads(
        assert_succeeds(
            "expand", *inputs, "--pool", shared_data / "vqa-med-2019", "--output", output, "--json"
        )
    )
    assert result == pytest.approx({"added": 360, "kl_before": 0.4186, "kl_after": 0.3582}, abs=5e-5)
    assert len(read_records(open_datasets([output]), "train")) == 360


@pytest.fixture
def paths(tmp_path):
    """Training has too few cysts for its validation split, and the pool has some."""
    write_2019(tmp_path / "own", "train", {"a": "glioma", "b": "glioma", "c": "cyst"})
    write_2019(tmp_path / "own", "val", {"d": "glioma", "e": "cyst"})
    offered = {"f.png": "glioma", "g.png": "cyst", "h.png": "cyst", "i.png": "abscess"}
    write_images(tmp_path, *offered)
    rows = [f"{name},{DIAGNOSIS_QUESTION},{finding}" for name, finding in offered.items()]
    return tmp_path / "own", write_lines(tmp_path / "pool.csv", "image,question,answer", *rows)


def test_expand_command_and_recipe_step_select_same_images(paths, tmp_path):
    own, pool = paths
    assert_succeeds("expand", own, "--target", own, "--pool", pool, "--output", tmp_path / "expanded.jsonl")
    assert {row.image.id for row in load_rows([tmp_path / "expanded.jsonl"], "train")} == set("abcg")
    labeled = prepare_data(
        CurationSettings(kl_expansion=True, kl_target="val"), paths, ["abnormality"], tmp_path, 0
    )
    assert [sample.image.id for sample in labeled.samples] == list("abcg")
    assert set(labeled.vocabulary.labels["abnormality"]) == {"cyst", "glioma"}


def test_recipe_step_by_default_ignores_validation_split(paths, tmp_path):
    write_2019(paths[0], "train", {f"t{number}": "glioma" if number else "cyst" for number in range(10)})

    def select_images(validation):
        write_2019(paths[0], "val", validation)
        labeled = prepare_data(CurationSettings(kl_expansion=True), paths, ["abnormality"], tmp_path, 0)
        return [sample.image.id for sample in labeled.samples]

    assert select_images({"d": "glioma"}) == select_images({"d": "cyst"})


def test_recipe_step_without_pool_is_skipped_with_warning(paths, tmp_path, caplog):
    assert (
        len(
            prepare_data(CurationSettings(kl_expansion=True), paths[:1], ["abnormality"], tmp_path, 0).samples
        )
        == 3
    )
    assert "no pool" in caplog.text


def test_expand_command_output_equal_to_input_is_refused(paths):
    own, pool = paths
    assert "one of the inputs" in assert_fails(
        "expand", own, "--target", own, "--pool", pool, "--output", pool
    )


def test_hcp_mic_recipe_adds_360_rows_of_2019(shared_data):
    datasets = open_datasets([shared_data / "vqa-med-2020", shared_data / "vqa-med-2019"])
    splits = [read_records([dataset], "train") for dataset in datasets]
    records = select_records(load_recipe("hcp-mic").curation, datasets[0], 0, splits)
    assert len(records) == 4000 + 360


def test_known_diagnoses_only_keeps_first_sets_labels(paths, tmp_path):
    labeled = prepare_data(CurationSettings(known_diagnoses_only=True), paths, ["abnormality"], tmp_path, 0)
    assert [sample.image.id for sample in labeled.samples] == list("abcfgh")
    assert labeled.tasks["abnormality"].labels == ("cyst", "glioma")
