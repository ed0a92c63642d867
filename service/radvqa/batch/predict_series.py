"""The job of `predict --by series`: one row for each series, with a group of columns for each question."""

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from pathlib import Path

from radvqa.batch.inputs import InputListing, is_table, list_image_files
from radvqa.batch.predict import compute_fingerprint
from radvqa.batch.runner import create_decoder_pool
from radvqa.batch.writer import Row, WorkUnit
from radvqa.engine import AnswerOptions, Engine
from radvqa.errors import InvalidInputError
from radvqa.studies import NO_LIMITS, Series, answer_series, scan_study
from radvqa.utils.concurrency import map_with_prefetch
from radvqa.utils.cpu import get_cpu_count

SUMMARY_COLUMNS = ("study_uid", "series_uid", "series_number", "modality", "description", "frame_count")
# Each question's columns, and the field of `Answer` that each holds.
ANSWER_FIELDS_BY_COLUMN = {
    "answer": "answer",
    "confidence": "confidence",
    "answer_status": "status",
    "answer_reason": "reason",
    "topic": "topic",
    "interpreted_as": "interpreted_as",
    "source": "source",
    "warnings": "warnings",
}


class SeriesJob:
    """Answers each series of a directory or a ZIP file. A unit of work is one series."""

    def __init__(
        self, engine: Engine, model_digest: str | None, path: Path, questions: Sequence[str]
    ) -> None:
        if is_table(path):
            raise InvalidInputError(
                "invalid_table", "--by series takes a directory, a ZIP file or an image, not a table."
            )
        self._engine = engine
        self._questions = questions or engine.example_questions
        # The first question's columns have no suffix, so that one question gives the usual column names.
        self._suffixes = ["", *(f"_{number}" for number in range(2, len(self._questions) + 1))]
        self.key_columns = ("study_uid", "series_uid", *(f"question{suffix}" for suffix in self._suffixes))
        self.columns = (
            *SUMMARY_COLUMNS,
            *("frames_read", "image", "status", "reason", "error"),
            *(name + suffix for suffix in self._suffixes for name in ("question", *ANSWER_FIELDS_BY_COLUMN)),
            *("model", "min_confidence", "folder", "use_metadata", "fingerprint"),
        )
        base_directory, self._paths, skipped_count = list_image_files(path)
        if not self._paths:
            raise InvalidInputError("no_images", f"There are no images in {path}.")
        self.listing = InputListing(base_directory, [], skipped_count)
        with create_decoder_pool() as pool:
            self._series = scan_study(self._paths, pool, NO_LIMITS)
        self.units = [self._identify_series(series, model_digest) for series in self._series]

    def compute_rows(self, unit_indices: Sequence[int], options: AnswerOptions) -> Generator[list[Row]]:
        """Yield the one row of each series, in order."""
        request = self._engine.parse(self._questions, options)

        def compute_row(index: int) -> list[Row]:
            result = answer_series(self._engine, request, self._series[index], pool)
            row = {column: getattr(result, column) for column in (*SUMMARY_COLUMNS, "frames_read")}
            first_path = self._paths[result.instances[0].file_index]
            row["image"] = first_path.relative_to(self.listing.base_directory).as_posix()
            row |= {"status": result.status, "reason": result.reason, "error": result.code}
            for suffix, question, answer in zip_longest(self._suffixes, self._questions, result.answers):
                row[f"question{suffix}"] = question
                for column, field in ANSWER_FIELDS_BY_COLUMN.items():
                    row[column + suffix] = getattr(answer, field) if answer else None
            return [row]

        with create_decoder_pool() as pool, ThreadPoolExecutor(get_cpu_count()) as executor:
            yield from map_with_prefetch(executor, compute_row, unit_indices, 2 * get_cpu_count())

    def _identify_series(self, series: Series, model_digest: str | None) -> WorkUnit:
        summary = series.summary
        paths = list(dict.fromkeys(self._paths[instance.file_index] for instance in summary.instances))
        member_indices = [instance.member_index for instance in summary.instances]
        fingerprint = compute_fingerprint(paths, str(paths[0]), member_indices, model_digest)
        return WorkUnit([(summary.study_uid, summary.series_uid, *self._questions)], fingerprint)
