"""A user's own questions, from a table to answers."""

import csv

import numpy as np
import pytest
from scipy.stats import binom

import radvqa
from radvqa.registry import Registry
from radvqa_training.config.stages import CalibrationSettings
from support.cli import assert_fails, assert_succeeds, run_radvqa
from support.images import encode_image
from support.starter import STARTER
from support.training import DIAGNOSES, PLANES, draw_image, write_table

FRACTURE_QUESTION = "Is there a fracture?"
OTHER_QUESTIONS = ["What modality is this?", "Which plane?", "Is this normal?", "What is the diagnosis?"]


def list_fracatlas(shared_data, split, count=None):
    """Return (path, answer, block) for all of the split, or for `count` images of each answer."""
    directory = shared_data / "fracatlas"
    with (directory / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split]
    images = []
    for answer, flag in (("yes", "1"), ("no", "0")):
        matches = [
            (directory / row["image"], answer, row["block"]) for row in rows if row["fractured"] == flag
        ]
        images += matches[:: len(matches) // count][:count] if count else matches
    return images


@pytest.fixture(scope="module")
def extension(shared_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("extension")
    rows = [(*image, FRACTURE_QUESTION) for image in list_fracatlas(shared_data, "train", 150)]
    table = write_table(directory / "table.csv", [("image", "answer", "patient", "question"), *rows])
    command = (
        "train",
        "starter",
        "--data",
        table,
        "--run",
        directory / "run",
        "--registry",
        directory / "registry",
    )
    assert "Published mine:1" in assert_succeeds(*command, "--from", STARTER, "--name", "mine")
    return command, radvqa.load("mine:1", registry=directory / "registry", device="cpu")


@pytest.fixture(scope="module")
def validation_answers(extension, shared_data):
    """Each validation image's answer to a wording that the table lacks, with the expected answer."""
    _, extended = extension
    return [
        (extended.ask(path, "Any evidence of a fracture?").answers[0], expected)
        for path, expected, _ in list_fracatlas(shared_data, "val")
    ]


def test_from_version_learns_fractures_in_other_words(validation_answers):
    in_domain = [(answer, expected) for answer, expected in validation_answers if answer.candidates]
    assert {answer.topic for answer, _ in validation_answers} == {"fracture"}
    assert len(in_domain) >= 0.85 * len(validation_answers)
    assert np.mean([answer.candidates[0].answer == expected for answer, expected in in_domain]) >= 0.65


@pytest.mark.parametrize(
    ("truth", "error", "max_rate"),
    [
        ("yes", "no", CalibrationSettings().max_missed_positives),
        ("no", "yes", CalibrationSettings().max_false_alarms),
    ],
    ids=["missed_positives", "false_alarms"],
)
def test_from_version_thresholds_keep_their_error_rates(validation_answers, truth, error, max_rate):
    stated = [answer.answer for answer, expected in validation_answers if expected == truth]
    assert stated.count(truth) >= 0.05 * len(stated)
    # The most errors that a true rate of `max_rate` gives in 95% of samples of this size.
    assert stated.count(error) <= binom.ppf(0.95, len(stated), max_rate)


def test_from_version_keeps_other_answers_and_declines_other_images(extension, engine, ct_dicom):
    _, extended = extension
    assert extended.ask(ct_dicom, *OTHER_QUESTIONS).answers == engine.ask(ct_dicom, *OTHER_QUESTIONS).answers
    assert extended.ask(ct_dicom, FRACTURE_QUESTION).answers[0].status == "unsupported_image"


def test_from_version_that_has_the_task_is_refused(extension):
    command, _ = extension
    assert "already has the task 'fracture'" in assert_fails(*command, "--from", "mine:1")


def test_from_version_without_new_question_is_refused(shapes_table, tmp_path):
    paths = ("--run", tmp_path / "run", "--registry", tmp_path / "registry")
    assert "no new question" in assert_fails(
        "train", "starter", "--data", shapes_table, "--from", STARTER, *paths
    )
    assert [str(version.id) for version in Registry(tmp_path / "registry").versions()] == [STARTER]


def test_table_of_new_questions_trains_yes_no_and_multiple_choice_tasks(
    shapes_recipe, shapes_table, tmp_path
):
    grains = dict(zip(PLANES, ("ribbed", "fluted"), strict=True))
    rows = [("image", "question", "answer")]
    for number in range(128):
        image = shapes_table.with_name(f"{number}.png")
        rows.append((image, "Is there a bead?", "yes" if number % 4 == 0 else "no"))
        rows.append((image, "What is the texture?", grains[PLANES[number // 4 % 2]]))
    paths = ("--data", write_table(tmp_path / "table.csv", rows), "--run", tmp_path / "run")
    settings = (
        "--set=folds.count=2",
        '--set=export.precisions=["fp32"]',
        "--set=calibration.other_pictures=20",
    )

    result = run_radvqa("train", shapes_recipe, *paths, *settings, "--registry", tmp_path / "registry")

    assert "Ruling out needs 32 held-out positive cases" in result.stderr, result.stderr
    trained = radvqa.load("shapes:1", registry=tmp_path / "registry", device="cpu")
    image = encode_image(draw_image(DIAGNOSES[0], PLANES[1], 1000))
    reply = trained.ask(image, "Do you see a bead?", "Is the texture ribbed or fluted?")
    assert [answer.answer for answer in reply.answers] == ["yes", "fluted"]


def test_from_version_question_of_built_in_task_is_learned_within_its_domain(
    shared_data, engine, ct_dicom, tmp_path
):
    directory = shared_data / "chest-xray14"
    with (directory / "labels.csv").open() as file:
        rows = [(directory / row["image"], "What is the view?", row["view"]) for row in csv.DictReader(file)]
    table = write_table(tmp_path / "table.csv", [("image", "question", "answer"), *rows[::40]])
    paths = ("--data", table, "--run", tmp_path / "run", "--registry", tmp_path / "registry")

    assert_succeeds("train", "starter", *paths, "--from", STARTER, "--name", "mine")

    extended = radvqa.load("mine:1", registry=tmp_path / "registry", device="cpu")
    unseen = rows[20::200]
    is_correct = [
        extended.ask(path, "Which view is this?").answers[0].answer == view for path, _, view in unseen
    ]
    assert np.mean(is_correct) >= 0.75
    questions = ("What is the view?", "Which view is this?")
    assert extended.ask(ct_dicom, *questions).answers == engine.ask(ct_dicom, *questions).answers


def test_table_of_one_built_in_question_gets_the_domain_of_its_images(shapes_recipe, shapes_table, tmp_path):
    rows = [
        (shapes_table.with_name(f"{number}.png"), "What is the view?", ("AP", "PA")[number // 4 % 2])
        for number in range(128)
    ]
    table = write_table(tmp_path / "table.csv", [("image", "question", "answer"), *rows])
    paths = ("--data", table, "--run", tmp_path / "run", "--registry", tmp_path / "registry")

    assert_succeeds("train", shapes_recipe, *paths, "--set=calibration.other_pictures=20")

    trained = radvqa.load("shapes:1", registry=tmp_path / "registry", device="cpu")
    image = encode_image(draw_image(DIAGNOSES[0], PLANES[1], 1000))
    assert trained.ask(image, "Which projection is this?").answers[0].answer == "pa"
    assert list(trained.manifest.tasks["plane"].domains) == ["plane_images"]
