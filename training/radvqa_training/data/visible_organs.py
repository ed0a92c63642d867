"""Model-labelled organs of some VQA-Med training images, which give hard negatives within a body region."""

import csv
from functools import cache
from importlib import resources

from radvqa_training.data.readers import vqa_med
from radvqa_training.data.records import ImageFile


def get_organ_states(image: ImageFile) -> dict[str, bool]:
    """Return whether each organ is visible in `image`. An organ whose state is unknown has no key."""
    return _load_organ_states().get(image.id, {}) if image.source == vqa_med.SOURCE else {}


@cache
def _load_organ_states() -> dict[str, dict[str, bool]]:
    with resources.files(__package__).joinpath("visible_organs.csv").open(encoding="utf-8") as file:
        return {
            row["image"]: {organ: cell == "1" for organ, cell in row.items() if cell in ("0", "1")}
            for row in csv.DictReader(file)
        }
