"""The images that the radiology gate and the domain detectors are fitted on."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import zip_longest

import numpy as np

from radvqa.bundle.spec import LogisticModel
from radvqa.bundle.tasks import DomainSpec
from radvqa.questions import Vocabulary
from radvqa.retrieval.vector_index import Vectors
from radvqa_training.calibration.detectors import fit_detector, fit_one_class_detector
from radvqa_training.calibration.shifted_images import shift_mildly, shift_strongly
from radvqa_training.config.stages import CalibrationSettings
from radvqa_training.data.records import DOMAIN_TASK, Sample
from radvqa_training.pipeline.served_features import ServedFeatures
from radvqa_training.tasks.domains import MIN_DOMAIN_SIZE, Domain

# Of the images that a domain's detector is fitted on, every so many are also shifted.
SHIFT_STRIDE = 3
OOD_BACKGROUND_SIZE = 120
INDEXED_PER_OOD_IMAGE = 5
# The gate's prior: most requests are about radiology images.
RADIOLOGY_LOG_ODDS = 1.0


def fit_radiology_gate(
    samples: Sequence[Sample],
    indexed: Sequence[Sample],
    features: ServedFeatures,
    settings: CalibrationSettings,
) -> LogisticModel:
    """Fit on `other_pictures` images that are not radiology, as many shifted ones that are, and indexed ones.

    The indexed images' features are already cached, so many can cover the rare modalities.
    """
    count = settings.other_pictures
    shifted = features.load_features(_draw_diverse(samples, count), shift_strongly)
    positives = np.concatenate(
        [features.load_features(_draw_diverse(indexed, INDEXED_PER_OOD_IMAGE * count)), shifted]
    )
    gate = fit_detector(positives, features.load_ood_features(count))
    return gate.model_copy(update={"bias": gate.bias + RADIOLOGY_LOG_ODDS})


def fit_domains(
    domains: Mapping[str, Domain],
    samples: Sequence[Sample],
    features: ServedFeatures,
    vocabulary: Vocabulary,
    settings: CalibrationSettings,
) -> dict[str, DomainSpec]:
    """Fit each domain's detector. Shifted copies make it hold at another hospital."""

    def load_features(selected: Sequence[Sample]) -> Vectors:
        shifted = features.load_features(selected[::SHIFT_STRIDE], shift_mildly)
        return np.concatenate([features.load_features(selected), shifted])

    specs, count = {}, settings.other_pictures
    for name, domain in domains.items():
        positives = load_features(
            _draw_diverse([sample for sample in samples if sample.image in domain.members], count)
        )
        nonmembers = _draw_diverse(
            [sample for sample in samples if sample.image in domain.nonmembers], 2 * count
        )
        if len(nonmembers) >= max(MIN_DOMAIN_SIZE, len(positives) // 2):
            detector = fit_detector(positives, load_features(nonmembers))
        else:
            detector = fit_one_class_detector(
                positives, features.load_ood_features(min(count, OOD_BACKGROUND_SIZE))
            )
        conditions = [
            condition
            for term in domain.settings.compatible_terms
            for condition in vocabulary.get_conditions(term)
        ]
        specs[name] = DomainSpec(
            description=domain.settings.description,
            detector=detector,
            compatible_labels={
                condition.task: sorted(set(vocabulary.labels[condition.task]) - condition.fails)
                for condition in conditions
                if condition.holds
            },
        )
    return specs


def _draw_diverse(samples: Sequence[Sample], count: int) -> list[Sample]:
    """Draw evenly from each source and kind of image, so that rare ones, such as lateral views, take part."""
    strata: dict[object, list[Sample]] = defaultdict(list)
    rng = random.Random(0)
    for sample in rng.sample(samples, len(samples)):
        strata[sample.image.source, sample.labels.get(DOMAIN_TASK)].append(sample)
    drawn = [sample for group in zip_longest(*strata.values()) for sample in group if sample][:count]
    rng.shuffle(drawn)  # Interleaved, a stride would select only some of the strata.
    return drawn
