"""Image ids: which are published, and what MedPix's numbering says about cases."""

import hashlib
import re

from radvqa_training.data.records import TABLE_SOURCE, ImageFile

MEDPIX_ID_PATTERN = re.compile(r"synpic(\d{1,9})")
PUBLISHED_ID_PATTERN = re.compile(r"synpic\d+|\d{8}_\d{3}|IMG\d{7}|xmlab\d+")
# MedPix, the source of VQA-Med and VQA-RAD, gives the images of one case close numbers.
MAX_CASE_ID_DISTANCE = 20


def get_case_id(image: ImageFile) -> str:
    """Return the id that a bundle may store: a published one, or else a hash of the file's bytes.

    A file name may identify a patient, and replies show the ids of similar cases.
    """
    pattern = MEDPIX_ID_PATTERN if image.source == TABLE_SOURCE else PUBLISHED_ID_PATTERN
    return image.id if pattern.fullmatch(image.id) else f"case-{compute_sha256(image)[:12]}"


def compute_sha256(image: ImageFile) -> str:
    return image.sha256 or hashlib.sha256(image.read_bytes()).hexdigest()


def get_medpix_number(image: ImageFile) -> int | None:
    match = MEDPIX_ID_PATTERN.fullmatch(image.id)
    return int(match[1]) if match else None


def is_same_case(first: ImageFile, second: ImageFile) -> bool:
    """Return whether two images that have the same diagnosis are of one patient."""
    if first.case is not None and first.case == second.case:
        return True
    first_number, second_number = get_medpix_number(first), get_medpix_number(second)
    if first_number is None or second_number is None:
        return False
    return abs(first_number - second_number) <= MAX_CASE_ID_DISTANCE
