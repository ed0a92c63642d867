"""A general network, and a specialist with a teacher and box supervision, from training to answers."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

import radvqa
from radvqa_training.data.readers.chest_xray14 import FINDINGS
from support.cli import run_radvqa
from support.images import encode_image
from support.training import PLANE_QUESTION, RECIPE, draw_image, write_table

EFFUSION_QUESTION = "Is there a pleural effusion?"
SIDE_QUESTION = "Which side is the effusion on?"
SPECIALIST = """
backbone = "test_resnet"
pretrained = false
topics = ["finding", "normality"]
domains = ["chest_radiograph"]
depth = 2
patch_pooling = "log_sum_exp"
loss = { boxes = 1 }
augmentation = { min_area = 0.9, flip = true }
schedule = { epochs = 6, batch_size = 16, learning_rate = 1e-2, ema_decay = 0.8 }
"""
OVERRIDES = [
    "folds.count=2",
    "folds.rounds=2",
    "calibration.other_pictures=120",
    'export.precisions=["fp32"]',
]


def draw_chest(side, seed):
    """Return two dark lungs, with a bright disc in the one on the patient's `side`."""
    rng = np.random.default_rng(seed)
    image = Image.fromarray(rng.normal(150, 10, (64, 64)).astype(np.uint8))
    draw = ImageDraw.Draw(image)
    for left in (6, 36):
        draw.ellipse((left, 6, left + 22, 58), fill=int(rng.integers(20, 60)))
    if side:
        draw.circle((16 if side == "right" else 48, int(rng.integers(36, 44))), 6, fill=255)
    return image


def write_chests(directory):
    labels = [("image", "patient", "view", *FINDINGS)]
    boxes = [("image", "finding", "x", "y", "width", "height")]
    for number in range(160):
        side, name = ("left", None, "right", None)[number % 4], f"chest-{number}.png"
        draw_chest(side, number).save(directory / name)
        states = {"effusion": side, "pneumothorax": number in (0, 2, 4)}
        labels.append((name, number, "PA", *(int(bool(states.get(finding))) for finding in FINDINGS)))
        if side:
            boxes.append((name, "effusion", 0.15 if side == "right" else 0.65, 0.5, 0.2, 0.25))
    write_table(directory / "labels.csv", labels)
    write_table(directory / "boxes.csv", boxes)
    return directory


@pytest.fixture(scope="module")
def specialist_engine(shapes_table, tmp_path_factory):
    directory = tmp_path_factory.mktemp("specialist")
    recipe = directory / "chests.toml"
    teacher, student = f"[networks.large]{SPECIALIST}size = 40", f"[networks.chest]{SPECIALIST}size = 48"
    recipe.write_text("\n".join([RECIPE, teacher, student, 'teacher = "large"']))
    data = ["--data", shapes_table, "--data", write_chests(tmp_path_factory.mktemp("chests"))]
    settings = [f"--set={override}" for override in OVERRIDES]
    result = run_radvqa(
        "train", recipe, *data, *settings, "--run", directory / "run", "--registry", directory / "registry"
    )
    assert result.returncode == 0, result.stderr
    assert "Ruling out needs 32 held-out positive cases, and there are 3." in result.stderr
    return radvqa.load("chests:1", registry=directory / "registry", device="cpu")


def test_bundle_has_each_served_network_at_its_size_and_no_teacher(specialist_engine):
    manifest = specialist_engine.manifest
    assert {name: graph.preprocessing.size for name, graph in manifest.graphs.items()} == {
        "image": 32,
        "chest": 48,
    }
    normality = manifest.tasks["normality"]
    assert (normality.graph, normality.domains["chest_radiograph"].logits.graph) == ("image", "chest")


@pytest.mark.parametrize("side", ["left", "right"])
def test_chest_with_effusion_gets_finding_side_and_abnormal(specialist_engine, side):
    reply = specialist_engine.ask(
        encode_image(draw_chest(side, 1000)), EFFUSION_QUESTION, SIDE_QUESTION, "Is this normal?"
    )
    assert [answer.answer for answer in reply.answers] == ["yes", side, "no"]


def test_clear_chest_gets_no_finding_and_normal(specialist_engine):
    reply = specialist_engine.ask(encode_image(draw_chest(None, 1000)), EFFUSION_QUESTION, "Is this normal?")
    assert [answer.answer for answer in reply.answers] == ["no", "yes"]


def test_finding_with_few_positives_stays_uncertain(specialist_engine):
    (answer,) = specialist_engine.ask(
        encode_image(draw_chest(None, 1000)), "Is there a pneumothorax?"
    ).answers
    assert answer.status == "uncertain"


def test_finding_outside_its_domain_is_unsupported(specialist_engine):
    image = encode_image(draw_image("meningioma", "axial", 1000))
    finding, plane = specialist_engine.ask(image, EFFUSION_QUESTION, PLANE_QUESTION).answers
    assert (finding.status, plane.answer) == ("unsupported_image", "axial")
