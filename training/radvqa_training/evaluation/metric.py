"""A named estimate. The terminal, the JSON and the report all show the same ones."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from radvqa_training.evaluation.estimates import Estimate


@dataclass(frozen=True)
class Metric:
    key: str
    title: str
    value: float
    count: int
    interval: tuple[float, float] | None = None


def build_metrics(*entries: tuple[str, str, Estimate | None]) -> list[Metric]:
    """Return a metric for each key, title and estimate. One with nothing to count is left out."""
    return [
        Metric(key, title, estimate.value, estimate.count, (estimate.low, estimate.high))
        for key, title, estimate in entries
        if estimate
    ]


def group_by[Item, Key](items: Iterable[Item], get_key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(get_key(item), []).append(item)
    return groups
