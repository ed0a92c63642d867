import json

import numpy as np
import pytest

from radvqa_training.evaluation.estimates import Estimate
from radvqa_training.experiments.dataset import open_benchmark
from radvqa_training.experiments.results import classify_change, estimate_over_seeds
from support.cli import assert_fails, assert_succeeds
from support.data_sets import DIAGNOSIS_QUESTION, write_images, write_lines, write_shaded_table

BACKBONE_OPTIONS = [word for flag in ("--resnet", "--resnest", "--vgg") for word in (flag, "test_resnet")]
SMALL_SCALE = [*BACKBONE_OPTIONS, "--no-pretrained", "--size", 32, "--seeds", 1]


def test_ablate_measures_both_tables_and_resumes(tmp_path):
    table, output = write_shaded_table(tmp_path), tmp_path / "ablation"
    write_images(tmp_path, "extra.png")
    pool = write_lines(
        tmp_path / "pool.csv", "image,question,answer", f"extra.png,{DIAGNOSIS_QUESTION},meningioma"
    )
    command = ["ablate", "--data", table, "--data", pool, "--output", output, *SMALL_SCALE]
    printed = assert_succeeds(*command, "--epochs", 20)
    tables = json.loads((output / "results.json").read_bytes())["tables"]
    assert (tables["2"]["findings"], tables["2"]["reported_images"]) == (2, 8)
    table_2, table_8 = tables["2"]["rows"], tables["8"]["rows"]
    assert [row["training_images"] for row in table_2[:6]] == [60, 60, 61, 61, 61, 61]
    assert [row["training_images"] for row in table_8] == [60, 55, 57] * 2
    assert min(row["accuracy"]["value"] for row in table_2 + table_8) > 0.7
    for row, baseline in ((table_2[5], table_2[4]), (table_2[6], table_2[1]), (table_8[5], table_8[3])):
        assert row["change"]["value"] == pytest.approx(
            row["accuracy"]["value"] - baseline["accuracy"]["value"]
        )
    assert "| + top-5 retrieval |" in printed

    deleted_path, *kept_paths = sorted((output / "answers").iterdir())
    deleted_path.unlink()
    modified_ns = [path.stat().st_mtime_ns for path in kept_paths]
    assert assert_succeeds(*command, "--epochs", 20, "--jobs", 2) == printed
    assert [path.stat().st_mtime_ns for path in kept_paths] == modified_ns
    assert "another epochs" in assert_fails(*command, "--epochs", 2)


def test_ablate_too_little_data_names_option(tmp_path):
    options = ["--output", tmp_path / "out", "--min-images", 99]
    assert "--min-images" in assert_fails("ablate", "--data", write_shaded_table(tmp_path), *options)


@pytest.mark.parametrize(
    ("table_name", "expected"), [("2", [["2020"], ["2019"]]), ("8", [["2020", "2021"], []])]
)
def test_benchmark_of_each_table_is_its_papers(shared_data, table_name, expected):
    parts = open_benchmark([shared_data / f"vqa-med-{year}" for year in (2020, 2019, 2021)], table_name)
    assert [[dataset.path.name[-4:] for dataset in part] for part in parts] == expected


def test_interval_includes_variation_between_seeds():
    estimate = estimate_over_seeds(np.array([[0.4] * 100, [0.6] * 100]))
    assert (estimate.low, estimate.high) == pytest.approx((0.304, 0.696), abs=1e-3)


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0.01, 0.09, "holds"),
        (0.01, 0.03, "holds, but smaller"),
        (-0.01, 0.03, "not found"),
        (-0.01, 0.09, "inconclusive"),
        (-0.05, -0.01, "reversed"),
    ],
)
def test_change_is_classified_against_zero_and_paper(low, high, expected):
    assert classify_change(Estimate((low + high) / 2, low, high, 500), paper_change=0.05) == expected
