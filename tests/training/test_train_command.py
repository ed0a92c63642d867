"""Train, export, serve and ask, on generated images that the model must really learn."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import radvqa
from radvqa.bundle.storage import verify_bundle
from support.cli import assert_fails, assert_succeeds, run_radvqa
from support.images import encode_image
from support.server import run_server
from support.training import (
    DIAGNOSES,
    DIAGNOSIS_QUESTION,
    NORMAL_QUESTION,
    PLANE_QUESTION,
    PLANES,
    draw_image,
)

WEIGHTS = Path("networks/image/image-0/weights.safetensors")
ONE_EPOCH = "--set=networks.image.schedule.epochs=1"


@dataclass
class Training:
    recipe: Path
    table: Path
    directory: Path

    @property
    def run(self):
        return self.directory / "run"

    @property
    def registry(self):
        return self.directory / "registry"

    @property
    def command(self):
        return "train", self.recipe, "--data", self.table, "--run", self.run, "--registry", self.registry


@pytest.fixture(scope="module")
def trained(shapes_recipe, shapes_table, tmp_path_factory):
    training = Training(shapes_recipe, shapes_table, tmp_path_factory.mktemp("trained"))
    assert "Published shapes:1" in assert_succeeds(*training.command)
    return training


@pytest.fixture
def moved(trained, tmp_path):
    """The finished run and its data, as if on another machine."""
    shutil.copytree(trained.run, tmp_path / "run", ignore=shutil.ignore_patterns("cache"))
    shutil.copytree(trained.table.parent, tmp_path / "data")
    return Training(trained.recipe, tmp_path / "data" / trained.table.name, tmp_path)


def test_served_model_answers_about_unseen_images(trained):
    is_correct = {DIAGNOSIS_QUESTION: [], PLANE_QUESTION: [], NORMAL_QUESTION: []}
    assert_succeeds("models", "promote", "shapes:1", "--registry", trained.registry)
    with run_server("--registry", trained.registry) as server:
        for seed in range(1000, 1024):
            diagnosis, plane = DIAGNOSES[seed % 4], PLANES[seed // 4 % 2]
            reply = server.ask(
                encode_image(draw_image(diagnosis, plane, seed)), *is_correct, min_confidence=0
            ).json()
            assert reply["model"] == {"name": "shapes", "version": 1}
            for answer, expected in zip(
                reply["answers"], [diagnosis, plane, "no" if diagnosis else "yes"], strict=True
            ):
                if expected:
                    is_correct[answer["question"]].append(answer["answer"] == expected)
    assert all(np.mean(values) >= 0.9 for values in is_correct.values()), is_correct


def test_manifest_records_scores_and_lineage_without_paths(trained):
    manifest = verify_bundle(trained.registry / "shapes" / "1")
    assert manifest.graphs["image"].files == {"int8": "image.int8.onnx"}
    assert manifest.scores["accuracy"] >= 0.9
    assert manifest.scores["image_int8_accuracy_cost"] <= 0.05
    lineage = manifest.lineage
    assert lineage.recipe["networks"]["image"]["backbone"] == "test_resnet"
    assert len(lineage.data_sha256) == 64 and lineage.training_seconds > 0 and "torch" in lineage.libraries
    assert str(trained.directory.parent) not in manifest.model_dump_json()


def test_rerun_repeats_no_stage_and_publishes_no_copy(trained):
    result = run_radvqa(*trained.command)
    assert "Published shapes:1" in result.stdout
    assert not re.search(r"epoch|Stage (export|index|calibrate)", result.stderr)


def test_moved_run_is_reindexed_without_fitting_or_exporting(moved):
    unchanged_files = [moved.run / WEIGHTS, moved.run / "bundle" / "image.int8.onnx"]
    before = [path.stat().st_mtime_ns for path in unchanged_files]
    stages = [f"--stage={stage}" for stage in ("fit", "index", "calibrate", "publish")]
    assert_succeeds(*moved.command, *stages, "--set", "index.dimensions=8", "--name", "narrow")
    assert verify_bundle(moved.registry / "narrow" / "1").lineage.recipe["index"]["dimensions"] == 8
    assert [path.stat().st_mtime_ns for path in unchanged_files] == before


def test_changed_network_resumes_only_with_restart(moved):
    before = (moved.run / WEIGHTS).read_bytes()
    message = assert_fails(*moved.command, ONE_EPOCH)
    assert "networks.image.schedule.epochs" in message and "--restart" in message
    assert (moved.run / WEIGHTS).read_bytes() == before

    assert_succeeds(*moved.command, ONE_EPOCH, "--stage=fit", "--restart")
    assert (moved.run / WEIGHTS).read_bytes() != before
    assert "--stage calibrate first" in assert_fails(*moved.command, ONE_EPOCH, "--stage=publish")


def test_changed_pixels_refuse_to_resume(moved):
    draw_image(DIAGNOSES[0], PLANES[0], seed=999).save(moved.table.parent / "0.png")
    assert "the data" in assert_fails(*moved.command)


def test_stage_after_one_with_other_settings_is_refused(moved):
    message = assert_fails(*moved.command, "--stage=publish", "--set", "export.calibration_images=8")
    assert "export stage" in message and "other settings" in message


def test_rounds_fitted_apart_need_only_the_shipped_weights(shapes_recipe, shapes_table, tmp_path):
    training = Training(shapes_recipe, shapes_table, tmp_path)
    command = (*training.command, ONE_EPOCH, "--set=networks.image.rounds=2")
    assert_succeeds(*command, "--round=1")
    assert [path.parent.name for path in training.run.rglob("held-out-*.npz")] == ["image-1"]
    assert "Run the fit stage first" in assert_fails(*command, "--stage=export")
    assert "no round 'final'" in assert_fails(*command, "--round=final")
    assert "no network 'other'" in assert_fails(*command, "--network=other")

    next(training.run.rglob("weights.safetensors")).unlink()
    assert_succeeds(*command, "--network=image")
    assert list(training.run.rglob("weights.safetensors")) == [training.run / WEIGHTS]


def test_recipe_with_paper_classifier_serves_its_questions(moved):
    settings = [
        "classes=paper",
        "pretrained=false",
        "wordings=100",
        "epochs=25",
        "learning_rate=3e-3",
        "int8=false",
    ]
    assert_succeeds(*moved.command, *(f"--set=questions.{setting}" for setting in settings))
    engine = radvqa.load("shapes:1", registry=moved.registry, device="cpu")
    image = encode_image(draw_image(DIAGNOSES[0], PLANES[0], 1000))
    assert engine.ask(image, DIAGNOSIS_QUESTION, min_confidence=0).answers[0].answer == DIAGNOSES[0]
    assert (moved.registry / "shapes" / "1" / "router").is_dir()


def test_data_without_recipe_topics_is_refused(shapes_recipe, shapes_table, tmp_path):
    other_topic = ['--set=networks.image.topics=["organ"]', "--set=networks.image.bilateral=false"]
    assert "organ" in assert_fails(*Training(shapes_recipe, shapes_table, tmp_path).command, *other_topic)
