"""`radvqa predict`: answers for a directory or a table of images."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from radvqa import NOTICE
from radvqa.cli.options import (
    DeviceOption,
    JsonOption,
    MinConfidenceOption,
    ModelOption,
    RegistryOption,
    UseMetadataOption,
)
from radvqa.cli.output import create_progress_bar, print_note, print_unused_columns
from radvqa.errors import InvalidInputError

if TYPE_CHECKING:
    from radvqa.batch.predict import ImageJob
    from radvqa.batch.predict_series import SeriesJob
    from radvqa.batch.writer import OutputFormat, RowFormat
    from radvqa.engine import AnswerOptions


def predict_answers(
    images: Annotated[
        Path, typer.Argument(help="A directory, a ZIP file, an image, or a table in CSV, TSV or JSON Lines.")
    ],
    questions: Annotated[
        list[str] | None,
        typer.Option("--question", "-q", metavar="TEXT", help="Ask this of each image. Repeat it for more."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="A .csv or .jsonl file, else standard output."),
    ] = None,
    unit: Annotated[
        Literal["image", "series"], typer.Option("--by", help="series writes one row for each DICOM series.")
    ] = "image",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Start the output file afresh.")] = False,
    min_confidence: MinConfidenceOption = None,
    use_metadata: UseMetadataOption = True,
    model: ModelOption = "production",
    registry_root: RegistryOption = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Answer a directory or a table of images, into CSV or JSON Lines.

    A directory is searched to any depth; without --question, each image gets one question for each task. A
    table has the columns image (a path from the table's directory) and question, and may have id, frame,
    window_center and window_width. A bad file gives an error row. Run the same command again to resume.
    """
    from radvqa.batch.predict import ImageJob
    from radvqa.batch.predict_series import SeriesJob
    from radvqa.batch.writer import RETRIED_STATUSES, ResultsFile, RowFormat
    from radvqa.engine import AnswerOptions, Engine, validate_questions
    from radvqa.registry import Registry

    output_format = _choose_output_format(output, as_json)
    if output and output.exists() and images.exists() and output.samefile(images):
        raise InvalidInputError(
            "invalid_output", "The output would replace the table. Choose another --output."
        )
    if questions:
        validate_questions(questions)
    options = AnswerOptions(min_confidence=min_confidence, use_metadata=use_metadata)
    version = Registry(registry_root).resolve(model)
    engine = Engine(version.directory, version.id, device)
    job = (SeriesJob if unit == "series" else ImageJob)(engine, version.digest, images, questions or [])
    print_unused_columns(job.listing.unused_columns)
    run_values = {
        "model": str(version.id),
        "min_confidence": min_confidence,
        "folder": str(job.listing.base_directory),
        "use_metadata": use_metadata,
    }
    row_format = RowFormat(output_format, job.columns, job.key_columns, run_values)

    try:
        if output:
            results_file = ResultsFile(output.resolve(), row_format, job.units)
            with results_file.open(overwrite=overwrite) as pending_indices:
                statuses = _run_job(job, pending_indices, options, row_format, results_file.append)
        else:
            pending_indices = list(range(len(job.units)))
            sys.stdout.buffer.write(row_format.header)
            statuses = _run_job(job, pending_indices, options, row_format, _write_to_stdout)
    except KeyboardInterrupt:
        print_note("Interrupted." + (" Run the same command again to resume." if output else ""))
        raise

    reused_count = len(job.units) - len(pending_indices)
    counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common()) or "none"
    print_note(f"New rows from {version.id} on {engine.device}: {counts}.")
    if reused_count:
        print_note(f"Already in {output}: {reused_count} of {len(job.units)}.")
    if job.listing.skipped_count:
        print_note(f"Skipped as documents or linked directories: {job.listing.skipped_count}.")
    print_note(NOTICE)
    if statuses.keys() <= set(RETRIED_STATUSES) and not reused_count:
        raise InvalidInputError("no_images", f"No {unit} could be answered. Each row says why.")


def _choose_output_format(output: Path | None, as_json: bool) -> OutputFormat:
    suffix = output.suffix.lower() if output else None
    if suffix in (".jsonl", ".ndjson") or (as_json and suffix != ".csv"):
        return "jsonl"
    if suffix in (".csv", None) and not as_json:
        return "csv"
    raise InvalidInputError("invalid_output", "Name the output .csv for CSV, or .jsonl for JSON Lines.")


def _run_job(
    job: ImageJob | SeriesJob,
    unit_indices: Sequence[int],
    options: AnswerOptions,
    row_format: RowFormat,
    write_lines: Callable[[int, bytes], None],
) -> Counter[str]:
    """Compute and write the rows of the given units, and return the number of rows with each status."""
    statuses: Counter[str] = Counter()
    # Rows that go to the terminal show the progress themselves.
    progress = create_progress_bar(hidden=write_lines is _write_to_stdout and sys.stdout.isatty())
    with closing(job.compute_rows(unit_indices, options)) as unit_rows, progress:
        task = progress.add_task(
            "Answering", total=len(job.units), completed=len(job.units) - len(unit_indices)
        )
        for index, rows in zip(unit_indices, unit_rows, strict=True):
            write_lines(index, row_format.encode_rows(rows, job.units[index].fingerprint))
            statuses.update(row["status"] for row in rows)
            progress.advance(task)
    return statuses


def _write_to_stdout(_unit_index: int, lines: bytes) -> None:
    sys.stdout.buffer.write(lines)
    sys.stdout.buffer.flush()
