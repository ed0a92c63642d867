"""Adds a site's own labeled images to a version's retrieval index, without retraining."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from radvqa.batch.case_labels import CaseLabeler, validate_shown_text
from radvqa.batch.indexing import append_cases
from radvqa.batch.inputs import READ_OPTION_COLUMNS, parse_image_source
from radvqa.batch.runner import decode_images
from radvqa.bundle.manifest import Manifest
from radvqa.bundle.storage import write_manifest
from radvqa.errors import InvalidInputError, RadvqaError
from radvqa.imaging.files import ImageSource
from radvqa.imaging.preprocessing import Pixels
from radvqa.questions import Vocabulary
from radvqa.registry.registry import Registry, copy_bundle
from radvqa.registry.versions import Version, validate_model_name
from radvqa.retrieval.cases import Case, load_cases
from radvqa.utils.row_errors import RowErrorCollector
from radvqa.utils.tables import TableRow, list_unused_columns, read_table

# Passes items through while it shows progress, as rich's `track` does.
type ProgressTracker = Callable[..., Iterable[Any]]


@dataclass(frozen=True)
class AddCasesResult:
    version: Version
    case_count: int
    new_findings: list[str]
    unused_columns: list[str]


@dataclass(frozen=True)
class _LabeledRow:
    row: TableRow
    source: ImageSource
    labels: dict[str, list[str]]


def add_cases(
    registry: Registry,
    table_path: Path,
    model: str = "production",
    name: str | None = None,
    track_progress: ProgressTracker = lambda items, **_: items,
) -> AddCasesResult:
    """Publish `model` with the table's cases as the next version of `name`, by default its own name.

    Raises:
        InvalidInputError: It lists every invalid row, and nothing is published.
    """
    base = registry.resolve(model)
    name = name or base.id.name
    validate_model_name(name)
    manifest = base.verify()
    preprocessing = manifest.retrieval_graph.preprocessing
    labeler = CaseLabeler(Vocabulary.load(base.directory), manifest)
    optional_columns = ("id", *READ_OPTION_COLUMNS, *labeler.columns)
    rows = read_table(table_path, ["image"], optional_columns)
    if not rows:
        raise InvalidInputError("invalid_table", f"{table_path} has no rows.")
    errors = RowErrorCollector()
    labeled_rows = list(_label_rows(rows, table_path, labeler, errors))

    def decode_pixels(description: str) -> Iterator[Pixels | RadvqaError]:
        images = decode_images([labeled.source for labeled in labeled_rows], preprocessing)
        for image in track_progress(images, total=len(labeled_rows), description=description):
            yield image if isinstance(image, RadvqaError) else image.get_rgb_pixels(preprocessing)

    # Decoding twice keeps memory constant, and reports every bad file before the network runs.
    cases = _build_cases(labeled_rows, decode_pixels("Checking"), base, errors)
    errors.raise_if_any()
    with registry.open_staging_directory() as staging_directory:
        copy_bundle(base.directory, staging_directory)
        labeler.build_vocabulary().save(staging_directory)
        append_cases(staging_directory, manifest, cases, map(_raise_if_error, decode_pixels("Indexing")))
        write_manifest(staging_directory, _derive_manifest(manifest, base, len(cases)))
        version = registry.commit_version(staging_directory, name)
    unused_columns = list_unused_columns(rows, ("image", *optional_columns))
    return AddCasesResult(version, len(cases), labeler.new_findings, unused_columns)


def _label_rows(
    rows: Sequence[TableRow], table_path: Path, labeler: CaseLabeler, errors: RowErrorCollector
) -> Iterator[_LabeledRow]:
    for row in rows:
        try:
            validate_shown_text("id", row.cells["id"])
            yield _LabeledRow(row, parse_image_source(row, table_path), labeler.resolve_labels(row))
        except RadvqaError as error:
            errors.add_error(row.location, error.detail)


def _build_cases(
    labeled_rows: Sequence[_LabeledRow],
    images: Iterable[Pixels | RadvqaError],
    base: Version,
    errors: RowErrorCollector,
) -> list[Case]:
    """Return a case for each readable image, and record unreadable images and repeated ids in `errors`."""
    origin_by_id = {case.id: f"in {base.id}" for case in load_cases(base.directory)}
    cases = []
    for labeled, pixels in zip(labeled_rows, images, strict=True):
        row = labeled.row
        if isinstance(pixels, RadvqaError):
            errors.add_error(row.location, pixels.detail)
            continue
        # Replies show ids, so the default is not the file's name, which can identify a patient.
        case_id = row.cells["id"] or f"case-{hashlib.sha256(pixels.tobytes()).hexdigest()[:12]}"
        if case_id in origin_by_id:
            duplicate = f"the id '{case_id}'" if row.cells["id"] else "the same image"
            errors.add_error(row.location, f"{duplicate} is already {origin_by_id[case_id]}.")
        origin_by_id.setdefault(case_id, f"on line {row.line}")
        cases.append(Case(case_id, labeled.labels))
    return cases


def _derive_manifest(manifest: Manifest, base: Version, case_count: int) -> Manifest:
    """Return the new version's manifest. It has no overall scores: they were measured with the old index."""
    lineage = manifest.lineage.model_copy(update={"derived_from": str(base.id)})
    description = f"{base.id} with {case_count} added {'case' if case_count == 1 else 'cases'}"
    return manifest.model_copy(update={"lineage": lineage, "description": description, "scores": {}})


def _raise_if_error(pixels: Pixels | RadvqaError) -> Pixels:
    if isinstance(pixels, RadvqaError):
        raise pixels
    return pixels
