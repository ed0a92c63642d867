"""Pools training sets: each image once, and no image or patient of a validation or test split."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from radvqa.utils.row_errors import RowErrorCollector
from radvqa_training.data.duplicates import find_copies
from radvqa_training.data.identifiers import get_medpix_number
from radvqa_training.data.loading import check_records, list_images, log_excluded_rows
from radvqa_training.data.official_metric import normalize_answer
from radvqa_training.data.readers import slake
from radvqa_training.data.readers.dataset import Dataset
from radvqa_training.data.records import SPLITS, ImageFile, Record, Row
from radvqa_training.data.signatures import Signature, compute_signatures

type RecordFilter = Callable[[list[Sequence[Record]]], list[Record]]


def load_training_records(
    datasets: Sequence[Dataset], cache_file: Path | None = None, select_records: RecordFilter | None = None
) -> list[Record]:
    """Return the pooled training records of `datasets`, after checking every row and image.

    Args:
        datasets: Their validation and test splits are held out of all of them.
        cache_file: Keeps the images' thumbnails for the next call.
        select_records: Takes each data set's records as given, and returns those to pool.
    """
    errors = RowErrorCollector("bad_rows")
    splits = [dataset.read_split("train", errors) for dataset in datasets]
    records = select_records(splits) if select_records else [record for split in splits for record in split]
    signatures = check_records(records, errors, cache_file)
    held_out_records: list[Record] = []
    for dataset, training_records in zip(datasets, splits, strict=True):
        # Errors in the other splits are reported when those are scored.
        other_records = [
            record
            for split in SPLITS[1:]
            for record in dataset.read_split(split, RowErrorCollector(), "train")
        ]
        # VQA-Med comes as one zip for each split, so a path may be given only to hold its images out.
        if not training_records and not (records and other_records):
            raise dataset.build_missing_split_error("train")
        held_out_records += other_records
    signatures |= compute_signatures(list_images(held_out_records), cache_file)[0]
    return _drop_repeated_rows(_pool_records(records, held_out_records, signatures))


def _pool_records(
    records: Sequence[Record], held_out_records: Sequence[Record], signatures: Mapping[ImageFile, Signature]
) -> list[Record]:
    """Drop the images that are held out, and give the records of each copy to the first one."""
    locations = {record.image: record.location for record in reversed([*held_out_records, *records])}
    images, held_out_images = list_images(records), list_images(held_out_records)
    copies = _group_copies(images + held_out_images, signatures)
    patients = _group_patients(copies)
    held_out_by_patient = {patients[image]: image for image in reversed(held_out_images)}
    held_out_by_copy = {copies[image]: image for image in held_out_images}

    groups: dict[ImageFile, list[ImageFile]] = defaultdict(list)
    overlaps, duplicates = [], []
    for image in images:
        subject = f"{locations[image]}: {image.id}"
        if held_out := held_out_by_copy.get(copies[image]):
            overlaps.append(f"{subject} is {held_out.id} of {locations[held_out]}")
        elif held_out := held_out_by_patient.get(patients[image]):
            overlaps.append(f"{subject} has the patient of {held_out.id} of {locations[held_out]}")
        else:
            group = groups[copies[image]]
            if group:
                duplicates.append(f"{subject} is {group[0].id} of {locations[group[0]]}")
            group.append(image)
    log_excluded_rows(
        "Images left out because a validation or test split has them or their patient", overlaps
    )
    log_excluded_rows("Copies of an image, merged with it", duplicates)

    cases: dict[object, str] = {}
    for image in images:
        if image.case is not None:
            cases.setdefault(patients[image], image.case)
    merged_images: dict[ImageFile, ImageFile] = {}
    id_counts: dict[str, int] = defaultdict(int)
    for first, *others in groups.values():
        id_counts[first.id] += 1
        merged_image = replace(
            first,
            id=first.id if id_counts[first.id] == 1 else f"{first.id}-{id_counts[first.id]}",
            case=cases.get(patients[first]),
            view=next((image.view for image in (first, *others) if image.view), None),
            sha256=signatures[first].sha256,
        )
        merged_images |= dict.fromkeys((first, *others), merged_image)
    return [
        replace(record, image=merged_images[record.image])
        for record in records
        if record.image in merged_images
    ]


def _group_copies(images: Sequence[ImageFile], signatures: Mapping[ImageFile, Signature]) -> DisjointSet:
    copies = DisjointSet(images)
    # A blend may be almost equal to one of its parents, and is no copy of it.
    for first, second in find_copies(
        {image: value for image, value in signatures.items() if not image.blend}
    ):
        copies.merge(first, second)
    # The MedPix collections crop and scale differently, but share their ids.
    first_by_number: dict[int, ImageFile] = {}
    for image in images:
        if (number := get_medpix_number(image)) is not None:
            copies.merge(first_by_number.setdefault(number, image), image)
    return copies


def _group_patients(copies: DisjointSet) -> DisjointSet:
    """Join the groups of copies that share a stated case.

    SLAKE's official splits divide every volume, so holding its cases out would leave none to train on.
    """
    patients = DisjointSet(copies)
    first_by_case: dict[str, ImageFile] = {}
    for image in copies:
        patients.merge(image, copies[image])
        if image.case is not None and image.source != slake.SOURCE:
            patients.merge(image, first_by_case.setdefault(image.case, image))
    return patients


def _drop_repeated_rows(records: Sequence[Record]) -> list[Record]:
    first_rows: dict[tuple[ImageFile, str, str], Row] = {}
    unique_records, repeats = [], []
    for record in records:
        if isinstance(record, Row):
            key = (record.image, record.question.casefold(), normalize_answer(record.answers[0]))
            if (first_row := first_rows.setdefault(key, record)) is not record:
                repeats.append(f"{record.location} repeats {first_row.location}")
                continue
        unique_records.append(record)
    log_excluded_rows("Repeated rows left out", repeats)
    return unique_records
