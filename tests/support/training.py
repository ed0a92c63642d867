"""A generated data set that a tiny network learns in seconds, and a recipe for it."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from radvqa_training.config.tasks import TaskDefinition, TaskSettings
from radvqa_training.data.records import ImageFile, Sample

SIDE = 48
DIAGNOSIS_QUESTION = "what is abnormal in the image?"
PLANE_QUESTION = "what plane is this?"
NORMAL_QUESTION = "is this image normal?"
# A bright disc, a dark disc, a bright bar, and nothing.
DIAGNOSES = ("meningioma", "arachnoid cyst", "fracture", None)
# Horizontal stripes, and vertical stripes.
PLANES = ("axial", "sagittal")

RECIPE = """
description = "Shapes on stripes."
preprocessing = { size = 32 }
folds = { count = 4, refit = false }
export = { precisions = ["int8"], calibration_images = 32, max_accuracy_cost = 0.05 }
calibration = { radiology_gate = false }

[networks.image]
backbone = "test_resnet"
pretrained = false
topics = ["abnormality", "normality", "plane"]
bilateral = true
depth = 2
pooled_stages = [1]
augmentation = { min_area = 0.8 }
schedule = { epochs = 10, batch_size = 16, learning_rate = 5e-3 }
"""


def draw_image(diagnosis, plane, seed):
    rng = np.random.default_rng(seed)
    stripes = 110 + 25 * np.sin(np.arange(SIDE) * 0.8 + rng.uniform(0, 6))[:, None]
    background = (stripes if plane == "axial" else stripes.T) + rng.normal(0, 6, (SIDE, SIDE))
    image = Image.fromarray(background.astype(np.uint8))
    x, y = rng.integers(18, 30, 2)
    if diagnosis == "fracture":
        ImageDraw.Draw(image).line([x - 14, y - 14, x + 14, y + 14], fill=255, width=3)
    elif diagnosis:
        ImageDraw.Draw(image).circle((x, y), 9, fill=255 if diagnosis == "meningioma" else 0)
    return image


def write_table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def write_data(directory, training_count=128, validation_count=24):
    """Write the images, and return the path of their table."""
    directory.mkdir(parents=True, exist_ok=True)
    rows = [("image", "question", "answer", "split")]
    for number in range(training_count + validation_count):
        diagnosis, plane = DIAGNOSES[number % 4], PLANES[number // 4 % 2]
        name, split = f"{number}.png", "train" if number < training_count else "val"
        draw_image(diagnosis, plane, number).save(directory / name)
        rows.append((name, PLANE_QUESTION, plane, split))
        rows.append(
            (name, DIAGNOSIS_QUESTION, diagnosis, split)
            if diagnosis
            else (name, NORMAL_QUESTION, "yes", split)
        )
    return write_table(directory / "table.csv", rows)


def create_sample(path=Path("absent.png"), image=None, blend=None, states=None, boxes=None, **labels):
    """Return a sample. Each of `labels` is one name or a set of names."""
    if image:
        image.save(path)
    label_sets = {
        task: frozenset([label] if isinstance(label, str) else label) for task, label in labels.items()
    }
    return Sample(ImageFile(path.stem, path, blend=blend), label_sets, states=states or {}, boxes=boxes or {})


def define_task(name, labels, task_type="multiclass", **settings):
    return TaskDefinition(name, tuple(labels), TaskSettings(type=task_type, **settings))
