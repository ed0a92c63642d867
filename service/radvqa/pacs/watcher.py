"""Polls an archive, and reports on each study once its instance count has stopped changing."""

import dbm.sqlite3
import hashlib
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from radvqa.errors import RadvqaError
from radvqa.pacs.connection import ArchiveUnreachableError
from radvqa.pacs.workflow import SeriesOutcome, StudyReporter

# A poll stops taking studies, newest first, after this long, so that a backlog does not delay new ones.
MAX_POLL_DURATION_S = 60
FIRST_RETRY_DELAY_S = 10
MAX_RETRY_DELAY_S = 3600


class WatchState:
    """The instance count at which each study was finished, in a file that outlives the process.

    It only saves work: the reports' UIDs prevent duplicates without it. Keys are hashes of `scope`, which
    names the archive and the questions, and the study's UID, so that several watchers can share a file.
    """

    def __init__(self, path: Path, scope: object) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._counts = dbm.sqlite3.open(path, "c", 0o600)  # noqa: SIM115
        self._scope = scope

    def close(self) -> None:
        self._counts.close()

    def is_finished(self, study_uid: str, instance_count: int) -> bool:
        return self._counts.get(self._hash_key(study_uid)) == b"%d" % instance_count

    def mark_finished(self, study_uid: str, instance_count: int) -> None:
        self._counts[self._hash_key(study_uid)] = b"%d" % instance_count

    def _hash_key(self, study_uid: str) -> bytes:
        return hashlib.sha256(json.dumps([self._scope, study_uid]).encode()).digest()


@dataclass
class _PendingStudy:
    instance_count: int
    due_time: float
    retry_delay_s: float = FIRST_RETRY_DELAY_S


class ArchiveWatcher:
    """Finds the studies that `state` has not finished, and passes them to `reporter`.

    Args:
        settle_s: How long a study's instance count must stay the same.
        since_date: If given, studies whose StudyDate is before this YYYYMMDD are ignored.
        clock: Returns monotonic seconds.
    """

    def __init__(
        self,
        reporter: StudyReporter,
        state: WatchState,
        settle_s: float,
        since_date: str | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._reporter = reporter
        self._state = state
        self._settle_s = settle_s
        self._since_date = since_date
        self._clock = clock
        self._pending: dict[str, _PendingStudy] = {}
        self._has_connected = False

    def poll_archive(self) -> Iterator[list[SeriesOutcome] | RadvqaError]:
        """Search once, and yield the outcomes of each study that is due, or an error that will be retried.

        A refusal is raised instead if no search has succeeded yet, because then the settings are wrong.
        """
        try:
            counts = self._reporter.archive.count_instances_by_study(self._since_date)
        except RadvqaError as error:
            if not (self._has_connected or isinstance(error, ArchiveUnreachableError)):
                raise
            yield error
            return
        self._has_connected = True
        start_time = self._clock()
        self._pending = {
            uid: self._track_study(uid, count, start_time)
            for uid, count in counts.items()
            if not self._state.is_finished(uid, count)
        }
        due_uids = [uid for uid, study in self._pending.items() if study.due_time <= start_time]
        for study_uid in sorted(due_uids, key=lambda uid: self._pending[uid].due_time, reverse=True):
            yield self._report_study(study_uid)
            if self._clock() - start_time > MAX_POLL_DURATION_S:
                return

    def _track_study(self, study_uid: str, instance_count: int, now: float) -> _PendingStudy:
        study = self._pending.get(study_uid)
        if study and study.instance_count == instance_count:
            return study
        return _PendingStudy(instance_count, due_time=now + self._settle_s)

    def _report_study(self, study_uid: str) -> list[SeriesOutcome] | RadvqaError:
        study = self._pending[study_uid]
        try:
            outcomes = list(self._reporter.report_study(self._reporter.archive.list_series(study_uid)))
        except RadvqaError as error:
            self._postpone_study(study)
            return error
        # The study has grown by its own reports, which must not make it look new.
        study.instance_count += sum(outcome.outcome == "stored" for outcome in outcomes)
        if any(outcome.is_retryable for outcome in outcomes):
            self._postpone_study(study)
        else:
            self._state.mark_finished(study_uid, study.instance_count)
        return outcomes

    def _postpone_study(self, study: _PendingStudy) -> None:
        study.due_time = self._clock() + study.retry_delay_s
        study.retry_delay_s = min(2 * study.retry_delay_s, MAX_RETRY_DELAY_S)
