"""Domains: the kinds of image on which a task is trained, calibrated and answered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from radvqa_training.config.tasks import DomainSettings
from radvqa_training.data.records import DOMAIN_TASK, ImageFile, Sample

# A detector cannot be fitted on fewer images than this.
MIN_DOMAIN_SIZE = 10


@dataclass(frozen=True)
class Domain:
    """An image that is in neither set may or may not be in the domain."""

    settings: DomainSettings
    members: frozenset[ImageFile]
    nonmembers: frozenset[ImageFile] = frozenset()

    @classmethod
    def from_labels(cls, name: str, settings: DomainSettings, samples: Sequence[Sample]) -> Self:
        return cls(
            settings,
            frozenset(sample.image for sample in samples if sample.domain == name),
            frozenset(
                sample.image for sample in samples if name not in sample.labels.get(DOMAIN_TASK, [name])
            ),
        )
