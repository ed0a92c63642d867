import csv
import json
from statistics import fmean

import numpy as np
import pytest
from PIL import Image

from radvqa_training.config.curation import CurationSettings, ScorerSettings
from radvqa_training.curation.blends import Mixture, add_blends, draw_mixtures
from radvqa_training.curation.hard_samples import select_hard_samples
from radvqa_training.curation.prepare import prepare_data
from radvqa_training.data.cases import assign_folds, group_cases
from radvqa_training.data.records import Blend
from support.cli import assert_fails, assert_succeeds
from support.data_sets import build_diagnosis_sample, write_shaded_table

SCORER = ScorerSettings(backbone="test_resnet", pretrained=False, size=32, epochs=1, folds=2)


@pytest.fixture
def shaded_table(tmp_path):
    return write_shaded_table(tmp_path)


def read_changes(directory, kind):
    with (directory / "changes.csv").open(newline="") as file:
        return [change for change in csv.DictReader(file) if change["change"] == kind]


def prepare_table(table, directory, **settings):
    return prepare_data(CurationSettings(**settings), [table], ["abnormality"], directory, 0)


def test_hard_samples_leave_minimum_for_each_class():
    samples = [build_diagnosis_sample(str(index), finding) for index, finding in enumerate("aaabbbbb")]
    losses = [9, 8, 7, 1, 2, 3, 4, 5]
    assert select_hard_samples(samples, losses, 3 / 8, keep_per_class=0) == [0, 1, 2]
    assert select_hard_samples(samples, losses, 3 / 8, keep_per_class=2) == [0, 7, 6]
    assert select_hard_samples(samples, losses, 7 / 8, keep_per_class=2) == [0, 7, 6, 5]


def test_hard_samples_minimum_excludes_blends():
    samples = [
        build_diagnosis_sample("real", "a"),
        build_diagnosis_sample("blend", "a", blend=Blend("b", 0.1)),
    ]
    assert select_hard_samples(samples, [2, 1], 0.5, keep_per_class=1) == [1]


@pytest.mark.parametrize("alpha", [0.2, 1.0])
def test_mixture_weights_follow_beta_distribution(alpha):
    samples = [build_diagnosis_sample(str(index), "ab"[index % 2]) for index in range(40)]
    mixtures = draw_mixtures(samples, 3000, alpha, seed=0)
    variance = fmean((mixture.weight - 0.5) ** 2 for mixture in mixtures)
    assert variance == pytest.approx(1 / (4 * (2 * alpha + 1)), rel=0.05)
    assert all(samples[mixture.first].diagnosis != samples[mixture.second].diagnosis for mixture in mixtures)


def test_blend_is_weighted_sum_of_pixels_and_labels(shaded_table, tmp_path):
    samples = prepare_table(shaded_table, tmp_path).samples
    blend = add_blends(samples, [Mixture(2, 3, 0.75)], tmp_path)[-1]
    first, second, blended = (
        np.asarray(Image.open(sample.image.path).convert("L")) for sample in (*samples[2:4], blend)
    )
    assert np.abs(0.75 * first + 0.25 * second - blended).max() <= 1
    assert (blend.diagnosis, blend.image.blend) == ("meningioma", Blend("arachnoid cyst", 0.25))


def test_many_blends_leave_several_cases(shaded_table, tmp_path):
    samples = prepare_table(shaded_table, tmp_path).samples
    assert len(group_cases(add_blends(samples, draw_mixtures(samples, 60, 1, 0), tmp_path))) >= 10


@pytest.mark.parametrize(("order", "dropped", "blended"), [("smoothing_first", 8, 3), ("mixup_first", 5, 2)])
def test_order_uses_paper_fractions_and_is_reproducible(shaded_table, tmp_path, order, dropped, blended):
    samples = prepare_table(shaded_table, tmp_path / "run", order=order, scorer=SCORER).samples
    assert [len(read_changes(tmp_path / "run", kind)) for kind in ("dropped", "blended")] == [
        dropped,
        blended,
    ]
    assert len(samples) == 60 - dropped + blended
    assert prepare_table(shaded_table, tmp_path / "run", order=order, scorer=SCORER).samples == samples


def test_improve_command_drops_mislabeled_image_and_writes_loadable_table(shaded_table, tmp_path):
    output = tmp_path / "improved"
    scorer = ["--backbone", "test_resnet", "--no-pretrained", "--size", 32, "--epochs", 25]
    assert_succeeds("improve", "--data", shaded_table, "--output", output, "--blend-share", 0.2, *scorer)
    dropped = {change["image"] for change in read_changes(output, "dropped")}
    assert "0" in dropped

    samples = prepare_table(output / "data.csv", tmp_path / "run").samples
    folds = dict(zip((sample.image.id for sample in samples), assign_folds(samples, 3, 7), strict=True))
    assert dropped.isdisjoint(folds)
    blends = {sample.image.id: sample.image.blend for sample in samples if sample.image.blend}
    assert len(blends) == 10
    for change in read_changes(output, "blended"):
        assert folds[change["image"]] == folds[change["first"]] == folds[change["second"]]
        assert blends[change["image"]].diagnosis == change["second_finding"]
        assert blends[change["image"]].fraction == pytest.approx(1 - float(change["weight"]), abs=2e-6)
    assert "improved already" in assert_fails(
        "improve", "--data", output / "data.csv", "--output", tmp_path / "again"
    )


def test_improve_command_json_reports_changes(shaded_table, tmp_path):
    options = ["--drop-share", 0, "--blend-share", 0.2]
    result = json.loads(
        assert_succeeds("improve", "--data", shaded_table, "--output", tmp_path, *options, "--json")
    )
    assert (result["dropped"], result["table"]) == (0, str(tmp_path / "data.csv"))
    assert result["blends"] == len(read_changes(tmp_path, "blended")) > 0


def test_prepare_data_lists_unfit_rows(shaded_table, tmp_path, caplog):
    shaded_table.write_text(shaded_table.read_text() + "\n1.png,how old is the patient?,40,train")
    prepare_table(shaded_table, tmp_path)
    assert "shades.csv, line 70: how old is the patient? -> 40" in caplog.text
    assert 'line 70",how old is the patient?,40' in (tmp_path / "unfit.csv").read_text()
