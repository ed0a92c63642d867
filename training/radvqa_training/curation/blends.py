"""Dataset improvement 2.3: mixup, materialized as a seeded set of new images with two-class labels."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image
from scipy.cluster.hierarchy import DisjointSet

from radvqa.imaging import read_picture
from radvqa.utils.atomic_files import write_atomically
from radvqa.utils.row_errors import RowLocation
from radvqa_training.data.cases import assign_folds, group_cases
from radvqa_training.data.records import DIAGNOSIS_TASK, Blend, ImageFile, Row, Sample

QUESTION = "what abnormality is seen in the image?"
MAX_SIDE = 768
# A blend joins two cases into one. Drawing both from one of this many partitions keeps joined cases small.
PARTITION_COUNT = 10


@dataclass(frozen=True)
class Mixture:
    """`weight * samples[first] + (1 - weight) * samples[second]`, with `weight` at least 0.5."""

    first: int
    second: int
    weight: float


def draw_mixtures(samples: Sequence[Sample], count: int, alpha: float, seed: int) -> list[Mixture]:
    """Draw `count` pairs of real images with different diagnoses, with weights from Beta(alpha, alpha)."""
    diagnoses = [sample.diagnosis for sample in samples]
    partitions: dict[int, list[int]] = defaultdict(list)
    for index, fold in enumerate(assign_folds(samples, PARTITION_COUNT, seed)):
        if diagnoses[index] and not samples[index].image.blend:
            partitions[fold].append(index)
    candidates = [
        (index, partition)
        for partition in partitions.values()
        if len({diagnoses[index] for index in partition}) > 1
        for index in partition
    ]
    generator, mixtures = random.Random(seed), []
    for first, partition in generator.choices(candidates, k=count) if candidates else []:
        second = generator.choice([index for index in partition if diagnoses[index] != diagnoses[first]])
        weight = generator.betavariate(alpha, alpha)
        mixtures.append(
            Mixture(first, second, weight) if weight >= 0.5 else Mixture(second, first, 1 - weight)
        )
    return mixtures


def add_blends(samples: Sequence[Sample], mixtures: Sequence[Mixture], directory: Path) -> list[Sample]:
    """Return `samples`, then a blend for each mixture. A blend and its parents' cases become one case."""
    cases = _join_cases(samples, mixtures)
    parents = [
        _replace_case(sample, cases[index]) if index in cases else sample
        for index, sample in enumerate(samples)
    ]
    blends = []
    for number, mixture in enumerate(mixtures, 1):
        first, second = samples[mixture.first], samples[mixture.second]
        assert first.diagnosis and second.diagnosis
        path = directory / f"blend-{number:04d}.png"
        with write_atomically(path) as temporary_path:
            _blend_images(first.image, second.image, mixture.weight).save(
                temporary_path, "png", compress_level=1
            )
        image = ImageFile(path.stem, path, cases[mixture.first], Blend(second.diagnosis, 1 - mixture.weight))
        location = RowLocation("blends", number)
        row = Row(image, QUESTION, (first.diagnosis,), location, DIAGNOSIS_TASK, DIAGNOSIS_TASK)
        blends.append(Sample(image, {DIAGNOSIS_TASK: frozenset({first.diagnosis})}, (row,)))
    return parents + blends


def _blend_images(first: ImageFile, second: ImageFile, weight: float) -> Image.Image:
    major, minor = (read_picture(image.read_bytes()).image for image in (first, second))
    mode = "L" if major.mode == minor.mode == "L" else "RGB"
    major = major.convert(mode)
    major.thumbnail((MAX_SIDE, MAX_SIDE))
    blend = Image.blend(minor.convert(mode).resize(major.size, Image.Resampling.BILINEAR), major, weight)
    blend.info.clear()
    return blend


def _join_cases(samples: Sequence[Sample], mixtures: Sequence[Mixture]) -> dict[int, str]:
    """Return a new case name for the index of every sample whose case is part of a blend."""
    groups = DisjointSet(range(len(samples)))
    for first_index, *other_indices in group_cases(samples):
        for index in other_indices:
            groups.merge(first_index, index)
    for mixture in mixtures:
        groups.merge(mixture.first, mixture.second)
    blended_groups = [groups.subset(root) for root in {groups[mixture.first] for mixture in mixtures}]
    return {
        index: f"blended-with-{samples[min(group)].image.id}" for group in blended_groups for index in group
    }


def _replace_case(sample: Sample, case: str) -> Sample:
    image = replace(sample.image, case=case)
    return replace(sample, image=image, rows=tuple(replace(row, image=image) for row in sample.rows))
