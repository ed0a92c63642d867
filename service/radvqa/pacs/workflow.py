"""Answers the same questions about each series of an archived study, and stores a report for each."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Literal
from uuid import UUID, uuid5

from pydantic import BaseModel, Field

from radvqa import NOTICE
from radvqa.engine import AnswerOptions, Engine
from radvqa.errors import RadvqaError, Unavailable
from radvqa.imaging import DecoderPool
from radvqa.imaging.sources import StoredFile
from radvqa.pacs.dicomweb import Archive, ArchivedSeries
from radvqa.pacs.identity import read_identity
from radvqa.pacs.sr_document import derive_uid
from radvqa.pacs.structured_report import build_series_report
from radvqa.schemas import ModelId
from radvqa.studies import SeriesResult, StudyUpload, answer_series, scan_study

# Changing this would give every report that is already stored a duplicate.
_KEY_NAMESPACE = UUID("5d0c6f0e-3b0a-4c57-9d55-7a1e8f2b64c9")

type Outcome = Literal["stored", "already_stored", "skipped", "failed"]


class SeriesReply(SeriesResult):
    model: ModelId
    notice: str = NOTICE


class SeriesOutcome(BaseModel):
    """What became of one series. This is the format of `radvqa pacs --json`."""

    study_uid: str
    series_uid: str
    series_number: int | None
    modality: str
    outcome: Outcome
    reason: str | None = None
    report_series_uid: str | None = None
    reply: SeriesReply | None = None
    is_retryable: bool = Field(False, exclude=True, description="It failed for no fault of its files.")


@dataclass(frozen=True)
class StudyReporter:
    archive: Archive
    engine: Engine
    pool: DecoderPool
    questions: Sequence[str]
    options: AnswerOptions

    def report_study(self, study: Sequence[ArchivedSeries]) -> Iterator[SeriesOutcome]:
        """Yield the outcome of each series of `study`. One that fails does not stop the others."""
        existing_uids = {series.series_uid for series in study}
        for series in study:
            try:
                yield self._report_series(series, existing_uids)
            except RadvqaError as error:
                is_retryable = isinstance(error, Unavailable)
                yield _build_outcome(series, "failed", reason=error.detail, is_retryable=is_retryable)

    def _report_series(self, series: ArchivedSeries, existing_uids: set[str]) -> SeriesOutcome:
        if series.modality == "SR":
            return _build_outcome(series, "skipped", reason="It is a report.")
        if not (instance_uids := self.archive.list_instances(series)):
            return _build_outcome(series, "skipped", reason="The archive lists no instances in it.")
        key = self._compute_key(series, instance_uids)
        report_uid = derive_uid(key, "series")
        if report_uid in existing_uids:
            return _build_outcome(series, "already_stored", report_series_uid=report_uid)

        with StudyUpload() as spool:
            files = [self.archive.download_instance(series, uid, spool) for uid in instance_uids]
            result = self._answer_files(files)
            if result.status != "answered":
                return _build_outcome(series, result.status, reason=result.reason)
            reply = SeriesReply(**dict(result), model=self.engine.model)
            if all(answer.answer is None for answer in result.answers):
                return _build_outcome(series, "skipped", reason="No question was answered.", reply=reply)
            identity = self.pool.call(read_identity, files[result.instances[0].file_index])
        report = build_series_report(identity, result, self.engine.model, key)
        self.archive.store_report(report, derive_uid(key, "instance"))
        return _build_outcome(series, "stored", report_series_uid=report_uid, reply=reply)

    def _answer_files(self, files: Sequence[StoredFile]) -> SeriesResult:
        """Answer about one series' files. A file too damaged to show its series is in a group of its own."""
        request = self.engine.parse(self.questions, self.options)
        groups = scan_study(files, self.pool)
        results = [answer_series(self.engine, request, group, self.pool) for group in groups]
        return min(results, key=lambda result: ("failed", "answered", "skipped").index(result.status))

    def _compute_key(self, series: ArchivedSeries, instance_uids: Sequence[str]) -> UUID:
        """Hash the work, so that neither a second nor a simultaneous run adds a duplicate report."""
        images = [series.study_uid, series.series_uid, instance_uids]
        options = [self.options.min_confidence, self.options.use_metadata]
        work = [images, str(self.engine.model), sorted(set(self.questions)), options]
        return uuid5(_KEY_NAMESPACE, json.dumps(work))


def _build_outcome(series: ArchivedSeries, outcome: Outcome, **fields: object) -> SeriesOutcome:
    return SeriesOutcome.model_validate({**asdict(series), "outcome": outcome, **fields})
