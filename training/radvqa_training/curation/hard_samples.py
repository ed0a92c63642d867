"""Dataset improvement 2.2: removing hard samples.

The paper gives no rule. This reading drops the samples with the highest out-of-fold smoothed loss.
"""

from collections import Counter
from collections.abc import Sequence

from radvqa_training.data.records import Sample


def select_hard_samples(
    samples: Sequence[Sample], losses: Sequence[float], fraction: float, keep_per_class: int
) -> list[int]:
    """Return the indices of the `fraction` with the highest loss, highest first.

    Fewer are returned if more would leave a diagnosis under `keep_per_class` real images.
    """
    remaining_counts = Counter(sample.diagnosis for sample in samples if not sample.image.blend)
    target_count = round(fraction * len(samples))
    selected: list[int] = []
    for index in sorted(range(len(samples)), key=lambda index: -losses[index]):
        sample = samples[index]
        if len(selected) == target_count:
            break
        if sample.image.blend:
            selected.append(index)
        elif remaining_counts[sample.diagnosis] > keep_per_class:
            remaining_counts[sample.diagnosis] -= 1
            selected.append(index)
    return selected
