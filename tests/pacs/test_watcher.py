import json
import subprocess
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
from pydicom.uid import generate_uid

from radvqa.engine import AnswerOptions
from radvqa.errors import RadvqaError
from radvqa.imaging import DecoderPool
from radvqa.pacs.connection import Connection
from radvqa.pacs.dicomweb import Archive
from radvqa.pacs.watcher import FIRST_RETRY_DELAY_S, ArchiveWatcher, WatchState
from radvqa.pacs.workflow import StudyReporter
from support.archive import MODALITY_QUESTION, Response, create_series, encode_dataset
from support.cli import COMMAND, assert_fails
from support.server import TIMEOUT_S, wait_until

SETTLE_S = 30


@pytest.fixture(scope="module")
def pool():
    with DecoderPool(1) as pool:
        yield pool


@pytest.fixture
def poll_after(archive, engine, pool, tmp_path):
    """A function that advances a watcher's clock, polls, and returns the outcomes and error codes."""
    clock = SimpleNamespace(now=0)

    def poll_after(delay_s):
        clock.now += delay_s
        return [
            result.code if isinstance(result, RadvqaError) else [item.outcome for item in result]
            for result in watcher.poll_archive()
        ]

    with closing(Connection(archive.url)) as connection, closing(WatchState(tmp_path / "state", "")) as state:
        reporter = StudyReporter(Archive(connection), engine, pool, [MODALITY_QUESTION], AnswerOptions())
        watcher = ArchiveWatcher(reporter, state, SETTLE_S, clock=lambda: clock.now)
        yield poll_after


@pytest.mark.parametrize("has_counts", [True, False])
def test_watcher_waits_until_study_stops_growing_and_ignores_own_report(
    archive, poll_after, study_uid, has_counts
):
    archive.has_counts = has_counts
    for dataset in create_series(study_uid, instance_count=3):
        archive.datasets.append(dataset)
        assert poll_after(SETTLE_S) == []
    assert poll_after(SETTLE_S - 1) == []
    assert poll_after(1) == [["stored"]]
    assert poll_after(SETTLE_S) + poll_after(SETTLE_S) == []
    assert archive.count_requests("retrieve") == 3


def test_watcher_answers_only_late_series_of_finished_study(archive, poll_after, study_uid):
    archive.datasets += create_series(study_uid, 1)
    assert poll_after(0) + poll_after(SETTLE_S) == [["stored"]]
    archive.datasets += create_series(study_uid, 2)
    assert poll_after(0) + poll_after(SETTLE_S) == [["already_stored", "stored", "skipped"]]


def test_watcher_retries_archive_failure_with_backoff(archive, poll_after, study_uid):
    archive.datasets += create_series(study_uid)
    archive.overrides["store"] = lambda _: Response(500)
    assert poll_after(0) + poll_after(SETTLE_S) + poll_after(FIRST_RETRY_DELAY_S) == [["failed"], ["failed"]]
    archive.overrides["studies"] = lambda _: Response(500)
    assert poll_after(0) == ["archive_refused"]
    archive.overrides.clear()
    assert poll_after(FIRST_RETRY_DELAY_S) == []
    assert poll_after(FIRST_RETRY_DELAY_S) == [["stored"]]


def test_watcher_does_not_retry_damaged_series(archive, poll_after, study_uid):
    archive.datasets += create_series(study_uid, PixelData=bytes(10))
    assert poll_after(0) + poll_after(SETTLE_S) == [["failed"]]
    assert poll_after(3600) + poll_after(3600) == []


def test_watch_with_wrong_login_exits_and_sends_since_date(archive, tmp_path):
    archive.overrides["studies"] = lambda _: Response(401)
    assert "401" in assert_fails("pacs", "--watch", "--since=2026-03-01", "--state", tmp_path / "state")
    assert archive.requests[0].query["StudyDate"] == "20260301-"


@contextmanager
def run_watch_command(directory):
    """Yield the process, and functions that read its outcomes and its standard error so far."""
    flags = ["--watch", "--json", "--settle=3", "--interval=0.2", "--state", directory / "state"]
    output_path, error_path = directory / "stdout", directory / "stderr"

    def read_outcomes():
        assert process.poll() in (None, 0), error_path.read_text()
        results = map(json.loads, output_path.read_text().split("\n")[:-1])
        return [(result["study_uid"], result["outcome"]) for result in results]

    with output_path.open("w") as stdout, error_path.open("w") as stderr:
        process = subprocess.Popen(
            [*COMMAND, "pacs", *flags, MODALITY_QUESTION], stdout=stdout, stderr=stderr
        )
    try:
        yield process, read_outcomes, error_path.read_text
    finally:
        process.kill()
        process.wait()


def test_watch_turns_c_store_into_report_across_restarts_of_both_sides(orthanc, tmp_path):
    def send_study():
        study_uid = generate_uid()
        (tmp_path / study_uid).mkdir()
        [dataset] = create_series(study_uid)
        (tmp_path / study_uid / "slice.dcm").write_bytes(encode_dataset(dataset))
        orthanc.send_c_store(tmp_path / study_uid)
        return study_uid

    with run_watch_command(tmp_path) as (_, read_outcomes, read_errors):
        first_uid = send_study()
        assert wait_until(read_outcomes) == [(first_uid, "stored")]
        with orthanc.stop_temporarily():
            wait_until(lambda: "cannot be reached" in read_errors())
        second_uid = send_study()
        wait_until(lambda: (second_uid, "stored") in read_outcomes())

    third_uid = send_study()
    with run_watch_command(tmp_path) as (process, read_outcomes, _):
        wait_until(read_outcomes)
        process.terminate()
        assert process.wait(TIMEOUT_S) == 0
        assert read_outcomes() == [(third_uid, "stored")]
    assert [len(orthanc.list_reports(uid)) for uid in (first_uid, second_uid, third_uid)] == [1, 1, 1]
