"""The second paper's two steps, in either order, with a list of what they changed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from radvqa.errors import InvalidInputError
from radvqa_training.config.curation import CurationSettings, Order
from radvqa_training.curation.blends import add_blends, draw_mixtures
from radvqa_training.curation.hard_samples import select_hard_samples
from radvqa_training.data.records import Sample
from radvqa_training.data.table_writer import write_table

CHANGES_FILE = "changes.csv"
CHANGE_COLUMNS = ("change", "image", "finding", "loss", "first", "second", "second_finding", "weight")

# Returns the out-of-fold loss of each sample.
type Scorer = Callable[[Sequence[Sample]], Sequence[float]]


@dataclass
class Improvement:
    """The samples so far, and the rows of `CHANGES_FILE` for each step."""

    samples: list[Sample]
    dropped: list[dict[str, str]] = field(default_factory=list)
    blended: list[dict[str, str]] = field(default_factory=list)

    def __str__(self) -> str:
        return (
            f"Hard samples dropped: {len(self.dropped)}; blends made: {len(self.blended)}; "
            f"images now: {len(self.samples)}"
        )

    def drop_hard_samples(self, scorer: Scorer, fraction: float, keep_per_class: int) -> None:
        if not fraction:
            return
        samples = [sample for sample in self.samples if sample.diagnosis]
        losses = scorer(samples)
        indices = select_hard_samples(samples, losses, fraction, keep_per_class)
        self.dropped = [
            _describe_change("dropped", samples[index], loss=f"{losses[index]:.4f}") for index in indices
        ]
        dropped_images = {samples[index].image for index in indices}
        self.samples = [sample for sample in self.samples if sample.image not in dropped_images]

    def add_blends(self, fraction: float, alpha: float, directory: Path, seed: int) -> None:
        parents = self.samples
        count = round(fraction * sum(bool(sample.diagnosis) for sample in parents))
        mixtures = draw_mixtures(parents, count, alpha, seed)
        self.samples = add_blends(parents, mixtures, directory)
        self.blended = [
            _describe_change(
                "blended",
                blend,
                first=parents[mixture.first].image.id,
                second=parents[mixture.second].image.id,
                second_finding=str(parents[mixture.second].diagnosis),
                weight=f"{mixture.weight:.6f}",
            )
            for mixture, blend in zip(mixtures, self.samples[len(parents) :], strict=True)
        ]


def improve_samples(
    settings: CurationSettings,
    order: Order,
    samples: Sequence[Sample],
    scorer: Scorer,
    directory: Path,
    seed: int,
) -> Improvement:
    """Apply both steps to the images with one diagnosis. Blends and `CHANGES_FILE` go to `directory`."""
    if len({sample.diagnosis for sample in samples if sample.diagnosis}) < 2:
        raise InvalidInputError(
            "too_few_findings", "Hard-sample removal and mixup need images of two findings or more."
        )
    if any(sample.image.blend for sample in samples):
        raise InvalidInputError(
            "already_improved", "This data has been improved already. Train on it without curation.order."
        )
    drop_fraction, blend_fraction = settings.get_fractions(order)
    improvement = Improvement(list(samples))
    if order == "smoothing_first":
        improvement.drop_hard_samples(scorer, drop_fraction, settings.keep_per_class)
    improvement.add_blends(blend_fraction, settings.mixup_alpha, directory / "blends", seed)
    if order == "mixup_first":
        improvement.drop_hard_samples(scorer, drop_fraction, settings.keep_per_class)
    write_table(directory / CHANGES_FILE, CHANGE_COLUMNS, improvement.dropped + improvement.blended)
    return improvement


def _describe_change(kind: str, sample: Sample, **cells: str) -> dict[str, str]:
    return {"change": kind, "image": sample.image.id, "finding": str(sample.diagnosis), **cells}
