"""Small data sets in each layout that radvqa reads."""

import json
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from radvqa_training.data.labeling import label_records
from radvqa_training.data.loading import load_records
from radvqa_training.data.pooling import load_training_records
from radvqa_training.data.readers.chest_xray14 import FINDINGS
from radvqa_training.data.readers.dataset import open_datasets
from radvqa_training.data.records import ImageFile, Sample

DIAGNOSIS_QUESTION = "what is the primary abnormality in this image?"
PLANE_QUESTION = "what plane is this?"


def create_image(name, side=128):
    """Return a smooth image that is different for each `name`."""
    coarse = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (6, 6), np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC)


def write_images(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        create_image(name).save(directory / name)


def write_lines(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def write_2019(root, split, diagnoses):
    """Write a split of VQA-Med 2019. `diagnoses` are by image id, and every image is axial."""
    directory = root / f"ImageClef-2019-VQA-Med-{'Training' if split == 'train' else 'Validation'}"
    plane_lines = [f"{name}|{PLANE_QUESTION}|axial" for name in diagnoses]
    diagnosis_lines = [f"{name}|{DIAGNOSIS_QUESTION}|{diagnosis}" for name, diagnosis in diagnoses.items()]
    write_lines(directory / f"All_QA_Pairs_{split}.txt", *plane_lines, *diagnosis_lines)
    write_lines(directory / "QAPairsByCategory" / f"C2_Plane_{split}.txt", *plane_lines)
    write_lines(directory / "QAPairsByCategory" / f"C4_Abnormality_{split}.txt", *diagnosis_lines)
    write_images(directory / f"{split.title()}_images", *(f"{name}.jpg" for name in diagnoses))
    return directory


def write_chest_table(directory, *images):
    """Write ChestX-ray14 as `labels.csv`. Each image is (name, split, patient, view, *positive findings)."""
    header = ",".join(["image,split,patient,view", *(finding.replace(" ", "_") for finding in FINDINGS)])
    lines = [
        ",".join(
            [
                f"images/{name}",
                split,
                str(patient),
                view,
                *(str(int(label in positives)) for label in FINDINGS),
            ]
        )
        for name, split, patient, view, *positives in images
    ]
    write_lines(directory / "labels.csv", header, *lines)
    write_images(directory / "images", *(name for name, *_ in images))
    return directory


def write_slake(directory, file_name, *images):
    """Write a split of SLAKE. Each image is (number, modality, location, answers, boxes)."""
    entries = []
    for number, modality, location, answers, boxes in images:
        name = f"xmlab{number}/source.jpg"
        write_images(directory / "imgs", name)
        box_entries = [{box_name: box} for box_name, box in boxes.items()]
        write_lines(directory / "imgs" / f"xmlab{number}" / "detection.json", json.dumps(box_entries))
        common = {"img_name": name, "modality": modality, "location": location}
        entries += [
            {**common, "question": text, "answer": answer, "q_lang": "en"} for text, answer in answers.items()
        ]
        entries.append({**common, "question": "这是什么器官?", "answer": "肝", "q_lang": "zh"})
    write_lines(directory / file_name, json.dumps(entries))
    return directory


def write_shaded_table(directory):
    """Write 60 training and 8 validation images of a dark and a bright diagnosis. Image 0 is wrong."""
    lines = []
    for number in range(68):
        gray_levels = [gray // 4 + 180 * (number % 2) for gray in range(256)]
        create_image(str(number), 48).point(gray_levels).save(directory / f"{number}.png")
        label = ("meningioma", "arachnoid cyst")[number % 2 if number else 1]
        lines.append(f"{number}.png,{DIAGNOSIS_QUESTION},{label},{'train' if number < 60 else 'val'}")
    return write_lines(directory / "shades.csv", "image,question,answer,split", *lines)


def build_diagnosis_sample(name, diagnosis, case=None, blend=None):
    """Return a sample without an image file. It is normal if `diagnosis` is None."""
    labels = {"abnormality": frozenset([diagnosis])} if diagnosis else {"normality": frozenset(["normal"])}
    return Sample(ImageFile(name, Path(name), case, blend), labels)


def load_split(split, *paths):
    """Return the records of `split` as training or evaluation loads them."""
    datasets = open_datasets(paths)
    return load_training_records(datasets) if split == "train" else load_records(datasets, split)


def load_samples(split, *paths):
    return {sample.image.id: sample for sample in label_records(load_split(split, *paths)).samples}
